"""``nl.affine_range`` promises the legacy compiler that its passes may run in any order.

Sources: its reference, and "Unexpected output dependencies" in NKI API Errors. Reductions with
``+=`` and ``nl.loop_reduce`` are allowed, so only assignments and stores are followed.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_nki.core.diagnostic import Severity
from pytest_nki.emulator.memory.storage import Label, Storage
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core, core_if_running, current_core
from pytest_nki.emulator.state.sites import Site

_Place = tuple[int, int, tuple[int, ...], tuple[int, ...]]  # slot, offset, shape and strides
_HELP = "index the tensor with the loop's variable, or use nl.sequential_range"


def _place_of(view: View) -> _Place:
    return view.storage.slot, view.offset, view.shape, view.strides


class _OpenLoops(list["_Loop"]):
    pass


class _Loop:
    def __init__(self, core: Core) -> None:
        self._site = core.here()
        self._first_slot = len(core.run.labels)  # tensors from here on belong to one pass
        self._watched: set[Storage] = set()
        self._last_writes: dict[_Place, tuple[int, Site]] = {}
        # How many passes in a row, from the first, wrote this place from this line.
        self._repeats: dict[tuple[_Place, Site], tuple[int, Label]] = {}
        self.current_pass = -1

    def wrote(self, view: View, site: Site) -> None:
        storage, place = view.storage, _place_of(view)
        if storage.slot >= self._first_slot:
            return
        self._last_writes[place] = self.current_pass, site
        if self._repeats.get((place, site), (0,))[0] == self.current_pass:
            self._repeats[place, site] = self.current_pass + 1, storage.label
        if storage not in self._watched:
            self._watched.add(storage)
            storage.before_read += (self._check_read,)

    def _check_read(self, core: Core, view: View, selector: Any) -> None:
        written_in, site = self._last_writes.get(_place_of(view), (self.current_pass, None))
        if written_in < self.current_pass and selector is None:
            self._report(
                f"this reads what an earlier pass of an affine_range wrote to "
                f"{view.storage.label}, at {site}, but the passes may run in any order",
                core.site,
                "warning",  # the reference only recommends sequential_range here
            )

    def check_outputs(self) -> None:
        for (_, site), (passes, label) in self._repeats.items():
            if passes > max(self.current_pass, 1):
                self._report(
                    f"every pass of an affine_range writes the same elements of {label}, "
                    "but the passes may run in any order",
                    site,
                    "error",
                )

    def _report(self, message: str, site: Site, severity: Severity) -> None:
        notes = [f"the loop is at {self._site}"]
        report("unsupported-on-device", message, _HELP, notes=notes, severity=severity, site=site)

    def close(self) -> None:
        for storage in self._watched:
            others = (each for each in storage.before_read if each != self._check_read)
            storage.before_read = tuple(others)


class ParallelRange(Sequence[int]):
    def __init__(self, steps: range) -> None:
        self._steps = steps

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    def __iter__(self) -> Iterator[int]:
        return _in_any_order(self._steps)


def _in_any_order(steps: range) -> Iterator[int]:
    core = core_if_running()
    if core is None or len(steps) < 2:
        yield from steps
        return
    open_loops, loop = core.part(_OpenLoops), _Loop(core)
    open_loops.append(loop)
    try:
        for value in steps:
            loop.current_pass += 1
            yield value
        loop.check_outputs()
    finally:
        open_loops.remove(loop)
        loop.close()


def note_write(view: View) -> None:
    """An assignment or a store, without a mask, has written all of ``view``."""
    core = current_core()
    if (open_loops := core.part(_OpenLoops)) and view.dynamic is None:
        site = core.here()
        for loop in open_loops:
            loop.wrote(view, site)
