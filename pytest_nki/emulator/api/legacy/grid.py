"""SPMD launch grids, and running their programs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pytest_nki.core.errors import setup_error
from pytest_nki.emulator.api.arguments import Arguments
from pytest_nki.emulator.state.run import Core

__all__ = ["nc", "spmd_dim"]

_MOST_PROGRAMS = 2**20


@dataclass(frozen=True)
class Axis:
    """``plain`` is what ``Kernel.grid`` holds: ``("nc", 2)`` or ``("spmd_dim", *axes)``."""

    plain: tuple[Any, ...]

    def __mul__(self, inner: Any) -> "Axis":
        return spmd_dim(self, inner)

    def __rmul__(self, outer: Any) -> "Axis":
        return spmd_dim(outer, self)


def nc(size: int) -> Axis:
    return Axis(plain_axis(("nc", size)))


def spmd_dim(*sizes: Any) -> Axis:
    return Axis(plain_axis(("spmd_dim", *sizes)))


def plain_axis(axis: Any) -> Any:
    if isinstance(axis, Axis):
        return axis.plain
    if isinstance(axis, Integral) and not isinstance(axis, bool) and int(axis) > 0:
        return int(axis)
    if isinstance(axis, (tuple, list)) and len(axis) > 1:
        if axis[0] == "spmd_dim":
            return "spmd_dim", *map(plain_axis, axis[1:])
        if axis[0] == "nc" and axis[1] in (1, 2):
            return "nc", int(axis[1])
        if axis[0] == "nc":
            raise setup_error("bad-argument", f"nl.nc takes 1 or 2 cores, not {axis[1]!r}")
    raise setup_error(
        "bad-argument",
        f"an axis of a launch grid is a positive integer, nl.nc or nl.spmd_dim, not {axis!r}",
        "divide with //, and round a ragged size up" if isinstance(axis, (int, float)) else "",
    )


def _factors(axis: Any) -> list[tuple[int, bool]]:
    """The axis's sizes, the outermost first, and whether each counts cores."""
    if isinstance(axis, int):
        return [(axis, False)]
    if axis[0] == "nc":
        return [(axis[1], True)]
    return [factor for part in axis[1:] for factor in _factors(part)]


def cores_of(grid: tuple[Any, ...]) -> int | None:
    """The LNC that a grid asks for, if it names one."""
    programs, counts = 1, []
    for axis in grid:
        for size, is_cores in _factors(axis):
            programs *= size
            counts += [size] * is_cores
    if counts.count(2) > 1:
        raise setup_error("bad-argument", "a launch grid can have nl.nc(2) only once")
    if programs > _MOST_PROGRAMS:
        raise setup_error(
            "bad-argument",
            f"the launch grid has {programs:,} programs, and the limit is {_MOST_PROGRAMS:,}",
        )
    return max(counts, default=None)


def _positions(axis: Any, core: int) -> tuple[int, list[int]]:
    """The length of an axis, and the positions along it that are this core's."""
    length, positions = 1, [0]
    for size, is_cores in _factors(axis):
        own = [core] if is_cores and size > 1 else range(size)
        length, positions = length * size, [outer * size + at for outer in positions for at in own]
    return length, positions


def run_programs(core: Core, function: Callable[..., Any], arguments: Arguments) -> Any:
    """Run this core's programs in order. Without ``nl.nc(2)``, the first core has them all."""
    __tracebackhide__ = True
    kernel = core.run.launch.kernel
    assert kernel is not None
    programs: Any = [core.program]
    if kernel.grid:
        grid = tuple(map(plain_axis, kernel.grid))
        lengths, positions = zip(*(_positions(axis, core.index) for axis in grid), strict=True)
        core.grid = lengths
        has_work = core.index == 0 or cores_of(grid) == 2
        programs = itertools.product(*positions) if has_work else ()
    returned = None
    for core.program in programs:
        args, kwargs = arguments.for_core()
        returned = function(*args, **kwargs)
    return returned
