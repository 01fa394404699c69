"""Launches under pytest: each is recorded, shown to the hooks, and can be kept."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_nki.artifacts.recorder import Recorder
from pytest_nki.backends.arguments import input_records, output_records
from pytest_nki.backends.caller import Caller
from pytest_nki.core.device import Device
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.records import LaunchRecord

if TYPE_CHECKING:
    from pytest_nki.plugin.run_state import RunState


class WatchedCaller(Caller):
    def __init__(self, run: "RunState", device: Device, test_id: str, name: str) -> None:
        self.recorder = recorder = Recorder(run.artifacts, test_id=test_id, name=name)
        self.last_folder: Callable[[], Path] = lambda: recorder.folder
        super().__init__(run.runner, device, self.last_folder)
        self.run = run
        self.launches: list[LaunchRecord] = []
        self._test_id = test_id

    @property
    def hooks(self) -> Any:
        return self.run.config.hook

    def perform(self, launch: Launch) -> LaunchResult:
        __tracebackhide__ = True
        slot = self.recorder.next_launch()
        self.last_folder = slot.folder
        launch = replace(
            launch, folder=slot.folder, test_id=self._test_id, progress=self.run.progress
        )
        slot.before(launch)
        # A launch that is cut short, say by pytest-timeout, can still be kept. On
        # `neuron` it may never have left the compiler, so there it does not count as executed.
        on_cpu = launch.device.backend != "neuron" and not self.settings.compile_only
        result = LaunchResult(executed=on_cpu and launch.mode != "compile")
        try:
            result = self.runner.run(launch)
            for diagnostic in result.diagnostics:
                self.add_advice(diagnostic, launch)
        finally:
            slot.after(result, backend=launch.device.backend)
            self.launches.append(_record_of(launch, result))
        if self.run.config.hook.pytest_nki_launch_finished.get_hookimpls():
            self.hooks.pytest_nki_launch_finished(launch=launch, result=result)
        return result

    def add_advice(self, diagnostic: Diagnostic, launch: Launch | None) -> None:
        for advice in self.hooks.pytest_nki_diagnose(diagnostic=diagnostic, launch=launch):
            diagnostic.help += [advice] if isinstance(advice, str) else map(str, advice)


class CallerOutsideTests(WatchedCaller):
    """For launches at import time, where a probe that hides an error fails no test."""

    def __init__(self, run: "RunState") -> None:
        super().__init__(run, run.runner.device(), "", "collection")
        self.notices: list[str] = []

    def failure(self, result: LaunchResult) -> NkiError:
        cause = result.errors[0]
        place = f" ({cause.location})" if cause.location else ""
        notice = f"a launch outside any test failed: {cause.headline}{place}"
        if notice not in self.notices:
            self.notices.append(notice)
        return super().failure(result)


def _record_of(launch: Launch, result: LaunchResult) -> LaunchRecord:
    return LaunchRecord(
        kernel=launch.name,
        device=launch.device.name,
        backend=launch.device.backend,
        lnc=launch.options.lnc,
        executed=bool(result.executed),
        neff_cached=result.neff_cached,
        core=result.core,
        latency_ms=result.timing.mean_ms if result.timing else None,
        versions=result.versions,
        inputs=input_records(launch),
        outputs=output_records(result),
    )
