"""One compile: a fresh process and a fresh folder for each attempt, and the reason if it fails."""

import contextlib
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_nki.backends.neuron.compiler_estimate import compiler_estimate_us
from pytest_nki.backends.neuron.environment import private_places, process_environment
from pytest_nki.backends.neuron.host_faults import blame_host
from pytest_nki.backends.neuron.leases import Lease
from pytest_nki.backends.neuron.progress import Progress
from pytest_nki.backends.workers import failures
from pytest_nki.backends.workers.compiler_main import FENCE_MESSAGE
from pytest_nki.backends.workers.process import (
    Worker,
    WorkerCrashedError,
    WorkerHungError,
    WorkerRaisedError,
    last_lines,
)
from pytest_nki.backends.workers.sdk_calls import facts_of
from pytest_nki.backends.workers.serving import Raised
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import dtype_name
from pytest_nki.core.errors import NkiError, NkiSetupError, error_for
from pytest_nki.core.launch import Launch
from pytest_nki.diagnostics.neff import read_neff
from pytest_nki.transport.packed import PackedCall

DEFAULT_TIMEOUT_S = 3600.0

_COMPILER_LOG_BYTES = 4 * 1024**2
_WANTED_A_RUNTIME = re.compile(
    rf"{FENCE_MESSAGE}|nki\.runtime is not available|NRT Error|nrt_init|libnrt"
)
_COMPILER_SPOKE = re.compile(r"\bNCC_[A-Z]{4}[0-9]{3}|NCCError|[Cc]ompilation failed")


@dataclass
class Built:
    neff: Path
    report: dict[str, Any]  # what the SDK said of the outputs; empty on the documented route
    notices: list[str]
    estimate_us: float | None


@dataclass
class _Attempt:
    artifacts: Path
    output: str = ""
    raised: Raised | None = None
    report: dict[str, Any] = field(default_factory=dict)

    def mentions(self, pattern: str | re.Pattern[str]) -> bool:
        return bool(re.search(pattern, self.raised.traceback if self.raised else ""))


@dataclass
class CompileJob:
    launch: Launch
    packed: PackedCall | None  # None: the kernel that probes a core
    variables: Mapping[str, str]
    folder: Path
    lease_core: Callable[[], Lease] | None = None
    compiles_anything: Callable[[], bool] = lambda: True
    private_interface: bool = True  # False: only the documented route
    attempts: int = 0

    def run(self) -> Built:
        notices = []
        attempt = self._attempt()
        if self.private_interface and _blames_the_interface(attempt, self.launch):
            self.private_interface = False
            attempt = self._attempt()
        if not _neff_of(attempt) and "NCC_EVRF059" in _all_text(attempt):
            notices.append(f"{self.launch.name} was traced twice, after NCC_EVRF059")
            attempt = self._attempt()
        if not _neff_of(attempt) and attempt.mentions(_WANTED_A_RUNTIME) and self.lease_core:
            # This SDK leaves no NEFF unless it can run the kernel too, so lend it a core.
            try:
                lease = self.lease_core()
            except NkiSetupError as error:
                cause = error.diagnostics[0]
                cause.message = f"this SDK compiles only where it can run, and {cause.message}"
                if self.launch.mode == "compile":  # the usual advice is to compile only
                    cause.help = [f"compile on a {self.launch.device.name} host with a free core"]
                raise
            try:
                attempt = self._attempt(lease)
            finally:
                lease.release()
        if neff := _neff_of(attempt):
            return Built(neff, attempt.report, notices, compiler_estimate_us(attempt.artifacts))
        raise self._failure(attempt)

    def _attempt(self, lease: Lease | None = None) -> _Attempt:
        artifacts = self._fresh_folder()
        attempt = _Attempt(artifacts)
        python = self.launch.settings.compiler_python
        variables = dict(self.variables)
        if lease:
            variables["NEURON_RT_VISIBLE_CORES"] = str(lease.slot.runtime_id)
        worker = Worker(
            python,
            "pytest_nki.backends.workers.compiler_main",
            lambda scratch: process_environment(
                python,
                variables
                | private_places(scratch)
                | {"NKI_ARTIFACTS_DIR": str(_place_for_sdk(artifacts, scratch))},
            ),
            lease.descriptors if lease else (),
        )
        fenced = lease is None
        options = {"private_interface": self.private_interface and fenced, "fenced": fenced}
        request = self._request(options | {"scratch": str(worker.scratch)})
        timeout = self.launch.settings.compile_timeout or DEFAULT_TIMEOUT_S
        activity = f"compiling {self.launch.name} for {self.launch.device.name}"
        with contextlib.closing(worker):
            try:
                reply = worker.ask(request, timeout, Progress(self.launch.progress, activity))
                attempt.report = reply.data
            except WorkerRaisedError as error:
                attempt.raised = error.raised
            except WorkerCrashedError as error:
                output = self._collect(worker, attempt)
                crash = failures.crash("compiler's", error, output, fault="host")
                raise error_for([crash]) from None
            except WorkerHungError:
                worker.stop(patience=0)
                raise _timed_out(activity, timeout, self._collect(worker, attempt)) from None
            self._collect(worker, attempt)
        return attempt

    def _fresh_folder(self) -> Path:
        # Earlier attempts stay where they are: the compiler refers to its files by absolute path.
        while True:
            self.attempts += 1
            name = "compiler" if self.attempts == 1 else f"compiler-{self.attempts}"
            if not (self.folder / name).exists():
                return self.folder.absolute() / name

    def _request(self, options: dict[str, Any]) -> Message:
        job = options | {"lnc": self.launch.options.lnc, "legacy": False, "manifest": None}
        if self.packed is None or self.launch.kernel is None:
            return Message(job)
        arrays, tensors = self.packed.arrays, self.packed.tensors
        blanks = {name: (arrays[name].shape, dtype_name(arrays[name].dtype)) for name in tensors}
        job |= facts_of(self.launch.kernel) | {"manifest": self.packed.manifest}
        constants = {name: array for name, array in arrays.items() if name not in blanks}
        return Message(job | {"blanks": blanks}, constants)

    def _collect(self, worker: Worker, attempt: _Attempt) -> str:
        worker.stop()
        attempt.output = worker.new_output()
        written = _place_for_sdk(attempt.artifacts, worker.scratch)
        if written != attempt.artifacts and written.exists():
            shutil.move(written, attempt.artifacts)
        saved = worker.scratch / "file.neff"  # by the legacy API
        if saved.exists():
            attempt.artifacts.mkdir(exist_ok=True)
            shutil.copyfile(saved, attempt.artifacts / "kernel.neff")
        expected = attempt.raised is None or FENCE_MESSAGE in attempt.raised.traceback
        text = attempt.output + (
            attempt.raised.traceback if attempt.raised and not expected else ""
        )
        if text:
            with (self.folder / "compile.log").open("a", errors="backslashreplace") as log:
                log.write(text)
        return attempt.output

    def _failure(self, attempt: _Attempt) -> NkiError:
        if attempt.raised is None or attempt.mentions(_WANTED_A_RUNTIME):
            evidence = last_lines(f"{attempt.output}\n{attempt.raised or ''}")
            message = f"the SDK left no NEFF for {self.launch.name} in NKI_ARTIFACTS_DIR"
            advice = "use SDK 2.32 or later; `pytest-nki doctor` shows the versions"
            return NkiSetupError(
                Diagnostic.of("backend-unavailable", message, evidence=evidence, help=advice)
            )
        text = _all_text(attempt)
        found = failures.refusal(attempt.raised, text)
        blame_host(found[0], attempt.raised, text, self.compiles_anything)
        missing = re.search(r"Kernel file ['\u2018\"]([^'\u2019\"\n]+)", text)
        if found[0].code == "NCC_EVRF059" and missing:
            path = PurePosixPath(missing[1])
            found[0].notes += [
                f"{path.name} was looked for at {path}, and at {path.parent.name}/{path.name} "
                "below the folder that neuronx-cc started in",
                "a second compile, from a clean trace in a new folder, failed too",
            ]
        return error_for(found)


def _place_for_sdk(artifacts: Path, scratch: Path) -> Path:
    """The artifacts folder, or a scratch one if its path needs quotes, which the SDK omits."""
    return artifacts if shlex.quote(str(artifacts)) == str(artifacts) else scratch / "compiler"


def _neff_of(attempt: _Attempt) -> Path | None:
    """The documented route ends in an exception even when it works, so the file decides."""
    found = [attempt.artifacts / "kernel.neff"]
    found += sorted(attempt.artifacts.rglob("*.neff"), key=lambda path: (len(path.parts), path))
    neff = next((path for path in found if path.is_file() and path.stat().st_size), None)
    if neff is None or attempt.raised is None or attempt.mentions(_WANTED_A_RUNTIME):
        return neff
    if attempt.raised.own_frames or _COMPILER_SPOKE.search(str(attempt.raised)):
        return None
    try:
        read_neff(neff)
    except NkiError:
        return None
    return neff


def _blames_the_interface(attempt: _Attempt, launch: Launch) -> bool:
    """Only the documented route may say that a kernel is at fault, unless that is plain."""
    if neff := _neff_of(attempt):
        with contextlib.suppress(NkiError):
            info = read_neff(neff)
            as_asked = info.lnc == launch.options.lnc and info.runs_on(launch.device.name)
            return bool(attempt.report) and not as_asked
        return False
    raised = attempt.raised
    if raised is None:
        return True
    return not (
        raised.own_frames
        or raised.diagnostics
        or _COMPILER_SPOKE.search(str(raised))
        or attempt.mentions(FENCE_MESSAGE)
    )


def _all_text(attempt: _Attempt) -> str:
    """The compiler's code is at times only in its own log."""
    texts = [attempt.output, attempt.raised.text if attempt.raised else ""]
    for path in sorted(attempt.artifacts.rglob("log-neuron-cc.txt"))[:4]:
        with contextlib.suppress(OSError), path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - _COMPILER_LOG_BYTES))
            texts.append(log.read().decode(errors="replace"))
    return "\n".join(texts)


def _timed_out(activity: str, timeout: float, output: str) -> NkiSetupError:
    return NkiSetupError(
        Diagnostic(
            "compile-timeout",
            f"{activity} was stopped after {timeout:g} s",
            "setup",  # no verdict on the kernel, so it must not meet nki_expect_compile_error
            evidence=last_lines(output, 5),
            help=["raise --nki-compile-timeout, or make the kernel's loops unroll less"],
        )
    )
