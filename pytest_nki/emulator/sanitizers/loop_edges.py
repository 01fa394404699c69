"""What may cross the edge of a dynamic loop: neither PSUM, nor the tiles of the body itself.

docs/reference/rules.md has the evidence for each rule.
"""

from typing import Any

import numpy as np

from pytest_nki.emulator.enums import oob_mode
from pytest_nki.emulator.memory.shadow import marks_of
from pytest_nki.emulator.memory.storage import PSUM, Storage, Watcher
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN
from pytest_nki.emulator.state.findings import report, rule
from pytest_nki.emulator.state.run import Call, Core
from pytest_nki.emulator.state.sites import Site

_IN_THE_BODY = "allocate the PSUM tile in the body, and add each pass's result to a tile in SBUF"


class _OpenLoops(list["LoopEdges"]):
    """The dynamic loops that enclose the current instruction, outermost first."""


def is_being_traced(core: Core) -> bool:
    """The compiler sees a body once, so only the first pass of every loop stands for its trace."""
    return all(loop.passes <= 1 for loop in core.part(_OpenLoops))


def watch_new_tile(core: Core, storage: Storage) -> None:
    """A tile that the function of a ``fori_loop`` or ``while_loop`` allocates ends with it."""
    open_loops = core.part(_OpenLoops)
    if open_loops and open_loops[-1].body_is_function:
        storage.before_read += (open_loops[-1].check_is_open,)


class LoopEdges:
    """One run of a dynamic loop."""

    def __init__(self, core: Core, site: Site, body_is_function: bool) -> None:
        self._site = site
        self._first_pass: _FirstPass | None = None
        self._has_ended = False
        self.body_is_function = body_is_function
        self.passes = 0

    def begin_pass(self, core: Core) -> None:
        if not self.passes:
            if is_being_traced(core):
                self._first_pass = _FirstPass(core, self._site)
                core.observers += (self._first_pass,)
            core.part(_OpenLoops).append(self)
        elif self.passes == 1 and self._first_pass:
            self._first_pass.end(core)
        self.passes += 1

    def leave(self, core: Core) -> None:
        self._has_ended = True
        if self in (open_loops := core.part(_OpenLoops)):
            open_loops.remove(self)
        if self._first_pass:
            self._first_pass.leave_loop(core)
            self._first_pass = None

    def check_is_open(self, core: Core, view: View, selector: Any) -> None:
        if self._has_ended:
            rule(
                "unsupported-on-device",
                f"{view.storage.label} is allocated in the body of a dynamic loop, so it cannot "
                "be used after the loop",
                "allocate it before the loop, and update it in place",
                notes=[f"the loop is at {self._site}"],
            )


class _FirstPass:
    """Observes the instructions of a loop's first pass, and watches the tiles that they name."""

    def __init__(self, core: Core, loop: Site) -> None:
        self._loop = loop
        self._first_slot = len(core.run.labels)  # tiles from here on are the body's own
        self._own: dict[Storage, bool] = {}  # whether the emulator sees all that is written there
        self._outer_psum: dict[Storage, _OuterPsum] = {}

    def before(self, core: Core, call: Call) -> None:
        arguments = call[2:]
        may_skip = core.rehearsing or any(each is oob_mode.skip for each in arguments)
        for view in arguments:
            if not (isinstance(view, View) and view.on_chip):
                continue
            storage = view.storage
            if storage.slot >= self._first_slot:
                if storage not in self._own:
                    self._own[storage] = view.form.home.placed_at is None
                    storage.before_read += (self._check_written,)
                if may_skip or view.dynamic is not None:
                    self._own[storage] = False
            elif view.buffer is PSUM and storage not in self._outer_psum:
                self._outer_psum[storage] = _OuterPsum(storage, self._loop)

    def after(self, core: Core, plan: Any, values: list[Any]) -> None:
        if plan.engine == "tensor":
            dst = values[0]
            if isinstance(dst, View) and dst.storage in self._outer_psum:
                names = [each.name for each in core.calls[-1][1].parameters]
                may_add = dict(zip(names, values, strict=False)).get("accumulate", False) is None
                self._outer_psum[dst.storage].matmul_wrote(core.site, may_add)

    def _check_written(self, core: Core, view: View, selector: Any) -> None:
        storage = view.storage
        is_partly_written = storage.undefined and storage.last_write is not None
        if not (is_partly_written and self._own[storage]):
            return
        is_accumulation = view.buffer is PSUM and core.engine == "tensor"
        if not is_accumulation and np.any(marks_of(storage.undefined, view, selector) == UNWRITTEN):
            report(
                "uninitialized-read",
                f"{storage.label} is allocated in a dynamic loop and read where this pass has not "
                "written it, which the compiler is reported to refuse as a loop-carried dependency",
                "clear the whole tile with nisa.memset in the body, or allocate it before the loop",
                notes=[f"it is allocated at {storage.label.site}", f"the loop is at {self._loop}"],
                severity="warning",
            )

    def end(self, core: Core) -> None:
        core.observers = tuple(each for each in core.observers if each is not self)
        for storage in self._own:
            storage.before_read = _without(storage.before_read, self._check_written)
        self._own.clear()

    def leave_loop(self, core: Core) -> None:
        self.end(core)
        for each in self._outer_psum.values():
            each.watch_from_now_on()
        self._outer_psum.clear()


class _OuterPsum:
    """A PSUM tile from outside the loop. A matmul may write it if no other code uses it."""

    def __init__(self, storage: Storage, loop: Site) -> None:
        self._storage = storage
        self._loop = loop
        self._earlier_write = storage.last_write
        self._matmul: Site | None = None

    def matmul_wrote(self, site: Site, may_add: bool) -> None:
        if self._matmul is None:
            self._matmul = site
            if self._earlier_write is not None:
                self._report(f"is written before the loop, at {self._earlier_write}")
            elif may_add:
                report(
                    "wrong-buffer",
                    "this matmul adds each pass of a dynamic loop to PSUM from outside the loop, "
                    "but the compiler cannot carry PSUM from one pass to the next",
                    f"{_IN_THE_BODY}; to overwrite on each pass, pass accumulate=False",
                    severity="warning",
                    site=site,
                )

    def watch_from_now_on(self) -> None:
        if self._matmul is not None and self._earlier_write is None:
            storage = self._storage
            storage.before_read += (self._used_later,)
            storage.before_write += (self._used_later,)
        del self._storage  # the storage now holds this object, and must be free to go

    def _used_later(self, core: Core, view: View, selector: Any) -> None:
        storage = view.storage
        storage.before_read = _without(storage.before_read, self._used_later)
        storage.before_write = _without(storage.before_write, self._used_later)
        if is_being_traced(core):  # Otherwise an outer loop has only come round again.
            self._report(f"is used after the loop, at {core.site}")

    def _report(self, use: str) -> None:
        report(
            "wrong-buffer",
            f"this matmul is in a dynamic loop, but its PSUM tile {use}; "
            "the compiler cannot keep PSUM across a loop's edge",
            _IN_THE_BODY,
            notes=[f"the loop is at {self._loop}"],
            site=self._matmul,
        )


def _without(watchers: tuple[Watcher, ...], unwanted: Watcher) -> tuple[Watcher, ...]:
    return tuple(each for each in watchers if each != unwanted)
