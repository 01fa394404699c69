"""Run one launch on the emulator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_nki.core.errors import NkiError
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.emulator import NKI_VERSION
from pytest_nki.emulator.analysis.counts import counts_of
from pytest_nki.emulator.analysis.liveness import check_pressure
from pytest_nki.emulator.api.arguments import Arguments
from pytest_nki.emulator.api.results import as_arrays, returned_tensors
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.machine.exceptions import diagnose, trim_traceback
from pytest_nki.emulator.machine.executor import plans_for
from pytest_nki.emulator.machine.schedule import Schedule
from pytest_nki.emulator.machine.watchdog import TimeUp, Watchdog
from pytest_nki.emulator.sanitizers import overlap, races
from pytest_nki.emulator.sanitizers.outputs import check_output
from pytest_nki.emulator.state.findings import Stop, ranked_findings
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
    def __init__(self, launch: Launch) -> None:
        assert launch.kernel is not None
        self._function = launch.kernel.function
        self._run = run = Run(launch)
        tensor_type, plans = _tensor_type(launch.kernel), plans_for(launch)
        run.cores += [Core(run, index, plans, tensor_type) for index in range(run.lnc)]
        self._arguments = Arguments(run.cores[0], self._function)
        self._watchdog = Watchdog(launch.options.timeout)
        self._result = LaunchResult(versions={"emulated nki": NKI_VERSION})
        self._returned: dict[int, Any] = {}

    def result(self) -> LaunchResult:
        __tracebackhide__ = True
        run, result = self._run, self._result
        try:
            try:
                if run.lnc == 1:
                    self._run_core(run.cores[0])
                else:
                    run.part(Schedule).run(run.cores, self._run_core, self._watchdog)
            finally:
                self._watchdog.close()
            if len(self._returned) == run.lnc:
                self._guarded(run.cores[0], self._finish)
            result.diagnostics = ranked_findings(run)
            result.history = history_of(run)
            result.fault_operands = run.fault_operands
            return result
        finally:
            self._arguments.release()
            # Break the cycles, so that the tensors go now and not at some later collection.
            if run.lnc > 1:
                races.abandon(run)
            for core in run.cores:
                if run.addresses:
                    overlap.abandon(core)
                core.observers = ()
                core.drop_parts()
            run.drop_parts()
            run.cores.clear()

    def _run_core(self, core: Core) -> bool:
        __tracebackhide__ = True
        return self._guarded(core, self._run_kernel)

    def _run_kernel(self, core: Core) -> None:
        __tracebackhide__ = True
        try:
            self._watchdog.watch_this_thread()
            returned = call_kernel(core, self._function, self._arguments)
            core.engine = ""
            if core.run.lnc > 1:
                for finish in core.run.part(Schedule).before_exit[core.index]:
                    finish()
        finally:
            self._watchdog.look_away()
        if self._watchdog.expired:
            raise TimeUp
        self._returned[core.index] = returned

    def _guarded(self, core: Core, step: Callable[[Core], None]) -> bool:
        """Run a step as ``core``. False if it ended the launch."""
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

    def _finish(self, core: Core) -> None:
        run, result, mode = self._run, self._result, self._run.launch.mode
        returned = self._returned[0]
        tensors = returned_tensors(core, returned)
        result.input_specs, result.output_specs = self._arguments.specs(tensors)
        if isinstance(returned, tuple | list):
            result.returned_slots = [isinstance(item, NkiTensor) for item in returned]
        for each in run.cores:
            check_pressure(each)
        if mode == "compile":
            return
        # After another error, what the outputs lack is most likely its consequence.
        if not self._failed():
            for index, tensor in enumerate(tensors):
                check_output(core, f"output {index}", tensor)
            for argument in self._arguments.inputs.values():
                storage = argument.tensor.storage
                if argument.written and all(storage is not each.storage for each in tensors):
                    check_output(core, "", argument.tensor)
        if run.lnc > 1:
            races.synchronize(run)
        if not self._failed():
            outputs = as_arrays(returned)
            self._arguments.commit()
            result.outputs = outputs
            if mode == "benchmark":
                result.counts = counts_of(run)

    def _failed(self) -> bool:
        return any(each.severity == "error" for each in self._run.findings.values())
