"""The enums of ``nki.isa``, with AWS's names and values. Also served as ``nki.isa.constants``."""

from enum import Enum, IntEnum

__all__ = [
    "dge_mode",
    "dma_engine",
    "engine",
    "gpsimd_engine",
    "matmul_perf_mode",
    "nc_version",
    "oob_mode",
    "reduce_cmd",
    "scalar_engine",
    "tensor_engine",
    "unknown_engine",
    "vector_engine",
]


class Option(Enum):
    __hash__ = object.__hash__  # Options are keys of plans, and Enum's own hash is slow.


class engine(Option):
    unknown = 0
    tensor = 1
    scalar = 2
    gpsimd = 3
    dma = 4
    vector = 5
    sync = 6


class reduce_cmd(Option):
    idle = 0
    reset = 1
    reduce = 2
    reset_reduce = 3
    load_reduce = 4


class dge_mode(Option):
    unknown = 0
    swdge = 1
    hwdge = 2
    none = 3


class oob_mode(Option):
    error = 0
    skip = 1


class matmul_perf_mode(Option):
    none = "none"
    double_row = "double_row"


class dma_engine(Option):
    dma = 1
    gpsimd_dma = 2


# Kernels order generations: get_nc_version() >= nc_version.gen3.
class nc_version(IntEnum):
    gen2 = 2
    gen3 = 3
    gen4 = 4


tensor_engine = engine.tensor
vector_engine = engine.vector
scalar_engine = engine.scalar
gpsimd_engine = engine.gpsimd
unknown_engine = engine.unknown
