"""Which program of a launch this is."""

from collections.abc import Sequence
from math import prod

from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import current_core

__all__ = ["num_programs", "program_id", "program_ndim"]


def program_id(axis: int = 0) -> int:
    return _along(current_core().program or (0,), axis)


def num_programs(axes: int | Sequence[int] | None = None) -> int:
    grid = current_core().grid or (1,)
    if axes is None:
        return prod(grid)
    return prod(_along(grid, axis) for axis in (axes if isinstance(axes, Sequence) else [axes]))


def program_ndim() -> int:
    return len(current_core().grid)


def _along(values: tuple[int, ...], axis: int) -> int:
    if not 0 <= axis < len(values):
        refuse("kernel-exception", f"the launch grid has no axis {axis}")
    return values[axis]
