"""A runtime worker on a leased core: finding the core, starting on it and leaving it."""

import os
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_nki.backends.neuron import environment, leases
from pytest_nki.backends.neuron.cores import Slot, slots_for
from pytest_nki.backends.neuron.fault_report import timeless
from pytest_nki.backends.neuron.hardware import Hardware, find_hardware, host_hardware
from pytest_nki.backends.neuron.leases import Lease
from pytest_nki.backends.neuron.progress import Progress
from pytest_nki.backends.neuron.sdk import Sdk, again
from pytest_nki.backends.workers.compiler_main import RUNTIME_MODULES
from pytest_nki.backends.workers.probe_main import SdkFacts
from pytest_nki.backends.workers.process import Worker, WorkerError, last_lines
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.launch import Launch
from pytest_nki.core.plain_data import from_plain
from pytest_nki.diagnostics.log_reader import diagnose_failure

_START_TIMEOUT_S = 300
_NO_DIRECT_CALLS = "call kernels through nki_run, or run those tests in a pytest of their own"
_CORES_BUSY = re.compile(r"Neuron ?Core\(s\) not available|NRT_EXEC_NC_BUSY")


@dataclass(frozen=True)
class Needs:
    """What a launch asks of a worker, all of it fixed when the runtime starts."""

    python: str
    lnc: int
    variables: Mapping[str, str]
    whole_device: bool = False
    rank: tuple[int, int] | None = None  # its own number, and how many there are


@dataclass
class Session:
    worker: Worker
    lease: Lease
    needs: Needs
    versions: dict[str, str]

    def close(self, patience: float = 5.0) -> None:
        try:
            self.worker.close(patience)
        finally:
            self.lease.release()


class StartError(Exception):
    """The runtime did not come up. The lease is still the caller's."""

    def __init__(self, error: WorkerError, output: str) -> None:
        super().__init__(str(error))
        self.output = output


def usable_hardware(device_name: str) -> Hardware:
    hardware = host_hardware()
    if hardware.problem:
        raise setup_error("backend-unavailable", hardware.problem, hardware.fix)
    if hardware.family is None:
        raise setup_error(
            "backend-unavailable",
            "this host has no Neuron device: neuron-ls lists none, and there is no /dev/neuron0",
            "run on an Inf2 or Trn instance with aws-neuronx-dkms loaded (give a container "
            "--device=/dev/neuron0), or use --nki-compile-only or --nki-backend=emulator",
        )
    if hardware.family != device_name:
        raise setup_error(
            "backend-unavailable",
            f"this host's devices are {hardware.family}, not {device_name}",
            f"pass --nki-device={hardware.family}, or --nki-backend=auto to emulate the others",
        )
    return hardware


class Sessions:
    """Opens sessions, and remembers the cores and the set-ups on which that is hopeless."""

    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk
        self._dead: list[Lease] = []
        self._busy: list[str] = []  # held by programs that take no leases; longest known first
        self._hopeless: list[tuple[Needs, NkiSetupError]] = []

    def close(self) -> None:
        while self._dead:
            self._dead.pop().release()

    def bury(self, lease: Lease, test_id: str) -> None:
        """Hold a dead core until the run ends, so that no other worker tries it."""
        lease.sign(test_id, dead=True)
        self._dead.append(lease)

    def lease(self, launch: Launch, slots: list[Slot]) -> Lease:
        progress = Progress(launch.progress, f"{launch.name} is waiting for a NeuronCore")
        return leases.acquire(slots, launch.test_id, progress)

    def slots(self, launch: Launch, lnc: int, *, whole_device: bool = False) -> list[Slot]:
        hardware = usable_hardware(launch.device.name)
        variables = {**os.environ, **launch.options.env}
        return slots_for(hardware, lnc, variables, whole_device=whole_device)

    def open(self, launch: Launch, needs: Needs) -> Session:
        for known, error in self._hopeless:
            if known == needs:
                raise again(error)
        slots = self.slots(launch, needs.lnc, whole_device=needs.whole_device)
        # Of the cores found busy, one gets another try, since each try starts a runtime.
        by_name = {slot.name: slot for slot in slots}
        retries = [by_name[name] for name in self._busy if name in by_name][:1]
        while untried := [slot for slot in slots if slot.name not in self._busy] or retries:
            if untried is retries:
                retries = []
            lease = self.lease(launch, untried)
            try:
                session = self.start(lease, needs)
            except StartError as error:
                lease.release()
                self.after_failed_start(error, lease.slot, needs)
                if any(os.getpid() == pid for pid, _ in _holders()):
                    break
            except BaseException:
                lease.release()
                raise
            else:
                self._busy = [name for name in self._busy if name != lease.slot.name]
                return session
        raise _all_cores_busy()

    def not_busy(self, rows: list[Slot]) -> list[Slot]:
        """The rows with no core that was found busy, or else all that are left to try."""
        if not rows:
            raise _all_cores_busy()
        free = [row for row in rows if not any(each.name in self._busy for each in row.members)]
        return free or rows

    def start(self, lease: Lease, needs: Needs) -> Session:
        core = {"NEURON_RT_VISIBLE_CORES": str(lease.slot.runtime_id)}
        worker = Worker(
            needs.python,
            "pytest_nki.backends.neuron.runtime_main",
            lambda scratch: environment.process_environment(
                needs.python,
                {environment.DUMP_DIRECTORY: str(scratch / environment.DUMP_FOLDER_NAME)}
                | dict(needs.variables)
                | core,
            ),
            lease.descriptors,
        )
        places = {"scratch": str(worker.scratch), "locks": str(leases.lock_folder())}
        job = {"operation": "start", "cores": lease.slot.cores, "rank": needs.rank}
        request = Message(job | places | {"sent_at": time.time()})
        try:
            try:
                facts = from_plain(SdkFacts, worker.ask(request, _START_TIMEOUT_S).data)
            except WorkerError as error:
                worker.stop(keep_lease=True)
                raise StartError(error, worker.new_output()) from None
            self._sdk.learn("runtime", needs.python, facts)
            self._sdk.require_runtime(needs.python)
        except BaseException:
            worker.close(patience=0)
            raise
        versions = {"nrtpy": facts.versions["nrtpy"]} if "nrtpy" in facts.versions else {}
        return Session(worker, lease, needs, versions)

    def after_failed_start(self, error: StartError, slot: Slot, needs: Needs) -> None:
        if _CORES_BUSY.search(f"{error}\n{error.output}"):
            self._busy = [*(name for name in self._busy if name != slot.name), slot.name]
            return
        self._sdk.require_runtime(needs.python)  # it has the better words for a bad interpreter
        cause = diagnose_failure(str(error), error.output)
        problem = Diagnostic.of(
            "backend-unavailable",
            f"the Neuron runtime cannot start: {cause.message if cause else error}",
            evidence=timeless(last_lines(error.output, 3)),
        )
        problem.help = [*(cause.help if cause else ()), "`pytest-nki doctor` checks this host"]
        self._hopeless.append((needs, NkiSetupError(problem)))
        raise again(self._hopeless[-1][1])


def _holders() -> list[tuple[int, str]]:
    chips = find_hardware().chips
    return sorted({(holder.pid, holder.command) for chip in chips for holder in chip.holders})


def _all_cores_busy() -> NkiSetupError:
    holders = _holders()
    if any(pid == os.getpid() for pid, _ in holders):
        return setup_error(
            "backend-unavailable",
            "this pytest process itself holds the NeuronCores: a kernel was called directly, or "
            "a framework started the runtime, and that keeps the cores until the process ends",
            _NO_DIRECT_CALLS,
        )
    # In a container, neuron-ls shows the host's pids, or none.
    loaded = next((name for name in RUNTIME_MODULES if name in sys.modules), None)
    suspect = f"; it may be this pytest process, which has loaded {loaded}" if loaded else ""
    named = "; ".join(f"pid {pid} ({command[:80]})" for pid, command in holders[:4])
    return setup_error(
        "backend-unavailable",
        f"every visible NeuronCore is in use by {named or 'a process that neuron-ls cannot see'}"
        + suspect,
        "stop it, or give it and pytest different cores with NEURON_RT_VISIBLE_CORES"
        + (f"; if it is pytest, {_NO_DIRECT_CALLS}" if loaded else ""),
    )
