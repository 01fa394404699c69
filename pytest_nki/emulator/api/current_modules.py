"""The table from ``nki``'s module names to the emulator's."""

from types import ModuleType

from pytest_nki.emulator import enums
from pytest_nki.emulator.api import (
    buffers,
    compiler,
    dtypes,
    grids,
    jit,
    lnc,
    loops,
    multi_rank,
    profiler,
    programs,
    replica_groups,
    target,
    tile_size,
    typing,
)
from pytest_nki.emulator.api.language import (
    binary,
    creation,
    layout,
    printing,
    reductions,
    selection,
    unary,
)
from pytest_nki.emulator.isa import (
    activations,
    copies,
    cores,
    dma,
    dma_transpose,
    elementwise,
    gathers,
    matmul,
    memset,
    mx,
    random_numbers,
    registers,
    scalars,
    scans,
    searches,
    selects,
    transpose,
)
from pytest_nki.emulator.isa import reductions as isa_reductions
from pytest_nki.emulator.isa.collectives import fixed, identity, variable

Table = dict[str, tuple[ModuleType, ...]]

_INSTRUCTIONS = (
    activations,
    copies,
    cores,
    dma,
    dma_transpose,
    elementwise,
    gathers,
    matmul,
    memset,
    mx,
    random_numbers,
    isa_reductions,
    registers,
    scalars,
    scans,
    searches,
    selects,
    transpose,
)
_FUNCTIONS = (binary, creation, grids, layout, printing, profiler, reductions, selection, unary)

MODULES: Table = {
    "nki": (
        multi_rank,
        jit,
    ),
    "nki.collectives": (fixed, identity, replica_groups, variable),
    "nki.compiler": (compiler,),
    "nki.dtype": (dtypes,),
    "nki.isa": (*_INSTRUCTIONS, enums, target),
    "nki.isa.constants": (enums,),
    "nki.language": (*_FUNCTIONS, dtypes, loops, programs, buffers, tile_size),
    "nki.language.buffers": (buffers,),
    "nki.language.constants": (dtypes, tile_size),
    "nki.language.tensor": (buffers,),
    "nki.lnc": (lnc,),
    "nki.typing": (typing,),
}
