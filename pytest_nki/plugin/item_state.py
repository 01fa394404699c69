"""What one test holds: its device, its markers, its caller and what its launches left behind."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import pytest

from pytest_nki.backends.caller import Caller, Watcher
from pytest_nki.backends.producer import Producer
from pytest_nki.core.device import parse_device
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError, NkiSetupError
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.launcher import Mismatch
from pytest_nki.core.records import TestRecord
from pytest_nki.core.settings import LaunchOptions
from pytest_nki.core.text import printable
from pytest_nki.core.waivers import Waived
from pytest_nki.plugin.applied_markers import AppliedMarkers, MarkerList, apply_markers
from pytest_nki.plugin.caught_errors import ErrorWatch, is_host_fault
from pytest_nki.plugin.device_matrix import device_asked_by, row_name
from pytest_nki.plugin.launch_log import LaunchLog
from pytest_nki.plugin.run_state import RunState

_MOST_FINDINGS = 20  # per test, of each kind; a search such as Hypothesis's finds thousands


class ItemState(Watcher):
    def __init__(self, run: RunState, item: pytest.Item) -> None:
        self.run = run
        self.item = item
        self.settings = run.settings
        self._device_mistake = ""
        asked = device_asked_by(item)
        try:
            device = run.runner.device(None if asked is None else parse_device(asked))
        except NkiSetupError as error:
            device = run.runner.device()
            self._device_mistake = f"nki_device: {error.diagnostics[0].message}"
        self.device = device
        name = row_name(item, device.name)
        self.record = TestRecord(item.nodeid, name, device.name, device.backend)
        self.log = LaunchLog(run, item, self.record.launches)
        self._folder = self.log.last_folder
        self.errors = ErrorWatch(item)
        self.updates: list[Callable[[], None]] = []  # what --nki-update writes if the test holds
        self.cause: Diagnostic | None = None
        self.expectation_met = False
        self._has_ended = False
        self.has_failed = False  # also under xfail, but not by the fault that a marker expects
        self._left_out_of_matrix = asked is None and len(run.device_names) > 1
        self._marker_list = MarkerList(item)
        self._markers: AppliedMarkers | None = None

    @cached_property
    def caller(self) -> Caller:
        return Caller(self.run.runner, self.device, self._folder, self)

    def end(self) -> None:
        """Break the cycle with the caller, which would keep the test's arrays alive."""
        self._has_ended = True
        self.errors.last = None
        vars(self).pop("caller", None)

    @property
    def markers(self) -> AppliedMarkers:
        """Read again whenever a fixture or the test itself has added one."""
        if self._marker_list.has_grown() or self._markers is None:
            defaults = self.caller.defaults
            if self._limit_would_stop_debugging():
                defaults = replace(defaults, timeout=None)
            marks = self._marker_list.marks
            applied = apply_markers(marks, self.item, self.run.runner, self.device, defaults)
            applied.mistake = applied.mistake or self._device_mistake
            self._markers = applied
        return self._markers

    def obey_markers(self) -> None:
        """Fail the test if a marker is wrong, and skip it if one excludes this run."""
        __tracebackhide__ = True
        markers = self.markers
        if markers.mistake:
            pytest.fail(printable(markers.mistake), pytrace=False)
        if markers.exclusion:
            raise pytest.skip.Exception(markers.exclusion, _use_item_location=True)

    def _limit_would_stop_debugging(self) -> bool:
        option = self.item.config.getoption
        debugging = option("usepdb", False) or option("trace", False)
        return bool(debugging) and self.device.backend == "emulator"

    def options(self, defaults: LaunchOptions) -> LaunchOptions:
        return self.markers.options

    def perform(self, launch: Launch, run: Callable[[Launch], LaunchResult]) -> LaunchResult:
        __tracebackhide__ = True
        self.obey_markers()
        self.errors.watch_thread()
        result = self.log.perform(launch, run)
        for notice in result.notices:
            self.notice(notice)
        if self._left_out_of_matrix:
            self.notice(
                f"tests with no nki fixture or marker ran only on {self.device.name}; "
                "add the nki_device fixture to run one on every device"
            )
        if self.settings.profile and result.executed and launch.device.backend != "neuron":
            self.notice(f"--nki-profile captured nothing on the {launch.device.backend} back end")
        if self.settings.compile_only and not (result.errors or launch.trace):
            self.notice("each test stopped at its first launch, so later ones were not compiled")
            raise pytest.skip.Exception(
                f"{launch.name} was compiled, not run (--nki-compile-only)", _use_item_location=True
            )
        return result

    def note_error(self, error: NkiError, result: LaunchResult) -> None:
        self.remember(*error.diagnostics)
        self.errors.watch(error)
        if error.phase == "setup":
            self._warn_if_caught_blindly(error)
        if self._has_ended:
            self.run.late_failures.append(
                f"{self.item.nodeid} made a launch after it had ended, which failed: "
                + error.diagnostics[0].headline
            )
        option = self.item.config.getoption
        if result.exception is not None and (option("usepdb", False) or option("fulltrace")):
            error.__traceback__ = result.exception.__traceback__

    def _warn_if_caught_blindly(self, error: NkiError) -> None:
        __tracebackhide__ = True
        if not is_host_fault(error) and (where := self.errors.blind_catcher()):
            finding = Diagnostic.of(
                "weak-check",
                f"pytest.raises accepts {error.code}, though that is no verdict on the kernel",
                location=where,
                evidence=[error.diagnostics[0].message],
                help="narrow it with match=, or with a class such as NkiCompileError",
                severity="warning",
            )
            self.caller.warn(finding)

    def note_failure(self, failure: NkiError | AssertionError) -> None:
        self.errors.watch(failure)

    def note_warning(self, diagnostic: Diagnostic) -> None:
        self.remember(diagnostic)

    def note_waived(self, finding: Waived) -> None:
        if finding not in self.record.waived:
            self.record.waived.append(finding)

    def note_mismatch(self, mismatch: Mismatch) -> Producer | None:
        source = self.log.recorder.note_mismatch(mismatch)
        self.record.mismatches.append(mismatch.record)
        del self.record.mismatches[:-_MOST_FINDINGS]
        return Producer.of(self.run.runner, *source) if source else None

    def remember(self, *diagnostics: Diagnostic) -> None:
        self.record.diagnostics += diagnostics
        del self.record.diagnostics[:-_MOST_FINDINGS]

    def notice(self, line: str) -> None:
        if line not in self.record.notices:
            self.record.notices.append(line)
