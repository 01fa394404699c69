"""Runs programs on a warm worker, and makes a fault cost exactly one launch."""

import contextlib
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from pytest_nki.backends.neuron import device_prints, environment, profiles, runtime_main
from pytest_nki.backends.neuron.fault_report import append_log, report_fault
from pytest_nki.backends.neuron.leases import Lease
from pytest_nki.backends.neuron.program import Binding, Loaded, Program
from pytest_nki.backends.neuron.progress import Progress
from pytest_nki.backends.neuron.sdk import Sdk
from pytest_nki.backends.neuron.session import Needs, Session, Sessions, StartError
from pytest_nki.backends.workers.compiler_main import PROBE_SHAPE
from pytest_nki.backends.workers.process import (
    WorkerError,
    WorkerLeftError,
    WorkerRaisedError,
)
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import NkiError, error_for, setup_error
from pytest_nki.core.launch import Launch, LaunchResult, Timing
from pytest_nki.core.plain_data import from_plain
from pytest_nki.core.settings import LaunchOptions

# The runtime enforces the timeout itself. These bound a runtime that fails to.
GRACE_S = 30.0
LOAD_TIMEOUT_S = 600.0
WRITING_TIMEOUT_S = 300.0  # for a profile, as the runtime closes
_SLOWEST_BYTES_PER_S = 20e6
_TIMED_EXECUTIONS = 1 + runtime_main.WARMUP_ITERATIONS + 2 * runtime_main.FEWEST_TIMED_ITERATIONS


class Runtime:
    def __init__(self, sdk: Sdk, probe_program: Callable[[Launch, LaunchOptions], Program]) -> None:
        self.sessions = Sessions(sdk)
        self._probe_program = probe_program
        self._session: Session | None = None

    def close(self) -> None:
        try:
            self.end_session()
        finally:
            self.sessions.close()

    def lend_core(self, launch: Launch) -> Lease:
        self.end_session()
        return self.sessions.lease(launch, self.sessions.slots(launch, launch.options.lnc))

    def run(
        self, launch: Launch, program: Program, arrays: Mapping[str, Array], result: LaunchResult
    ) -> None:
        """Fills in ``result``, or raises NkiError."""
        lnc, timed = program.interface.lnc, launch.mode == "benchmark"
        variables = environment.runtime_variables(launch, lnc)
        needs = for_timing = Needs(launch.settings.runtime_python, lnc, variables)
        if timed:
            quiet = profiles.switched_off(variables)
            needs = for_timing = replace(needs, variables=quiet, whole_device=True)
        executions = 1
        if launch.settings.profile:
            needs = Needs(needs.python, lnc, profiles.for_runtime(launch, variables))
            executions = profiles.executions(needs.variables)
        printed = None
        if program.prints and device_prints.VARIABLE not in variables:
            printed = device_prints.fresh_folder(launch)
            with_folder = {**needs.variables, device_prints.VARIABLE: str(printed)}
            needs = replace(needs, variables=with_folder)
        try:
            if program.loaded is None:
                reply = self._ask(launch, needs, _describe(program), LOAD_TIMEOUT_S, result)
                program.loaded = from_plain(Loaded, reply.data)
            binding = Binding(launch, program, arrays)
            limit = time_limit(needs, binding.byte_count, executions)
            reply = self._ask(launch, needs, binding.request("execute", executions), limit, result)
        finally:
            if launch.settings.profile or printed:
                self.end_session(WRITING_TIMEOUT_S)  # the runtime writes them as it closes
            if launch.settings.profile:
                result.notices.append(profiles.how_to_view(launch))
            if printed:
                result.notices.append(device_prints.show(launch, printed))
        if timed:
            limit = (
                time_limit(needs, binding.byte_count, _TIMED_EXECUTIONS)
                + runtime_main.TIMING_BUDGET_S
            )
            timing = self._ask(launch, for_timing, binding.request("benchmark"), limit, result)
            result.timing = from_plain(Timing, timing.data)
        result.outputs, result.output_specs = binding.returned(reply), binding.output_specs

    def _ask(
        self, launch: Launch, needs: Needs, request: Message, limit: float, result: LaunchResult
    ) -> Message:
        executes = request.data["operation"] != "describe"
        while True:
            session = self._session_for(launch, needs)
            result.core = session.lease.slot.name
            result.versions |= session.versions
            progress = Progress(launch.progress, f"running {launch.name} on {result.core}")
            try:
                reply = session.worker.ask(request, limit, progress)
            except WorkerLeftError:
                self.end_session()
                continue
            except WorkerError as error:
                result.executed = executes
                self._session = None
                raise self._contain(error, session, launch, request.data["operation"]) from None
            result.executed = executes
            if output := session.worker.new_output():
                append_log(launch.folder(), output)
            return reply

    def _session_for(self, launch: Launch, needs: Needs) -> Session:
        session = self._session
        if session and session.worker.running and _serves(session.needs, needs):
            session.lease.sign(launch.test_id)
            stray_dump = session.worker.scratch / environment.DUMP_FOLDER_NAME
            if os.path.lexists(stray_dump):
                shutil.rmtree(stray_dump, ignore_errors=True)
            return session
        self.end_session()
        self._session = self.sessions.open(launch, needs)
        return self._session

    def end_session(self, patience: float = 5.0) -> None:
        session, self._session = self._session, None
        if session:
            session.close(patience)

    def _contain(
        self, error: WorkerError, session: Session, launch: Launch, step: str
    ) -> Exception:
        lease = session.lease
        try:
            if _is_only_untimed(error, step):
                return setup_error(
                    "backend-unavailable",
                    f"nrtpy cannot measure device time: {error}",
                    "device timing needs SDK 2.32 or later, and a system trace of its own: "
                    "stop any profiler",
                )
            fault = report_fault(error, session.worker, launch, session.needs.variables, step)
            if fault.suspects_the_core and lease.renew():
                # The lease passes to the probe, and from it to the next launch or to the grave.
                session.lease = Lease(lease.slot, [])
                fault.diagnostic.notes.append(self.probe(lease, launch, session.needs.lnc))
            return error_for([fault.diagnostic])
        finally:
            session.close(patience=0)

    def probe(self, lease: Lease, launch: Launch, lnc: int) -> str:
        """Reset the core by starting a new runtime on it, and see whether it computes."""
        plain = replace(launch, options=LaunchOptions(lnc))
        variables = profiles.switched_off(environment.runtime_variables(plain, lnc))
        session = program = None
        try:
            with contextlib.suppress(NkiError, OSError):  # a host that only loads NEFFs
                program = self._probe_program(launch, plain.options)
            session = self.sessions.start(
                lease, Needs(launch.settings.runtime_python, lnc, variables)
            )
            if program and not _copies(session, plain, program):
                raise WorkerError("a kernel that copies its input gave something else")
        except WorkerLeftError:
            self._session = session
            return f"{lease.slot.name} was reset, and went to another run before it was probed"
        except (StartError, WorkerError) as error:
            if session:
                session.worker.stop(0, keep_lease=True)
                session.worker.close()
            lease.renew()
            self.sessions.bury(lease, launch.test_id)
            return f"{lease.slot.name} then failed a probe ({error}), so this run no longer uses it"
        except BaseException:
            if session:
                session.worker.close(patience=0)
            lease.release()
            raise
        self._session = session
        did = "ran a test kernel" if program else "held a test tensor"
        return f"after a reset, {lease.slot.name} {did} correctly"


def _describe(program: Program) -> Message:
    return Message({"operation": "describe", "neff": str(program.neff)})


def _copies(session: Session, launch: Launch, program: Program) -> bool:
    source = np.arange(np.prod(PROBE_SHAPE), dtype=np.float32).reshape(PROBE_SHAPE)
    program.loaded = from_plain(Loaded, session.worker.ask(_describe(program), LOAD_TIMEOUT_S).data)
    tensors = {tensor.name: source for tensor in program.loaded.inputs}
    binding = Binding(replace(launch, kernel=None, kwargs=tensors), program, tensors)
    reply = session.worker.ask(
        binding.request("execute"), time_limit(session.needs, binding.byte_count, 1)
    )
    return all(array.tobytes() == source.tobytes() for array in reply.arrays.values())


def _serves(has: Needs, wanted: Needs) -> bool:
    return wanted in (has, replace(has, whole_device=False))


def time_limit(needs: Needs, byte_count: int, executions: int) -> float:
    running = executions * environment.execution_timeout(needs.variables)
    return round(running + GRACE_S + byte_count / _SLOWEST_BYTES_PER_S)


def _is_only_untimed(error: WorkerError, step: str) -> bool:
    return (
        step == "benchmark"
        and isinstance(error, WorkerRaisedError)
        # Starting the trace fails under the catch-all status, which only nrtpy's words tell apart.
        and (error.raised.kind == "RuntimeError" or "sys trace" in error.raised.text)
    )
