"""Run one launch on the emulator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_nki.core.errors import NkiError
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.ranks import check_writes_apart, launch_of_rank, rank_count
from pytest_nki.core.releases import declared_version
from pytest_nki.emulator.analysis.counts import counts_of
from pytest_nki.emulator.analysis.liveness import check_pressure
from pytest_nki.emulator.analysis.ranks import merged
from pytest_nki.emulator.api.arguments import Arguments, Input, restore
from pytest_nki.emulator.api.launch_rules import check_launch
from pytest_nki.emulator.api.results import as_arrays, returned_tensors
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.machine.allocator import forget_tiles
from pytest_nki.emulator.machine.exceptions import diagnose, trim_traceback
from pytest_nki.emulator.machine.executor import plans_for
from pytest_nki.emulator.machine.meetings import Meetings
from pytest_nki.emulator.machine.schedule import BeforeExit, Schedule
from pytest_nki.emulator.machine.watchdog import TimeUp, Watchdog
from pytest_nki.emulator.rules.collectives import check_untouched
from pytest_nki.emulator.sanitizers import overlap, races
from pytest_nki.emulator.sanitizers.definedness import Origins
from pytest_nki.emulator.sanitizers.lockstep import check_same_loops
from pytest_nki.emulator.sanitizers.outputs import check_output
from pytest_nki.emulator.sanitizers.scratch import check_scratch
from pytest_nki.emulator.state.findings import Stop, ranked_findings, waived_findings
from pytest_nki.emulator.state.history import freeze_history, history_of
from pytest_nki.emulator.state.run import Core, Run, running_core

# Quitting pdb, on its own or under pytest, is not the kernel's failure.
_QUITTING = ("BdbQuit", "Exit")


def execute(launch: Launch) -> LaunchResult:
    __tracebackhide__ = True
    return _Execution(launch).result()


def call_kernel(core: Core, function: Callable[..., Any], arguments: Arguments) -> Any:
    """Run one core's share of the launch. Reports show the stack from here inwards."""
    __tracebackhide__ = True
    if core.legacy:
        # Loaded on demand, since most runs have no legacy kernel.
        from pytest_nki.emulator.api.legacy.grid import run_programs

        return run_programs(core, function, arguments)
    args, kwargs = arguments.for_core()
    return function(*args, **kwargs)


def _tensor_type(kernel: Kernel) -> type[NkiTensor]:
    if not kernel.legacy:
        return NkiTensor
    from pytest_nki.emulator.api.legacy.tile import Tile

    return Tile


class _Execution:
    """A launch: its ranks, of which a plain launch has one, and the clock that they share."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._watchdog = watchdog = Watchdog(launch.options.timeout)
        count = rank_count(launch)
        runs = [Run(launch_of_rank(launch, rank), rank, count) for rank in range(count)]
        for run in runs[1:]:
            run.share(Meetings, runs[0].part(Meetings))
            run.share(Origins, runs[0].part(Origins))
            run.share(Schedule, runs[0].part(Schedule))
        self._ranks = [_Rank(run, watchdog) for run in runs or [Run(launch)]]
        if launch.trace:
            from pytest_nki.emulator.analysis.tracing.recorder import Recorder

            Recorder.attach([rank.run for rank in self._ranks], launch.trace)

    def result(self) -> LaunchResult:
        __tracebackhide__ = True
        ranks = self._ranks
        try:
            self._run_kernels()
            # After another error, what the outputs lack is most likely its consequence.
            is_sound = not any(rank.failed for rank in ranks)
            for rank in ranks:
                rank.check(with_outputs=is_sound)
            if self._launch.mode != "compile":
                self._deliver()
            results = [rank.result() for rank in ranks]
            return merged(results) if rank_count(self._launch) else results[0]
        finally:
            restore(each for rank in ranks for each in rank.arguments.inputs.values())
            for rank in ranks:
                rank.close()

    def _run_kernels(self) -> None:
        __tracebackhide__ = True
        rank_of = {core: rank for rank in self._ranks for core in rank.run.cores}
        cores = list(rank_of)
        # Each repeat of a launch starts on the next core, to show what depends on their order.
        start = self._launch.repetition % len(cores)
        first, *others = cores = cores[start:] + cores[:start]
        try:
            if others:
                schedule = first.run.part(Schedule)
                schedule.run(cores, lambda core: rank_of[core].run_core(core), self._watchdog)
            else:
                rank_of[first].run_core(first)
        finally:
            self._watchdog.close()

    def _deliver(self) -> None:
        """All the ranks get their outputs and their written arguments, or none does."""
        ranks = self._ranks
        if any(rank.failed for rank in ranks):
            return
        if len(ranks) > 1:
            written = [[each.array for each in rank.written] for rank in ranks]
            if not ranks[0].attempt(lambda core: check_writes_apart(self._launch, written)):
                return
        if all(rank.attempt(rank.check_writable) for rank in ranks):
            for rank in ranks:
                rank.attempt(rank.deliver)


class _Rank:
    def __init__(self, run: Run, watchdog: Watchdog) -> None:
        launch = run.launch
        assert launch.kernel is not None
        self.run = run
        self._function = launch.kernel.function
        tensor_type, plans = _tensor_type(launch.kernel), plans_for(launch)
        run.cores += [Core(run, index, plans, tensor_type) for index in range(run.lnc)]
        self.arguments = Arguments(run.cores[0], self._function)
        self._watchdog = watchdog
        self._result = LaunchResult(
            versions={"emulated nki": declared_version(launch.settings.nki_version)}
        )
        self._returned: dict[int, Any] = {}

    @property
    def failed(self) -> bool:
        return any(each.severity == "error" for each in self.run.findings.values())

    @property
    def written(self) -> list[Input]:
        return [each for each in self.arguments.inputs.values() if each.written]

    def run_core(self, core: Core) -> bool:
        __tracebackhide__ = True
        return self._guarded(core, self._run_kernel)

    def attempt(self, step: Callable[[Core], None]) -> bool:
        """Run a step that follows the kernel. False if it failed."""
        __tracebackhide__ = True
        return self._guarded(self.run.cores[0], step)

    def check(self, *, with_outputs: bool) -> None:
        if len(self._returned) == self.run.lnc:
            self.attempt(lambda core: self._check(core, with_outputs))

    def check_writable(self, core: Core) -> None:
        self.arguments.check_writable()

    def deliver(self, core: Core) -> None:
        outputs = as_arrays(self._returned[0])
        self.arguments.commit()
        self._result.outputs = outputs
        if recorder := self.run.recorder:
            self._result.recording = recorder.finish(self.run, self._returned[0], self.arguments)
        if self.run.launch.mode == "benchmark":
            self._result.counts = counts_of(self.run)

    def result(self) -> LaunchResult:
        run, result = self.run, self._result
        result.diagnostics = ranked_findings(run)
        result.waived = waived_findings(run)
        result.history = history_of(run)
        result.fault_operands = run.fault_operands
        result.may_have_written_arguments = bool(self.written)
        is_wanted = run.launch.mode == "benchmark" or run.launch.settings.cost
        # Of several ranks, the first stands for all.
        if is_wanted and not run.rank and len(self._returned) == run.lnc and not result.errors:
            from pytest_nki.emulator.analysis.timeline import cost_of

            result.cost, result.chrome_trace = cost_of(run)
        return result

    def close(self) -> None:
        """Break the cycles, so that the tensors go now and not at some later collection."""
        run = self.run
        if run.lnc > 1:
            races.abandon(run)
        for core in run.cores:
            if run.addresses:
                overlap.abandon(core)
            core.observers = ()
            core.drop_parts()
        forget_tiles(run)
        run.drop_parts()
        run.cores.clear()

    def _run_kernel(self, core: Core) -> None:
        __tracebackhide__ = True
        try:
            self._watchdog.watch_this_thread()
            if core.index == 0:
                check_launch(core.run.launch)
            returned = call_kernel(core, self._function, self.arguments)
            core.engine = ""
            for finish in core.part(BeforeExit):
                finish()
        finally:
            self._watchdog.look_away()
        if self._watchdog.expired:
            raise TimeUp
        self._returned[core.index] = returned

    def _guarded(self, core: Core, step: Callable[[Core], None]) -> bool:
        """Run a step as ``core``. False if it ended its rank."""
        __tracebackhide__ = True
        token = running_core.set(core)
        try:
            with np.errstate(all="ignore"):
                step(core)
            return True
        except Stop as stop:
            if trim_traceback(stop) and self._result.exception is None:
                self._result.exception = stop
        except (Exception, TimeUp) as error:
            self._watchdog.look_away()
            if type(error).__name__ in _QUITTING:
                raise
            for diagnostic in diagnose(error, core.run.launch.options.timeout):
                core.run.findings[id(diagnostic)] = diagnostic
            freeze_history(core)
            if error.__traceback__ or not isinstance(error, NkiError):
                self._result.exception = error
        finally:
            running_core.reset(token)
        return False

    def _check(self, core: Core, with_outputs: bool) -> None:
        run, result = self.run, self._result
        returned = self._returned[0]
        tensors = returned_tensors(core, returned)
        check_scratch(core, tensors)
        check_same_loops(run)
        result.input_specs, result.output_specs = self.arguments.specs(tensors)
        if isinstance(returned, tuple | list):
            result.returned_slots = [isinstance(item, NkiTensor) for item in returned]
        check_untouched(run, tensors)
        for each in run.cores:
            check_pressure(each)
        if run.launch.mode == "compile":
            return
        if with_outputs and not self.failed:
            for index, tensor in enumerate(tensors):
                check_output(core, f"output {index}", tensor)
            for argument in self.written:
                if all(argument.tensor.storage is not each.storage for each in tensors):
                    check_output(core, "", argument.tensor)
        if run.lnc > 1:
            races.synchronize(run)
