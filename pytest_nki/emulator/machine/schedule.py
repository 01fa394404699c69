"""Who runs when, at LNC 2, and ``deadlock``.

One core runs at a time, until it must wait for the other, so every launch takes the same course.
Core 0 runs in the caller's thread. So does core 1 after it, unless core 0 has to wait.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from pytest_nki.emulator.machine.watchdog import Watchdog
from pytest_nki.emulator.state.findings import Stop, report
from pytest_nki.emulator.state.run import Core
from pytest_nki.emulator.state.sites import Site


@dataclass
class _Wait:
    ready: Callable[[], bool]
    what: str
    site: Site
    can_go_on: bool


class Schedule:
    def __init__(self) -> None:
        self.before_exit: tuple[list[Callable[[], None]], ...] = ([], [])
        self._waits: list[_Wait | None] = [None, None]
        self._finished = [False, False]
        self._stopped = False
        self._turns = (threading.Semaphore(0), threading.Semaphore(0))
        self._thread: threading.Thread | None = None
        self._escaped: BaseException | None = None

    def run(self, cores: list[Core], body: Callable[[Core], bool], watchdog: Watchdog) -> None:
        """Run ``body`` on both cores. It returns False to end the launch."""
        self._cores, self._body, self._watchdog = cores, body, watchdog
        try:
            self._run_core(0)
            if self._thread is not None:
                self._turns[1].release()
                self._thread.join()
            elif not self._stopped:
                self._run_core(1)
        except BaseException:
            # Ctrl-C, say. Core 1 may be waiting, or in the middle of its kernel.
            self._stopped = True
            self._turns[1].release()
            if self._thread is not None:
                watchdog.interrupt()
                self._thread.join(timeout=5)
            raise
        if self._escaped is not None:
            raise self._escaped

    def wait(
        self, core: Core, ready: Callable[[], bool], what: str, can_go_on: bool = False
    ) -> bool:
        """Let the other core run until ``ready``. With ``can_go_on``, give up if it cannot run."""
        mine, other = core.index, 1 - core.index
        self._waits[mine] = _Wait(ready, what, core.site, can_go_on)
        try:
            while not ready():
                theirs = self._waits[other]
                stuck = theirs is not None and not theirs.ready()
                if stuck and can_go_on:
                    return False
                if self._finished[other] or (stuck and theirs and not theirs.can_go_on):
                    self._report_deadlock(core)
                self._hand_over(mine)
            return True
        finally:
            self._waits[mine] = None

    def _hand_over(self, mine: int) -> None:
        self._watchdog.look_away()
        if self._thread is None:
            self._thread = threading.Thread(target=self._second_core, name="core 1", daemon=True)
            self._thread.start()
        else:
            self._turns[1 - mine].release()
        self._turns[mine].acquire()
        if self._stopped:
            raise Stop
        self._watchdog.watch_this_thread()

    def _run_core(self, index: int) -> None:
        if not self._body(self._cores[index]):
            self._stopped = True
        self._finished[index] = True

    def _second_core(self) -> None:
        try:
            self._run_core(1)
        except BaseException as escaped:
            self._escaped = escaped
            self._stopped = True
        finally:
            self._turns[0].release()

    def _report_deadlock(self, core: Core) -> None:
        report(
            "deadlock",
            "a core waits for something that the other will never do",
            "both cores must reach the same barriers and sendrecv pipes: "
            "move the call out of any branch on nl.program_id",
            evidence=[
                f"core {index} " + (f"waits {wait.what} at {wait.site}" if wait else "has finished")
                for index, wait in enumerate(self._waits)
            ],
            site=core.site,
            waivable=False,
        )
        raise Stop
