"""``core-race``: the cores touch the same shared HBM with nothing to order them.

Between two meetings of the cores, each one's reads and writes are logged. Whichever core comes
second finds the first in the log, so the order in which they happen to run does not matter.
Accesses that give the same result in either order are no race: storing what is there already,
and storing the same final values from both cores.
"""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.layout import Layout, layout_of, reach, row_major
from pytest_nki.emulator.memory.shadow import Box, Marks, marks_of
from pytest_nki.emulator.memory.storage import Label, Storage
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core, Run
from pytest_nki.emulator.state.sites import Site

_MOST_QUEUED = 4096


class _Log:
    """One core's reads, or writes, of one tensor. They are laid out only if a question needs it.

    Cores mostly split a tensor along some axis. So for each axis the log keeps the range of bytes
    that its accesses take within one step of the axis before, and most questions end there.
    """

    def __init__(self, label: Label) -> None:
        itemsize = label.dtype.itemsize
        self._periods = (
            label.row_bytes,
            *(each * itemsize for each in row_major(label.shape)[:-1]),
        )
        self._bounds: list[tuple[int, int]] = []
        self._marks = Marks(label.row_bytes, 0)
        self._fresh: list[tuple[Box, Any, int]] = []
        self._bounded: list[tuple[Box, Any, int]] = []

    def add(self, box: Box, selector: Any, mark: int) -> None:
        self._fresh.append((box, selector, mark))
        if len(self._fresh) > _MOST_QUEUED:
            self._bound()

    def find(self, box: Box, selector: Any) -> Array | int:
        if self._fresh:
            self._bound()
        if not self._bounds:
            return 0
        offset, layout = box
        start = offset * layout.itemsize
        for (period, before, after), (low, high) in zip(  # noqa: B905 (a keyword is slower)
            _extents(layout, self._periods), self._bounds
        ):
            first = (start + before) % period
            if first + after <= low or (high <= first and first + after <= period):
                return 0
        self._lay_out()
        return self._marks.get(box, selector)

    def _bound(self) -> None:
        offsets: defaultdict[Layout, list[int]] = defaultdict(list)
        for (offset, layout), _, _ in self._fresh:
            offsets[layout].append(offset)
        bounds = self._bounds or [(period, 0) for period in self._periods]
        for layout, starts in offsets.items():
            extents, itemsize = _extents(layout, self._periods), layout.itemsize
            for axis, (period, before, after) in enumerate(extents):
                firsts = [(start * itemsize + before) % period for start in starts]
                low, high = min(firsts), max(firsts) + after
                if high > period:  # They wrap around.
                    low, high = 0, period
                bounds[axis] = min(low, bounds[axis][0]), max(high, bounds[axis][1])
        self._bounds = bounds
        self._bounded += self._fresh
        self._fresh.clear()
        if len(self._bounded) > 8 * _MOST_QUEUED:
            self._lay_out()

    def _lay_out(self) -> None:
        for access in self._bounded:
            self._marks.put(*access)
        self._bounded.clear()


class _SiteMarks(dict[Site, int]):
    """Numbers the sites from 1."""

    def __missing__(self, site: Site) -> int:
        self[site] = mark = len(self) + 1
        return mark

    def site_of(self, mark: int) -> Site:
        return list(self)[mark - 1]


class _Phase:
    """What the cores have done since they last met."""

    def __init__(self) -> None:
        self.touched: list[tuple[_Accesses, Storage]] = []
        self.marks = _SiteMarks()


class _Accesses:
    """Watches one tensor in shared HBM."""

    def __init__(self, phase: _Phase) -> None:
        self._phase = phase
        self.forget()

    def forget(self) -> None:
        self.reads: tuple[_Log, ...] = ()
        self.writes: tuple[_Log, ...] = ()
        self.overwritten: Array | None = None  # the bytes before one core wrote over the other
        self._is_read = self._is_written = False
        self._write_under_way: tuple[Array | int, Array, Array | bool] | None = None

    def _begin(self, storage: Storage) -> None:
        self.reads = _Log(storage.label), _Log(storage.label)
        self.writes = _Log(storage.label), _Log(storage.label)
        self._phase.touched.append((self, storage))

    def before_read(self, core: Core, view: View, selector: Any) -> None:
        if core.rehearsing:
            return
        if not self.reads:
            self._begin(view.storage)
        box, self._is_read = (view.offset, view.form.layout), True
        if self._is_written and _any(theirs := self.writes[1 - core.index].find(box, selector)):
            # What this core stored itself is compared with the other's when they meet.
            theirs = theirs * (self.writes[core.index].find(box, selector) == 0)
            _report_conflict(core, view, theirs, "reads", "writes")
        self.reads[core.index].add(box, selector, self._phase.marks[core.site])

    def before_write(self, core: Core, view: View, selector: Any) -> None:
        box, storage, other = (view.offset, view.form.layout), view.storage, 1 - core.index
        if not self.reads:
            self._begin(storage)
        self._is_written = True
        if self.overwritten is None and _any(self.writes[other].find(box, selector)):
            self.overwritten = storage.memory.copy()
        if self._is_read and _any(readers := self.reads[other].find(box, selector)):
            unwritten = marks_of(storage.undefined, view, selector) == UNWRITTEN
            self._write_under_way = readers, _bits(view, selector).copy(), unwritten
        self.writes[core.index].add(box, selector, self._phase.marks[core.site])

    def after_write(self, core: Core, view: View, selector: Any) -> None:
        if self._write_under_way is not None:
            readers, before, unwritten = self._write_under_way
            self._write_under_way = None
            changed = (before != _bits(view, selector)) | unwritten
            _report_conflict(core, view, readers * changed, "writes", "reads")


def watch(run: Run, storage: Storage) -> None:
    accesses = _Accesses(run.part(_Phase))
    storage.before_read += (accesses.before_read,)
    storage.before_write += (accesses.before_write,)
    storage.after_write += (accesses.after_write,)


def synchronize(run: Run) -> None:
    """The cores have met, or both have finished."""
    phase = run.part(_Phase)
    for accesses, storage in phase.touched:
        if accesses.overwritten is not None and not run.faulted:
            _compare_final_values(phase, storage, accesses, accesses.overwritten)
        accesses.forget()
    phase.touched.clear()


def abandon(run: Run) -> None:
    """The launch is over. Its tensors go now, and not at some later collection of cycles."""
    run.part(_Phase).touched.clear()


def _compare_final_values(
    phase: _Phase, storage: Storage, accesses: _Accesses, earlier: Array
) -> None:
    label = storage.label
    bits = f"u{label.dtype.itemsize}"
    differs = (earlier.view(bits) != storage.memory.view(bits)).reshape(-1)
    if not differs.any():
        return
    whole = 0, layout_of(differs.shape, (1,), label.dtype.itemsize)
    writers = [np.broadcast_to(log.find(whole, None), differs.shape) for log in accesses.writes]
    differs &= (writers[0] != 0) & (writers[1] != 0)
    if differs.any():
        first = int(differs.argmax())
        sites = [phase.marks.site_of(int(each[first])) for each in writers]
        index = ", ".join(map(str, np.unravel_index(first, label.shape)))
        _report(
            f"both cores write {label}, with different values and no barrier between them",
            [
                *(f"core {core} writes at {site}" for core, site in enumerate(sites)),
                f"they differ in {np.count_nonzero(differs):,} elements, the first at [{index}]",
            ],
            sites[1],
        )


def _report_conflict(core: Core, view: View, marks: Array | int, mine: str, theirs: str) -> None:
    if _any(marks) and not core.run.faulted:
        site = core.run.part(_Phase).marks.site_of(int(np.max(marks)))
        _report(
            f"one core reads {view.storage.label} where the other writes it, "
            "with no barrier between them",
            [
                f"core {core.index} {mine} at {core.site}",
                f"core {1 - core.index} {theirs} at {site}",
            ],
            core.site,
        )


def _report(message: str, evidence: list[str], site: Site) -> None:
    report(
        "core-race",
        message,
        "give each core its own part, by nl.program_id, "
        "or put nisa.core_barrier(tensor, (0, 1)) between the two accesses",
        evidence=evidence,
        site=site,
    )


def _any(marks: Array | int) -> bool:
    return marks != 0 if isinstance(marks, int) else bool(marks.any())


def _bits(view: View, selector: Any) -> Array:
    bits: Array = view.array.view(f"u{view.dtype.itemsize}")
    return bits if selector is None else bits[selector]


@lru_cache(maxsize=4096)
def _extents(layout: Layout, periods: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """For each period: where a view's bytes begin, from its first element, and how far they go."""
    shape, strides, itemsize, extents = layout.shape, layout.strides, layout.itemsize, []
    for period in periods:
        steps = tuple(each * itemsize if each * itemsize % period else 0 for each in strides)
        low, high = reach(shape, steps)
        extents.append((period, low, high - low + itemsize))
    return extents
