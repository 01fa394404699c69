"""The tiles that legacy calls take and return.

``dst[...] = f(x, mask=m)`` is one instruction, which writes the masked part of ``dst``. Python runs
``f`` first, so the result waits in a tile of its own, and the assignment finds it in ``Latest``.
"""

from collections.abc import Callable
from typing import Any

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.language.creation import fill
from pytest_nki.emulator.api.legacy.regions import NOTHING, Region, target_part
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.isa.memset import memset
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, read, write
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.memory.storage import SBUF, MemoryRegion
from pytest_nki.emulator.rules.operands import check_start_partition
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import Call, Core, current_core

_ADVICE = {
    "Blocks": "index each dimension before nl.par_dim with an integer",
    "Index": "make a tile of indices with nisa.iota",
    "LoopReduction": "assign it to the tile that accumulates: total[...] = nl.loop_reduce(...)",
    "MaskedOperand": "only a matmul takes tile[mask]; pass mask= to the others",
    "ndarray": "pass the array as an argument, or through nl.shared_constant",
}


class Latest:
    """The result of a core's latest call."""

    tile: NkiTensor | None = None
    region: Region | None = None
    call: Call | None = None
    by_matmul = False


def legacy_core() -> Core:
    core = current_core()
    if not core.legacy:
        refuse(  # Source: the NKI 0.4 release notes.
            "kernel-exception",
            "neuronxcc.nki cannot be used inside a kernel of the current API",
            "take jit, language and isa from the same package",
        )
    return core


def tile_argument(name: str, value: Any) -> NkiTensor:
    if not isinstance(value, NkiTensor):
        refuse(
            "wrong-buffer",
            f"`{name}` must be a tile, but it is {_shown(value)}",
            _ADVICE.get(type(value).__name__, ""),
        )
    return value


def tile_or_number(name: str, value: Any) -> Any:
    return tile_argument(name, value) if type(value).__name__ in _ADVICE else value


def _shown(value: Any) -> str:
    return "a NumPy array" if type(value).__name__ == "ndarray" else repr(value)


def produce(
    shape: Shape,
    dtype: Any,
    region: Region | None,
    compute: Callable[[], NkiTensor],
    buffer: MemoryRegion = SBUF,
) -> NkiTensor:
    """A new tile, whose ``region`` holds what ``compute`` returns. The rest is not written."""
    __tracebackhide__ = True
    core = legacy_core()
    if region is None:
        result = compute()
    else:
        result = ndarray(shape, dtype, buffer)
        if region is not NOTHING:
            piece = compute()
            redirect(piece, target_part(result, region), piece)
    latest = core.part(Latest)
    latest.tile, latest.region, latest.call = result, region, core.last_call
    latest.by_matmul = False
    return result


def issued(
    shape: Shape,
    dtype: Any,
    region: Region | None,
    issue: Callable[[NkiTensor], object],
    buffer: MemoryRegion = SBUF,
) -> NkiTensor:
    """Like ``produce``, for an instruction that is given its ``dst``."""

    def compute() -> NkiTensor:
        dst = ndarray(shape if region is None else tuple(map(len, region.box)), dtype, buffer)
        issue(dst)
        return dst

    return produce(shape, dtype, region, compute, buffer)


def latest_if(value: Any) -> Latest | None:
    core = current_core()
    latest = core.part(Latest)
    return latest if latest.tile is value and latest.call is core.last_call else None


def redirect(result: NkiTensor, dst: NkiTensor, src: NkiTensor) -> None:
    """Let the instruction that made ``result`` have written ``src``, a part of it, to ``dst``."""
    instruction = current_core().calls[-1][1]
    assignment(dst, src, instruction.engine == "dma")
    release(result)


def release(result: NkiTensor) -> None:
    """The device never holds this tile, so it does not count as live."""
    current_core().run.never_held.add(result.storage.slot)


@instruction("")
def assignment(dst: Operand, src: Operand, by_dma: bool) -> None:
    if not by_dma:
        check_start_partition("dst", dst)
    write(dst, read(src))


def fill_with(dst: NkiTensor, value: Any) -> None:
    if dst.on_chip:
        memset(dst, value)
    else:
        element = ndarray((1, 1), dst.dtype)
        memset(element, value)
        fill(dst, element)
