"""What one test holds: its device, its markers and all that its launches left behind."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from pytest_nki.core import values
from pytest_nki.core.device import parse_device
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError, NkiSetupError, setup_error
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.launcher import Mismatch
from pytest_nki.core.records import TestRecord
from pytest_nki.core.text import did_you_mean, printable
from pytest_nki.plugin import expectations, keys, options_marker
from pytest_nki.plugin.device_matrix import device_asked_by, row_name
from pytest_nki.plugin.run_state import run_of
from pytest_nki.plugin.swallowed import RaisedError
from pytest_nki.plugin.usage import MARKERS
from pytest_nki.plugin.watched_caller import WatchedCaller

_RUNTIME_DEFAULT_TIMEOUT = 30.0
_MOST_FINDINGS = 20  # per test, of each kind; a search such as Hypothesis's finds thousands


def state_of(item: pytest.Item) -> "ItemState":
    if keys.TEST not in item.stash:
        item.stash[keys.TEST] = ItemState(item)
    return item.stash[keys.TEST]


class ItemState(WatchedCaller):
    def __init__(self, item: pytest.Item) -> None:
        run = run_of(item.config)
        self.item = item
        self._problem = ""
        asked = device_asked_by(item)
        try:
            device = run.runner.device(None if asked is None else parse_device(asked))
        except NkiSetupError as error:
            device = run.runner.device()
            self._problem = f"nki_device: {error.diagnostics[0].message}"
        super().__init__(run, device, item.nodeid, item.name)
        name = row_name(item, device.name)
        self.record = TestRecord(
            item.nodeid, name, device.name, device.backend, launches=self.launches
        )
        self.expectations: list[expectations.Expectation] = []
        self.expectation_met = False
        self.raised: list[RaisedError] = []
        self.updates: list[Callable[[], None]] = []  # what --nki-update writes if the test holds
        self.has_failed = False
        self._left_out_of_matrix = asked is None and len(run.device_names) > 1
        if self._limit_would_stop_debugging():
            self.options = replace(self.options, timeout=None)

    @cached_property
    def hooks(self) -> Any:
        return self.item.ihook

    def apply_markers(self) -> None:
        """Fail the test's set-up if a marker is wrong, and skip it if one excludes this run."""
        __tracebackhide__ = True
        exclusions = []
        # The outermost first, so that a function's options beat its module's.
        for mark in reversed([mark for mark in self.item.iter_markers() if self._is_ours(mark)]):
            try:
                exclusions += self._apply(mark)
            except NkiSetupError as error:
                self._problem = f"@{mark.name}: {error.diagnostics[0].message}"
        if self._problem:
            pytest.fail(printable(self._problem), pytrace=False)
        if exclusions:
            raise pytest.skip.Exception(exclusions[0], _use_item_location=True)
        expected = {each.code for each in self.expectations}
        if expectations.NAN in expected:
            self.options = replace(self.options, fail_on_nan=True)
        if expectations.TIMEOUT in expected and self.options.timeout is None:
            # With no limit at all, the emulator would never end the hang that the test expects.
            limit = self.settings.timeout or _RUNTIME_DEFAULT_TIMEOUT
            self.options = replace(self.options, timeout=limit)

    def _is_ours(self, mark: pytest.Mark) -> bool:
        """Also a misspelling, which would otherwise let the test pass unchecked."""
        if mark.name in MARKERS or not mark.name.startswith("nki_"):
            return mark.name in MARKERS
        registered = (re.split(r"[(:\s]", line)[0] for line in self.item.config.getini("markers"))
        return mark.name not in registered and bool(did_you_mean(mark.name, MARKERS))

    def _apply(self, mark: pytest.Mark) -> list[str]:
        """Returns the reason, if the marker excludes this run."""
        if mark.name not in MARKERS:
            raise setup_error("bad-setting", f"unknown marker{did_you_mean(mark.name, MARKERS)}")
        if mark.name == "nki_options":
            self.options = options_marker.overlay(self.options, mark)
        elif mark.name == "nki_devices":
            values.check_keywords(mark.kwargs, ())
            return _unless_among(self.device.name, values.devices(mark.args))
        elif mark.name == "nki_backends":
            values.check_keywords(mark.kwargs, ())
            backend = "neuron" if self.settings.compile_only else self.device.backend
            return _unless_among(backend, self.runner.backend_names(mark.args))
        else:
            expectation = expectations.parse_expectation(mark, self.runner)
            if expectation.applies_to(self.runner, self.device):
                self.expectations.append(expectation)
        return []

    def _limit_would_stop_debugging(self) -> bool:
        option = self.item.config.getoption
        debugging = option("usepdb", False) or option("trace", False)
        return bool(debugging) and self.device.backend == "emulator"

    def perform(self, launch: Launch) -> LaunchResult:
        __tracebackhide__ = True
        result = super().perform(launch)
        for notice in result.notices:
            self.notice(notice)
        if self._left_out_of_matrix:
            self.notice(
                f"tests with no nki fixture or marker ran only on {self.device.name}; "
                "add the nki_device fixture to run one on every device"
            )
        if (
            self.settings.profile
            and self.launches[-1].executed
            and launch.device.backend != "neuron"
        ):
            self.notice(f"--nki-profile captured nothing on the {launch.device.backend} back end")
        if self.settings.compile_only and not result.errors:
            self.notice("each test stopped at its first launch, so later ones were not compiled")
            raise pytest.skip.Exception(
                f"{launch.name} was compiled, not run (--nki-compile-only)", _use_item_location=True
            )
        return result

    def failure(self, result: LaunchResult) -> NkiError:
        error = super().failure(result)
        self.remember(*error.diagnostics)
        if len(self.raised) >= _MOST_FINDINGS:
            self.raised = [each for each in self.raised if each.swallowed_in()][:1]
        self.raised.append(RaisedError(error, self.test_files))
        option = self.item.config.getoption
        if result.exception is not None and (option("usepdb", False) or option("fulltrace")):
            return error.with_traceback(result.exception.__traceback__)
        return error

    def warn(self, diagnostic: Diagnostic) -> None:
        __tracebackhide__ = True
        if diagnostic.code not in self.options.allow:
            self.remember(diagnostic)
        super().warn(diagnostic)

    def note_mismatch(self, mismatch: Mismatch) -> None:
        self.recorder.note_mismatch(mismatch)
        self.record.mismatches.append(mismatch.record)
        del self.record.mismatches[:-_MOST_FINDINGS]

    def remember(self, *diagnostics: Diagnostic) -> None:
        self.record.diagnostics += diagnostics
        del self.record.diagnostics[:-_MOST_FINDINGS]

    def notice(self, line: str) -> None:
        if line not in self.record.notices:
            self.record.notices.append(line)

    @cached_property
    def test_files(self) -> frozenset[str]:
        # An inherited test lives in another file, and a YAML case in none of Python's.
        function = getattr(self.item, "function", self.item.runtest)
        code = getattr(function, "__code__", None)
        return frozenset({str(self.item.path), code.co_filename if code else ""})


def _unless_among(name: str, wanted: tuple[str, ...]) -> list[str]:
    return [] if name in wanted else [f"runs only on {', '.join(wanted)}, not on {name}"]
