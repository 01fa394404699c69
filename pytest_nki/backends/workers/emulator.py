"""The emulator in a process of its own, for hosts where AWS's SDK owns the name ``nki``."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_nki.backends.emulating import emulate_here
from pytest_nki.backends.import_hook import held_to, provided_modules
from pytest_nki.backends.workers import recordings
from pytest_nki.backends.workers.received_call import received_call
from pytest_nki.backends.workers.remote_call import RemoteCaller
from pytest_nki.backends.workers.serving import serve
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.device import Device
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import dtype_name, dtype_named
from pytest_nki.core.errors import NkiError
from pytest_nki.core.estimate import CostReport
from pytest_nki.core.launch import Counts, Launch, LaunchResult, Mode, TensorSpec
from pytest_nki.core.mutants import Sighting
from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.core.settings import LaunchOptions, Settings
from pytest_nki.core.traces import Budget
from pytest_nki.core.waivers import Waived

# The emulator enforces the timeout itself, and knows the line. This is for when it cannot.
_GRACE_S = 30.0


@dataclass
class _Job:
    device: Device
    options: LaunchOptions
    settings: Settings
    mode: Mode
    test_id: str
    repetition: int
    trace: Budget | None


@dataclass
class _Findings:
    diagnostics: list[Diagnostic]
    counts: Counts | None
    versions: dict[str, str]
    notices: list[str]
    waived: list[Waived]
    history: list[str]
    input_specs: dict[str, Any]
    output_specs: dict[str, Any]
    returned_slots: list[bool] | None
    sightings: list[Sighting]
    cost: CostReport | None
    chrome_trace: str
    recording: str  # its name in the worker


class EmulatorWorker:
    def __init__(self) -> None:
        self._caller = RemoteCaller("emulator", __name__)
        self._recordings = recordings.Remote(self._caller)

    def run(self, launch: Launch) -> LaunchResult:
        job = _Job(
            launch.device,
            launch.options,
            launch.settings,
            launch.mode,
            launch.test_id,
            launch.repetition,
            launch.trace,
        )
        timeout = launch.options.timeout and launch.options.timeout + _GRACE_S
        try:
            outputs, operands, plain = self._caller.call(
                launch,
                sys.executable,
                os.environ,
                {"job": to_plain(job), "unused": self._recordings.unused()},
                timeout,
            )
        except NkiError as error:
            return LaunchResult(diagnostics=error.diagnostics)
        found = from_plain(_Findings, plain)
        return LaunchResult(
            outputs,
            found.diagnostics,
            _specs(found.input_specs),
            _specs(found.output_specs),
            found.counts,
            versions=found.versions,
            notices=found.notices,
            waived=found.waived,
            history=lambda: found.history,
            fault_operands=operands,
            returned_slots=found.returned_slots,
            sightings=found.sightings,
            cost=found.cost,
            chrome_trace=found.chrome_trace,
            recording=self._recordings.named(found.recording),
        )

    def close(self) -> None:
        self._caller.close()


def _specs(plain: Mapping[str, Any]) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(tuple(shape), dtype_named(kind)) for name, (shape, kind) in plain.items()
    }


def _plain_specs(specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    return {name: (spec.shape, dtype_name(spec.dtype)) for name, spec in specs.items()}


def _emulate(request: Message) -> Message:
    if "question" in request.data:
        return recordings.answer(request)
    recordings.drop(request.data["unused"])
    job = from_plain(_Job, request.data["job"])
    with held_to(job.settings.nki_version), received_call(request) as call:
        launch = Launch(call.kernel, call.args, call.kwargs, job.device, Path.cwd, job.options)
        launch = replace(
            launch,
            settings=job.settings,
            mode=job.mode,
            test_id=job.test_id,
            repetition=job.repetition,
            trace=job.trace,
        )
        result = emulate_here(launch)
        found = _Findings(
            result.diagnostics,
            result.counts,
            result.versions,
            result.notices,
            result.waived,
            result.history(),
            _plain_specs(result.input_specs),
            _plain_specs(result.output_specs),
            result.returned_slots,
            result.sightings,
            result.cost,
            result.chrome_trace,
            recordings.keep(result.recording),
        )
        return call.reply((result.outputs, result.fault_operands, to_plain(found)))


def main(channel: int) -> None:
    with provided_modules(even_over_sdk=True):
        serve(channel, _emulate)
