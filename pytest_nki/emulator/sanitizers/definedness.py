"""``uninitialized-read``: follow garbage from the read that met it to where it matters.

Real kernels compute on padding all the time, so reading garbage is no fault. Each element carries
a mark instead: 0 if it is defined, ``UNWRITTEN``, or the number of the read that it stems from.
Each flow passes marks on with the functions here, which all take and give None for "all defined".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.shadow import MARK, marks_of
from pytest_nki.emulator.memory.storage import Label
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core, current_core
from pytest_nki.emulator.state.sites import Site

Undefined = Array | None

UNWRITTEN = 1
_FIRST_ORIGIN = 2
_LAST_ORIGIN = 2**16 - 1


def either(first: Undefined, second: Undefined, *others: Undefined) -> Undefined:
    """Element-wise: a result is undefined where any input is. Shapes broadcast."""
    if others:
        second = either(second, *others)
    if first is None or second is None:
        return second if first is None else first
    combined: Array = np.maximum(first, second)
    return combined


def moved(undefined: Undefined, move: Callable[[Array], Array]) -> Undefined:
    """Marks travel as the values do: through a reshape, a transpose or a gather."""
    return None if undefined is None else move(undefined)


def reduced(undefined: Undefined, axis: Any = -1, keepdims: bool = True) -> Undefined:
    return None if undefined is None else undefined.max(axis=axis, keepdims=keepdims)


def scanned(undefined: Undefined, axis: int = -1) -> Undefined:
    return None if undefined is None else np.maximum.accumulate(undefined, axis=axis)


def selected(condition: Array, if_true: Undefined, if_false: Undefined) -> Undefined:
    if if_true is None and if_false is None:
        return None
    zero = MARK.type(0)
    return np.where(
        condition, zero if if_true is None else if_true, zero if if_false is None else if_false
    )


def multiplied(
    left: Any, left_undefined: Undefined, right: Any, right_undefined: Undefined
) -> Undefined:
    """Element-wise, but garbage times a written zero is defined. Also fits a bitwise and."""
    if left_undefined is None and right_undefined is None:
        return None
    return either(
        selected(_matters(right, right_undefined), left_undefined, None),
        selected(_matters(left, left_undefined), right_undefined, None),
    )


def contracted(
    stationary: Array, stationary_undefined: Undefined, moving: Array, moving_undefined: Undefined
) -> Undefined:
    """For ``stationary.T @ moving``, of shapes (K, M) and (K, N). Written zeros hide garbage."""
    if stationary_undefined is None and moving_undefined is None:
        return None
    rows = _reaches(stationary_undefined, moving, moving_undefined)
    columns = _reaches(moving_undefined, stationary, stationary_undefined)
    return either(rows, moved(columns, np.transpose))


def _matters(values: Any, undefined: Undefined) -> Array:
    nonzero = np.asarray(values != 0)
    return nonzero if undefined is None else nonzero | (undefined != 0)


def _reaches(undefined: Undefined, other: Array, other_undefined: Undefined) -> Undefined:
    if undefined is None:
        return None
    rows = undefined.any(axis=1)
    garbage = (undefined[rows] != 0).astype(np.float32)
    reached = garbage.T @ _matters(other, other_undefined)[rows].astype(np.float32)
    return selected(reached > 0, undefined.max(axis=0)[:, None], None)


@dataclass(frozen=True)
class Origin:
    """A read of memory that nothing had written."""

    site: Site
    what: str
    allocated_at: Site | None
    help: str = (
        "write it first, with nisa.memset for padding, or read only the part that was written"
    )


class Origins:
    def __init__(self) -> None:
        self._marks: dict[object, int] = {}
        self._origins: list[tuple[Site, Label | None]] = []
        self.ranks: dict[int, int | None] = {}  # by mark; garbage travels through collectives

    def mark_for(self, site: Site, label: Label | None) -> int:
        """The mark of a read at ``site``; with no label, of a register allocated there."""
        key = site, label and (label.site or label.name)
        if key not in self._marks:
            self._origins.append((site, label))
            self._marks[key] = min(len(self._origins) - 1 + _FIRST_ORIGIN, _LAST_ORIGIN)
            self.ranks[self._marks[key]] = current_core().run.rank
        return self._marks[key]

    def origin(self, mark: int) -> Origin:
        site, label = self._origins[mark - _FIRST_ORIGIN]
        if label is None:
            return Origin(site, "a register", None, "give it a value: nisa.register_alloc(0)")
        if label.is_accumulator:
            help = "start the reduction with reduce_cmd=nisa.reduce_cmd.reset_reduce"
            return Origin(site, label.name, None, help)
        return Origin(site, f"{label} in {label.buffer.name}", label.site)


def of_read(core: Core, view: View, selector: Any) -> Undefined:
    marks = marks_of(view.storage.undefined, view, selector)
    if isinstance(marks, int):
        if not marks:
            return None
        shape = view.shape if selector is None else view.array[selector].shape
        marks = np.full(shape, marks, MARK)
    elif not marks.any():
        return None
    unwritten = marks == UNWRITTEN
    if unwritten.any():
        marks[unwritten] = core.run.part(Origins).mark_for(core.site, view.storage.label)
    return marks


def check_decides(core: Core, mark: int, what: str) -> None:
    """Garbage has become an index or a loop bound."""
    if mark and not core.rehearsing:
        report_garbage(core, mark, what, f"it is used as {what} at {core.here()}")


def value_deciding(core: Core, register: Register, what: str) -> int:
    """The register's value. Reports it if it is garbage, since it is about to decide ``what``."""
    check_decides(core, register.undefined, what)
    return int(register.value)


def report_garbage(core: Core, mark: int, what: str, evidence: str) -> None:
    if core.run.faulted or core.run.launch.mode == "compile":
        return
    origins = core.run.part(Origins)
    origin = origins.origin(mark)
    notes = [f"it was allocated at {origin.allocated_at}"] if origin.allocated_at else []
    if origins.ranks[mark] != core.run.rank:
        notes.append(f"it was read on rank {origins.ranks[mark]}, and a collective passed it on")
    report(
        "uninitialized-read",
        f"{origin.what} is read before it is written, and the garbage reaches {what}",
        origin.help,
        evidence=[evidence],
        notes=notes,
        site=origin.site,
    )
