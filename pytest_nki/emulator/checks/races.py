"""``core-race``: the cores touch the same shared HBM with nothing to order them.

Between two meetings of the cores, each one's reads and writes are logged. Whichever core comes
second finds the first in the log, so the order in which they happen to run does not matter.
Accesses that give the same result in either order are no race: storing what is there already,
and storing the same final values from both cores.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.checks.definedness import UNWRITTEN
from pytest_nki.emulator.findings import report
from pytest_nki.emulator.memory.layout import reach
from pytest_nki.emulator.memory.shadow import Box, Marks, box_of, marks_of
from pytest_nki.emulator.memory.storage import Storage
from pytest_nki.emulator.state import Core, Run, Site

if TYPE_CHECKING:
    from pytest_nki.emulator.memory.tensor import NkiTensor

_MOST_QUEUED = 4096
_WEIGHT_OF_SELECTOR = 64


class _Log:
    """One core's reads, or writes, of one tensor. They are laid out only if a question needs it."""

    def __init__(self, nbytes: int) -> None:
        self.low, self.high = nbytes, 0  # the bytes that all of them lie within
        self._marks = Marks(nbytes, 0)
        self._plain: dict[Box, int] = {}
        self._selected: list[tuple[Box, Any, int]] = []

    def add(self, box: Box, selector: Any, mark: int) -> None:
        low, high = _span(box)
        self.low, self.high = min(self.low, low), max(self.high, high)
        if selector is None:
            self._plain[box] = mark
        else:
            self._selected.append((box, selector, mark))
        if len(self._plain) + len(self._selected) * _WEIGHT_OF_SELECTOR > _MOST_QUEUED:
            self._lay_out()

    def find(self, box: Box, selector: Any) -> Array | int:
        low, high = _span(box)
        if high <= self.low or self.high <= low:
            return 0
        self._lay_out()
        return self._marks.get(box, selector)

    def _lay_out(self) -> None:
        for box, mark in self._plain.items():
            self._marks.put(box, None, mark)
        for box, selector, mark in self._selected:
            self._marks.put(box, selector, mark)
        self._plain.clear()
        self._selected.clear()


class _Accesses:
    def __init__(self, storage: Storage) -> None:
        self.reads = _Log(storage.nbytes), _Log(storage.nbytes)
        self.writes = _Log(storage.nbytes), _Log(storage.nbytes)
        self.overwritten: Array | None = None  # the bytes before one core wrote over the other
        self.write_under_way: tuple[Array | int, Array, Array | bool] | None = None


class _Phase:
    """What the cores have done since they last met."""

    def __init__(self) -> None:
        self.accesses: dict[Storage, _Accesses] = {}
        self.sites: list[Site] = []
        self._marks: dict[Site, int] = {}

    def of(self, storage: Storage) -> _Accesses:
        if storage not in self.accesses:
            self.accesses[storage] = _Accesses(storage)
        return self.accesses[storage]

    def mark_for(self, site: Site) -> int:
        if site not in self._marks:
            self.sites.append(site)
            self._marks[site] = len(self.sites)
        return self._marks[site]


def watch(storage: Storage) -> None:
    storage.before_read += (_before_read,)
    storage.before_write += (_before_write,)
    storage.after_write += (_after_write,)


def synchronize(run: Run) -> None:
    """The cores have met, or both have finished."""
    phase = run.part(_Phase)
    for storage, accesses in phase.accesses.items():
        if accesses.overwritten is not None and not run.faulted:
            _compare_final_values(phase, storage, accesses, accesses.overwritten)
    phase.accesses.clear()


def _before_read(core: Core, view: "NkiTensor", selector: Any) -> None:
    if core.rehearsing:
        return
    phase, box = core.run.part(_Phase), box_of(view)
    accesses = phase.of(view.storage)
    theirs = accesses.writes[1 - core.index].find(box, selector)
    if _any(theirs):
        # What this core stored itself is compared with the other's when they meet.
        theirs = theirs * (accesses.writes[core.index].find(box, selector) == 0)
        _report_conflict(core, view, theirs, "reads", "writes")
    accesses.reads[core.index].add(box, selector, phase.mark_for(core.site))


def _before_write(core: Core, view: "NkiTensor", selector: Any) -> None:
    phase, box, storage = core.run.part(_Phase), box_of(view), view.storage
    accesses = phase.of(storage)
    other = 1 - core.index
    if accesses.overwritten is None and _any(accesses.writes[other].find(box, selector)):
        accesses.overwritten = storage.memory.copy()
    readers = accesses.reads[other].find(box, selector)
    if _any(readers):
        unwritten = marks_of(storage.undefined, view, selector) == UNWRITTEN
        accesses.write_under_way = readers, _bits(view, selector).copy(), unwritten
    accesses.writes[core.index].add(box, selector, phase.mark_for(core.site))


def _after_write(core: Core, view: "NkiTensor", selector: Any) -> None:
    accesses = core.run.part(_Phase).of(view.storage)
    if accesses.write_under_way is not None:
        readers, before, unwritten = accesses.write_under_way
        accesses.write_under_way = None
        changed = (before != _bits(view, selector)) | unwritten
        _report_conflict(core, view, readers * changed, "writes", "reads")


def _compare_final_values(
    phase: _Phase, storage: Storage, accesses: _Accesses, earlier: Array
) -> None:
    label = storage.label
    bits = f"u{label.dtype.itemsize}"
    differs = (earlier.view(bits) != storage.memory.view(bits)).reshape(-1)
    if not differs.any():
        return
    whole = 0, differs.shape, (1,), label.dtype.itemsize
    writers = [np.broadcast_to(log.find(whole, None), differs.shape) for log in accesses.writes]
    differs &= (writers[0] != 0) & (writers[1] != 0)
    if differs.any():
        first = int(differs.argmax())
        sites = [phase.sites[each[first] - 1] for each in writers]
        index = ", ".join(map(str, np.unravel_index(first, label.shape)))
        _report(
            f"both cores write {label}, with different values and no barrier between them",
            [
                *(f"core {core} writes at {site}" for core, site in enumerate(sites)),
                f"they differ in {np.count_nonzero(differs):,} elements, the first at [{index}]",
            ],
            sites[1],
        )


def _report_conflict(
    core: Core, view: "NkiTensor", marks: Array | int, mine: str, theirs: str
) -> None:
    if _any(marks) and not core.run.faulted:
        site = core.run.part(_Phase).sites[int(np.max(marks)) - 1]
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


def _bits(view: "NkiTensor", selector: Any) -> Array:
    bits = view.array.view(f"u{view.dtype.itemsize}")
    return bits if selector is None else bits[selector]


def _span(box: Box) -> tuple[int, int]:
    offset, shape, strides, itemsize = box
    low, high = reach(shape, strides)
    return (offset + low) * itemsize, (offset + high + 1) * itemsize
