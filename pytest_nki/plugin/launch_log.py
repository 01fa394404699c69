"""Launches under pytest: each is recorded, shown to the hooks, and can be kept."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_nki.artifacts.recorder import Recorder
from pytest_nki.backends.arguments import input_records, output_records
from pytest_nki.backends.caller import Caller, Watcher
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.records import LaunchRecord
from pytest_nki.plugin.run_state import RunState


class LaunchLog:
    """The launches of one test, or with no item, those that a run makes outside its tests."""

    def __init__(
        self, run: RunState, item: pytest.Item | None, records: list[LaunchRecord]
    ) -> None:
        self._run = run
        self._item = item
        self._records = records
        self._test_id = item.nodeid if item else ""
        self.recorder = recorder = Recorder(
            run.artifacts, test_id=self._test_id, name=item.name if item else "collection"
        )
        self.last_folder: Callable[[], Path] = lambda: recorder.folder
        self.under_way: list[str] = []  # kernels' names; other threads may be launching

    @cached_property
    def _hooks(self) -> Any:
        return self._item.ihook if self._item else self._run.config.hook

    def perform(self, launch: Launch, run: Callable[[Launch], LaunchResult]) -> LaunchResult:
        __tracebackhide__ = True
        slot = self.recorder.next_launch()
        self.last_folder = slot.folder
        launch = replace(
            launch, folder=slot.folder, test_id=self._test_id, progress=self._run.progress
        )
        if launch.settings.alteration is None:  # a mutant's launch is never kept
            slot.before(launch)
        # A launch that is cut short, say by pytest-timeout, can still be kept. On
        # `neuron` it may never have left the compiler, so there it does not count as executed.
        on_cpu = launch.device.backend != "neuron" and not launch.settings.compile_only
        result = LaunchResult(executed=on_cpu and launch.mode != "compile")
        self.under_way.append(launch.name)
        try:
            result = run(launch)
            for diagnostic in result.diagnostics:
                self.add_advice(diagnostic, launch)
        finally:
            slot.after(result, backend=launch.device.backend)
            self._records.append(_record_of(launch, result))
            self.under_way.remove(launch.name)
        if self._run.config.hook.pytest_nki_launch_finished.get_hookimpls():
            self._hooks.pytest_nki_launch_finished(launch=launch, result=result)
        return result

    def add_advice(self, diagnostic: Diagnostic, launch: Launch | None) -> None:
        for advice in self._hooks.pytest_nki_diagnose(diagnostic=diagnostic, launch=launch):
            diagnostic.help += [advice] if isinstance(advice, str) else map(str, advice)


class OutsideTests(Watcher):
    """Watches launches at import time, where a probe that hides an error fails no test."""

    def __init__(self, run: RunState) -> None:
        self._notices = run.notices_outside_tests
        self._log = LaunchLog(run, None, run.launches_outside_tests)
        self.caller = Caller(run.runner, run.runner.device(), self._log.last_folder, self)
        run.cleanup.callback(self._log.recorder.discard)

    def perform(self, launch: Launch, run: Callable[[Launch], LaunchResult]) -> LaunchResult:
        __tracebackhide__ = True
        return self._log.perform(launch, run)

    def note_error(self, error: NkiError, result: LaunchResult) -> None:
        cause = error.diagnostics[0]
        place = f" ({cause.location})" if cause.location else ""
        notice = f"a launch outside any test failed: {cause.headline}{place}"
        if notice not in self._notices:
            self._notices.append(notice)


def _record_of(launch: Launch, result: LaunchResult) -> LaunchRecord:
    cause = result.errors[0] if result.errors else None
    return LaunchRecord(
        kernel=launch.name,
        device=launch.device.name,
        backend=launch.device.backend,
        lnc=launch.options.lnc,
        executed=bool(result.executed),
        stopped=cause is not None and (cause.phase == "setup" or cause.blames_host),
        failed=cause is not None,
        neff_cached=result.neff_cached,
        core=result.core,
        latency_ms=result.timing.mean_ms if result.timing else None,
        versions=result.versions,
        inputs=input_records(launch),
        outputs=output_records(result),
        cost=result.cost if launch.settings.cost else None,
    )
