"""New tensors that are filled from the start."""

from typing import Any

import numpy as np

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.language.results import tensor_argument
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import uint8
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.isa.lanes import write_floats
from pytest_nki.emulator.isa.memset import memset
from pytest_nki.emulator.isa.random_numbers import uniform
from pytest_nki.emulator.machine.expansions import expands
from pytest_nki.emulator.machine.flows import UNMARKED
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, count_dma, read, step, write
from pytest_nki.emulator.memory.storage import SBUF
from pytest_nki.emulator.rules.operands import check_buffer
from pytest_nki.emulator.state.findings import refuse, warn
from pytest_nki.emulator.state.run import current_core

__all__ = ["full", "ones", "rand", "shared_identity_matrix", "zeros", "zeros_like"]


@expands
def full(shape: Any, fill_value: Any, dtype: Any, buffer: Any = SBUF, name: str = "") -> NkiTensor:
    tensor = ndarray(shape, dtype, buffer, name)
    if tensor.dtype.is_integer and isinstance(fill_value, float) and fill_value.is_integer():
        fill_value = int(fill_value)
    if tensor.on_chip:
        memset(tensor, fill_value)
    else:
        if not current_core().legacy:
            warn(
                "wrong-buffer",
                "the compiler is reported to refuse a tensor in HBM that is created with a value",
                "allocate it with nl.ndarray, and store a filled SBUF tile into it",
            )
        element = ndarray((1, 1), dtype)
        memset(element, fill_value)
        fill(tensor, element)
    return tensor


@expands
def zeros(shape: Any, dtype: Any, buffer: Any = SBUF, name: str = "") -> NkiTensor:
    return full(shape, 0, dtype, buffer, name)


@expands
def ones(shape: Any, dtype: Any, buffer: Any = SBUF, name: str = "") -> NkiTensor:
    return full(shape, 1, dtype, buffer, name)


@expands
def zeros_like(x: NkiTensor, dtype: Any = None, buffer: Any = None, name: str = "") -> NkiTensor:
    shape = tensor_argument("zeros_like", x).shape
    return zeros(shape, x.dtype if dtype is None else dtype, buffer or SBUF, name)


def rand(shape: Any, dtype: Any, buffer: Any = SBUF, name: str = "") -> NkiTensor:
    tensor = ndarray(shape, dtype, buffer, name)
    fill_uniformly(tensor)
    return tensor


def shared_identity_matrix(n: int, dtype: Any = uint8, dst: NkiTensor | None = None) -> NkiTensor:
    tile = ndarray((n, n), dtype) if dst is None else dst
    load_identity(tile, n)
    return tile


@instruction("dma")
def fill(dst: Operand, element: Operand) -> None:
    count_dma(dst.size * dst.itemsize)
    write(dst, lanes.reshaped(read(element)))


@instruction("vector")
def fill_uniformly(dst: Operand) -> None:
    rows = dst.shape[0] if dst.on_chip else 1
    write_floats(dst, uniform(rows, dst.size // rows))


@instruction("dma")
def load_identity(dst: Operand, n: int) -> None:
    check_buffer("dst", dst, SBUF)
    if (dst.shape[0], dst.free_size) != (n, n):
        refuse("tile-shape", f"an identity matrix of size {n} does not fit {dst!r}")
    count_dma(dst.size * dst.itemsize)
    write_floats(dst, step(UNMARKED, lambda: np.eye(n, dtype=np.float32)))
