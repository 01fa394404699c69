"""Judgements on a whole run, made on the controller so that they hold under xdist."""

from collections import Counter
from typing import Any

import pytest

from pytest_nki.backends.import_hook import sdk_installed
from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.core.records import LaunchRecord
from pytest_nki.core.text import plural, printable
from pytest_nki.plugin.reports import collector_of
from pytest_nki.plugin.run_state import RunState

_NOTHING_LAUNCHED = (
    "nki was imported, but no test reached a kernel: look for a fallback or a skip, "
    "and pass --nki-require to fail such a run"
)
_DIRECT_CALLS = "; with AWS's nki installed, only launches through nki_run are seen"


class RunChecks:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._on_worker = hasattr(run.config, "workerinput")
        self._first_test_with: dict[str, str] = {}
        self._complaints: list[str] = []
        self._imported_nki = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A problem of the host is shown in full once, however many tests it fails."""
        problem = getattr(report, "nki_host_problem", None)
        if problem is None or self._on_worker:
            return
        first = self._first_test_with.setdefault(problem, report.nodeid)
        if first != report.nodeid:
            report.longrepr = f"NkiSetupError: backend-unavailable, as shown for {first}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output, collector = getattr(node, "workeroutput", {}), collector_of(self._run.config)
        self._complaints += output.pop("nki_late_failures", ())
        self._imported_nki |= output.pop("nki_imported", False)
        collector.launches += [from_plain(LaunchRecord, x) for x in output.pop("nki_launches", ())]
        collector.notices += [
            x for x in output.pop("nki_notices", ()) if x not in collector.notices
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config, outside = self._run.config, self._run.launches_outside_tests
        notices = self._run.notices_outside_tests
        self._imported_nki |= self._run.has_imported_nki
        if self._on_worker:
            output = config.workeroutput  # type: ignore[attr-defined]
            output.update(nki_launches=to_plain(outside), nki_notices=notices)
            output.update(
                nki_imported=self._imported_nki, nki_late_failures=self._run.late_failures
            )
            return
        collector = collector_of(config)
        collector.launches += outside
        collector.notices += notices
        launches = collector.launches + [each for test in collector.tests for each in test.launches]
        if self._run.opted_in and self._imported_nki and session.testscollected and not launches:
            collector.notices.append(_NOTHING_LAUNCHED + _DIRECT_CALLS * sdk_installed())
        self._complaints += self._run.late_failures
        required = self._run.settings.require
        if required is not None and not config.option.collectonly:
            # Launches that failed at import time were only probes, and do not meet the requirement.
            probes = [each for each in collector.launches if each.failed]
            if shortfall := _shortfall(required, launches, len(probes) == len(launches)):
                self._complaints.append(f"--nki-require={required} is not met: {shortfall}")
        collector.problems += self._complaints
        is_green = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if self._complaints and is_green:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for complaint in self._complaints:
            terminalreporter.write_line(printable(complaint), red=True, bold=True)


def _shortfall(required: str, launches: list[LaunchRecord], only_failed_probes: bool) -> str:
    by_backend = Counter(each.backend for each in launches if each.executed)
    if not by_backend:
        return "no kernel was run"
    if only_failed_probes:
        return "no test ran a kernel, and every launch outside the tests failed"
    return ", ".join(
        f"{plural(count, 'launch', 'launches')} ran on {backend}"
        for backend, count in by_backend.items()
        if backend != required
    )
