"""Runs one program on several ranks: a worker for each, on cores that are leased together."""

import contextlib
import shutil
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_nki.backends.neuron import device_prints, environment, profiles
from pytest_nki.backends.neuron.cores import Slot, rows_of
from pytest_nki.backends.neuron.fault_report import Fault, append_log, report_fault
from pytest_nki.backends.neuron.leases import Lease
from pytest_nki.backends.neuron.program import Binding, Loaded, Program, arrays_of
from pytest_nki.backends.neuron.progress import Progress
from pytest_nki.backends.neuron.runtime import (
    LOAD_TIMEOUT_S,
    WRITING_TIMEOUT_S,
    Runtime,
    time_limit,
)
from pytest_nki.backends.neuron.session import Needs, Session, Sessions, StartError
from pytest_nki.backends.workers.process import WorkerError, WorkerHungError
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError, error_for
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.plain_data import from_plain
from pytest_nki.core.ranks import check_writes_apart, launch_of_rank, rank_count
from pytest_nki.core.text import ranks_in_words

# After one rank fails, the others get this long to fail for reasons of their own.
STRAGGLERS_S = 2.0

# How a rank ends when it has waited in vain for another.
_FROM_WAITING = ("NRT_TIMEOUT", "NRT_EXEC_HW_ERR_COLLECTIVES", "NRT_NETWORK_PROXY_FAILURE")


class _CalledOffError(WorkerHungError):
    """Another rank has failed."""


@dataclass
class _Rank:
    number: int
    launch: Launch
    needs: Needs
    lease: Lease = field(init=False)
    session: Session | None = None
    binding: Binding | None = None
    reply: Message | None = None
    fault: Fault | None = None
    failed_at: float = 0.0


def rows_for(sessions: Sessions, launch: Launch) -> list[Slot]:
    """Each way to place the launch's ranks. Raises NkiError if the host has too few cores."""
    lnc = launch.options.lnc
    return rows_of(sessions.slots(launch, lnc), rank_count(launch), lnc)


class RankedRun:
    """The workers are not kept warm: their runtimes are tied to this launch's meeting point."""

    def __init__(self, runtime: Runtime, launch: Launch, program: Program) -> None:
        self._runtime, self._sessions = runtime, runtime.sessions
        self._launch, self._program = launch, program
        self._ranks: list[_Rank] = []
        self._give_up_at = float("inf")
        self._printed: Path | None = None
        self._making_folder = threading.Lock()

    def run(self, result: LaunchResult) -> None:
        """Fills in ``result``, or raises NkiError."""
        self._runtime.end_session()  # two runs that each held a core could wait for each other
        rows = rows_for(self._sessions, self._launch)
        try:
            while True:
                row = self._sessions.lease(self._launch, self._sessions.not_busy(rows))
                if self._start(row):
                    break
                rows.remove(row.slot)
            result.core = row.slot.name
            self._on_each(self._execute)
            result.executed = any(rank.binding for rank in self._ranks)
            if any(rank.fault for rank in self._ranks):
                raise self._failure()
            self._collect(result)
        finally:
            self._close()
        if self._launch.settings.profile:
            result.notices += [profiles.how_to_view(rank.launch) for rank in self._ranks]
        if self._printed:
            result.notices.append(device_prints.show(self._launch, self._printed))

    def _start(self, row: Lease) -> bool:
        """False if a program that takes no leases holds one of the cores."""
        with contextlib.ExitStack() as unless_split:
            unless_split.callback(row.release)
            root = f"127.0.0.1:{_free_port()}"
            ranks = [self._rank(number, root) for number in range(rank_count(self._launch))]
            # The row's locks pass to the ranks, so `row.release` above then does nothing.
            for rank, lease in zip(ranks, row.split(), strict=True):
                rank.lease = lease
        self._ranks = ranks
        failed: list[tuple[_Rank, StartError]] = []

        def start(rank: _Rank) -> None:
            try:
                rank.session = self._sessions.start(rank.lease, rank.needs)
            except StartError as error:
                failed.append((rank, error))

        self._on_each(start)
        if failed:
            self._close()
        for rank, error in sorted(failed, key=lambda each: each[0].number):
            self._sessions.after_failed_start(error, rank.lease.slot, rank.needs)
        return not failed

    def _rank(self, number: int, root: str) -> _Rank:
        def folder() -> Path:
            with self._making_folder:
                own = self._launch.folder() / f"rank-{number}"
            own.mkdir(exist_ok=True)
            return own

        launch = replace(launch_of_rank(self._launch, number), folder=folder)
        lnc = self._program.interface.lnc
        variables = environment.runtime_variables(launch, lnc) | {"NEURON_RT_ROOT_COMM_ID": root}
        if launch.settings.profile:
            variables = profiles.for_runtime(launch, variables)
            shutil.copyfile(self._program.neff, folder() / "kernel.neff")
        if self._program.prints and device_prints.VARIABLE not in variables:
            self._printed = self._printed or device_prints.fresh_folder(self._launch)
            variables[device_prints.VARIABLE] = str(self._printed / f"rank-{number}")
        place = (number, rank_count(self._launch))
        return _Rank(
            number, launch, Needs(launch.settings.runtime_python, lnc, variables, rank=place)
        )

    def _on_each(self, step: Callable[[_Rank], None]) -> None:
        """Run a step on all ranks at once, since loading and executing wait for every rank."""

        def guarded(rank: _Rank) -> None:
            try:
                step(rank)
            except BaseException:
                self._give_up_at = 0
                raise

        progress = Progress(self._launch.progress, f"running {self._launch.name} on its ranks")
        began = time.monotonic()
        with ThreadPoolExecutor(len(self._ranks), "rank") as pool:
            futures = [pool.submit(guarded, rank) for rank in self._ranks]
            try:
                while wait(futures, timeout=1).not_done:
                    progress(time.monotonic() - began)
            except BaseException:  # Ctrl-C
                self._give_up_at = 0
                raise
        for future in futures:
            future.result()

    def _execute(self, rank: _Rank) -> None:
        assert rank.session is not None
        worker, step = rank.session.worker, "describe"

        def check_called_off(seconds: float) -> None:
            if time.monotonic() > self._give_up_at:
                raise _CalledOffError

        try:
            loading = Message({"operation": step, "neff": str(self._program.neff)})
            loaded = from_plain(Loaded, worker.ask(loading, LOAD_TIMEOUT_S, check_called_off).data)
            program = replace(self._program, loaded=loaded)
            rank.binding = binding = Binding(rank.launch, program, arrays_of(rank.launch))
            variables, step = rank.needs.variables, "execute"
            count = profiles.executions(variables) if rank.launch.settings.profile else 1
            limit = time_limit(rank.needs, binding.byte_count, count)
            rank.reply = worker.ask(binding.request(step, count), limit, check_called_off)
        except _CalledOffError:
            worker.stop(patience=0)
        except WorkerError as error:
            rank.failed_at = time.monotonic()
            self._give_up_at = min(self._give_up_at, rank.failed_at + STRAGGLERS_S)
            rank.fault = report_fault(error, worker, rank.launch, rank.needs.variables, step)
            return
        if output := worker.new_output():
            append_log(rank.launch.folder(), output)
        dump = worker.scratch / environment.DUMP_FOLDER_NAME
        if rank.reply is None and dump.is_dir():
            shutil.move(dump, rank.launch.folder() / dump.name)

    def _failure(self) -> NkiError:
        """One error, led by the earliest fault. Ranks that were left waiting are only named."""
        faults = [(rank, rank.fault) for rank in self._ranks if rank.fault]
        faults.sort(key=lambda each: (each[1].diagnostic.code in _FROM_WAITING, each[0].failed_at))
        first, cause = faults[0]
        shown: dict[tuple[str | None, str], Diagnostic] = {}
        waited = [rank.number for rank in self._ranks if not (rank.fault or rank.reply)]
        for rank, fault in faults:
            found = fault.diagnostic
            if found.code in _FROM_WAITING and found.code != cause.diagnostic.code:
                waited.append(rank.number)
            else:
                same = shown.setdefault((found.code, found.message), found)
                same.ranks = sorted([*same.ranks, rank.number])
        if waited:
            cause.diagnostic.notes.append(f"left waiting, and stopped: {ranks_in_words(waited)}")
        if cause.suspects_the_core and first.lease.renew() and first.session:
            lease, first.lease = first.lease, Lease(first.lease.slot, [])
            first.session.lease = first.lease
            cause.diagnostic.notes.append(self._runtime.probe(lease, first.launch, first.needs.lnc))
        return error_for(list(shown.values()))

    def _collect(self, result: LaunchResult) -> None:
        answers = [
            (rank.binding, rank.reply) for rank in self._ranks if rank.binding and rank.reply
        ]
        check_writes_apart(
            self._launch, [binding.written(reply).values() for binding, reply in answers]
        )
        result.outputs = [binding.returned(reply) for binding, reply in answers]
        result.output_specs = answers[0][0].output_specs
        for rank in self._ranks:
            result.versions |= rank.session.versions if rank.session else {}

    def _close(self) -> None:
        writes_files = bool(self._launch.settings.profile or self._printed)

        def close(rank: _Rank) -> None:
            try:
                if rank.session:
                    rank.session.close(WRITING_TIMEOUT_S if writes_files else 5.0)
            finally:
                rank.session = None
                rank.lease.release()

        if self._ranks:
            self._on_each(close)


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
