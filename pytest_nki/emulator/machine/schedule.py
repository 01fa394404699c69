"""Who runs when, of the cores of all ranks, and ``deadlock``.

One core runs at a time, until it must wait for another, so every launch takes the same course.
The first core runs in the caller's thread. A core needs a thread of its own only if it starts while
the one before it is waiting.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from pytest_nki.core.text import ranks_in_words
from pytest_nki.emulator.machine.watchdog import Watchdog
from pytest_nki.emulator.state.findings import Stop, report
from pytest_nki.emulator.state.run import Core, Run
from pytest_nki.emulator.state.sites import Site


class BeforeExit(list[Callable[[], None]]):
    """What a core has left to do when its kernel returns."""


@dataclass
class _Wait:
    ready: Callable[[], bool]
    what: str
    site: Site
    can_go_on: bool
    explain: Callable[[], None] | None


@dataclass(eq=False)
class _Turn:
    """A core's place in the schedule."""

    core: Core
    position: int
    started: bool = False
    finished: bool = False
    wait: _Wait | None = None
    signal: threading.Lock = field(default_factory=threading.Lock)  # released to wake it


class Schedule:
    def __init__(self) -> None:
        self._turns: list[_Turn] = []
        self._turn_of: dict[Core, _Turn] = {}
        self._failed: set[Run] = set()
        self._stopped = False
        self._threads: list[threading.Thread] = []
        self._all_done = threading.Event()
        self._escaped: BaseException | None = None

    def run(self, cores: Sequence[Core], body: Callable[[Core], bool], watchdog: Watchdog) -> None:
        """Run ``body`` on each core. If it returns False, that rank ends, and the others go on."""
        self._body, self._watchdog = body, watchdog
        self._turns = [_Turn(core, position) for position, core in enumerate(cores)]
        self._turn_of = {turn.core: turn for turn in self._turns}
        for turn in self._turns:
            turn.signal.acquire()
        try:
            self._serve(self._turns[0])
            if self._threads:
                self._all_done.wait()
        except BaseException:
            # Ctrl-C, say. The cores may be waiting, and one may be in the middle of its kernel.
            self._stopped = True
            watchdog.interrupt()
            for turn in self._turns:
                if turn.signal.locked():
                    turn.signal.release()
            raise
        finally:
            for thread in self._threads:
                thread.join(timeout=5)
            self._turns, self._turn_of = [], {}
            del self._body
        if self._escaped is not None:
            raise self._escaped

    def wait(
        self,
        core: Core,
        ready: Callable[[], bool],
        what: str,
        can_go_on: bool = False,
        explain: Callable[[], None] | None = None,
    ) -> bool:
        """Let others run until ``ready``. With ``can_go_on``, give up if none of them can.

        If all are stuck, ``explain`` may report something more exact than a deadlock, and raise.
        """
        if ready():
            return True
        mine = self._turn_of[core]
        mine.wait = _Wait(ready, what, core.site, can_go_on, explain)
        try:
            while not ready():
                other = self._next_to_run(mine)
                if other is None and can_go_on:
                    return False
                self._hand_over(mine, other or self._one_that_can_go_on() or self._stuck(core))
            return True
        finally:
            mine.wait = None

    def _others(self, turn: _Turn) -> Iterator[_Turn]:
        """The other core of its rank first, and then round the ranks."""
        peers = (self._turn_of[core] for core in turn.core.run.cores)
        yield from (peer for peer in peers if peer is not turn and not peer.finished)
        count = len(self._turns)
        for distance in range(1, count):
            if not (other := self._turns[(turn.position + distance) % count]).finished:
                yield other

    def _must_end(self, turn: _Turn) -> bool:
        return self._stopped or turn.core.run in self._failed

    def _next_to_run(self, after: _Turn) -> _Turn | None:
        for turn in self._others(after):
            if turn.wait is None or self._must_end(turn) or turn.wait.ready():
                return turn
        return None

    def _one_that_can_go_on(self) -> _Turn | None:
        return next((turn for turn in self._turns if turn.wait and turn.wait.can_go_on), None)

    def _hand_over(self, mine: _Turn, other: _Turn) -> None:
        self._watchdog.look_away()
        if other.started:
            other.signal.release()
        else:
            other.started = True
            name = f"core {other.position}"
            thread = threading.Thread(target=self._thread, args=(other,), name=name, daemon=True)
            self._threads.append(thread)
            thread.start()
        mine.signal.acquire()
        if self._must_end(mine):
            raise Stop
        self._watchdog.watch_this_thread()

    def _serve(self, first: _Turn) -> None:
        """Run a core to its end, and then any that follow and have not started."""
        turn: _Turn | None = first
        while turn is not None:
            turn.started = True
            try:
                if not (self._must_end(turn) or self._body(turn.core)):
                    self._failed.add(turn.core.run)
            except BaseException as escaped:
                if turn.position == 0:
                    raise
                self._escaped = self._escaped or escaped
                self._stopped = True
            self._stopped |= self._watchdog.expired
            turn.finished = True
            # If none can run, any that waits will find that out, and say so.
            turn = self._next_to_run(turn) or next(self._others(turn), None)
            if turn is not None and turn.started:
                if turn.signal.locked():
                    turn.signal.release()
                return
        self._all_done.set()

    def _thread(self, turn: _Turn) -> None:
        try:
            self._serve(turn)
        except BaseException as escaped:
            self._escaped = self._escaped or escaped
            self._all_done.set()

    def _stuck(self, core: Core) -> NoReturn:
        self._stopped = True
        if self._failed:  # they wait for a rank whose own failure is the cause
            raise Stop
        for turn in self._turns:
            if turn.wait and turn.wait.explain:
                turn.wait.explain()
        if core.run.rank is None:
            self._report_cores(core)
        else:
            self._report_ranks(core)
        raise Stop

    def _report_cores(self, core: Core) -> None:
        report(
            "deadlock",
            "a core waits for something that the other will never do",
            "both cores must reach the same barriers and sendrecv pipes: "
            "move the call out of any branch on nl.program_id",
            evidence=[
                f"core {turn.core.index} "
                + (f"waits {turn.wait.what} at {turn.wait.site}" if turn.wait else "has finished")
                for turn in sorted(self._turns, key=lambda turn: turn.core.index)
            ],
            site=core.site,
            waivable=False,
        )

    def _report_ranks(self, core: Core) -> None:
        report_across_ranks(
            core,
            "deadlock",
            "ranks wait for something that will never happen",
            "every rank of a group must reach the same collectives in the same order, "
            "and both cores of a rank the same barriers",
            [
                (turn.core, f"{turn.wait.what} at {turn.wait.site}" if turn.wait else "finished")
                for turn in self._turns
            ],
            [turn.core for turn in self._turns if turn.wait],
        )


def report_across_ranks(
    core: Core,
    code: str,
    message: str,
    help: str,
    doings: Sequence[tuple[Core, str]],
    affected: Sequence[Core],
) -> None:
    """Report what each core is doing, with one line for all the ranks that do the same."""
    ranks_doing: dict[tuple[str, str], list[int]] = {}
    for each, doing in sorted(doings, key=lambda pair: (pair[0].run.rank, pair[0].index)):
        which = f", core {each.index}" if each.run.lnc > 1 else ""
        ranks_doing.setdefault((which, doing), []).append(each.run.rank or 0)
    evidence = [
        f"{ranks_in_words(ranks)}{which}: {doing}" for (which, doing), ranks in ranks_doing.items()
    ]
    report(code, message, help, evidence=evidence, site=core.site, waivable=False)
    for finding in core.run.findings.values():
        if finding.code == code:
            finding.ranks = sorted({each.run.rank or 0 for each in affected})
