"""The table from ``neuronxcc.nki``'s module names to the emulator's."""

from pytest_nki.emulator import enums
from pytest_nki.emulator.api import dtypes, programs, target, tile_size, typing
from pytest_nki.emulator.api.current_modules import Table
from pytest_nki.emulator.api.legacy import assignment, grid, indices, jit
from pytest_nki.emulator.api.legacy.compiler import directives, psum, sbuf
from pytest_nki.emulator.api.legacy.isa import elementwise as isa_elementwise
from pytest_nki.emulator.api.legacy.isa import reductions as isa_reductions
from pytest_nki.emulator.api.legacy.isa import selects
from pytest_nki.emulator.api.legacy.isa import transfers as isa_transfers
from pytest_nki.emulator.api.legacy.language import (
    constants,
    creation,
    elementwise,
    loops,
    reductions,
    transfers,
)

_INSTRUCTIONS = (isa_elementwise, isa_reductions, selects, isa_transfers)
_FUNCTIONS = (constants, creation, elementwise, loops, reductions, transfers)

MODULES: Table = {
    "neuronxcc": (),
    "neuronxcc.nki": (jit,),
    "neuronxcc.nki.compiler": (directives,),
    "neuronxcc.nki.compiler.psum": (psum,),
    "neuronxcc.nki.compiler.sbuf": (sbuf,),
    "neuronxcc.nki.isa": (*_INSTRUCTIONS, enums, target),
    "neuronxcc.nki.isa.constants": (enums,),
    "neuronxcc.nki.language": (*_FUNCTIONS, assignment, grid, indices, dtypes, programs, tile_size),
    "neuronxcc.nki.language.constants": (constants, dtypes, tile_size),
    "neuronxcc.nki.typing": (typing,),
}
