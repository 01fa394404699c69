"""Gathers a run's records from pytest's reports, which are all that an xdist controller gets."""

import os
import platform
import time
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import pytest

from pytest_nki import __version__
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.mutants import MutantRecord
from pytest_nki.core.plain_data import from_plain
from pytest_nki.core.records import LaunchRecord, Outcome, TestRecord
from pytest_nki.core.settings import Settings
from pytest_nki.reporting.run_record import FAILING, RunRecord

_LONGEST_REASON = 500


@dataclass
class _Underway:
    """A test whose teardown has not been reported."""

    record: dict[str, Any] | None = None
    failure: tuple[Outcome, str] | None = None


class Collector:
    def __init__(self, settings: Settings, root: Path) -> None:
        self.tests: list[TestRecord] = []
        self.launches: list[LaunchRecord] = []  # made outside any test
        self.notices: list[str] = []
        self.problems: list[str] = []
        self.mutants: list[MutantRecord] = []
        self.test_lines: dict[str, SourceLine] = {}  # by node id: where to annotate
        self._compile_only = settings.compile_only
        self._root = str(root)
        self._host = platform.node()
        self._started = time.time()
        # By id, since a subtest's report cannot be hashed.
        self._seen: WeakValueDictionary[int, object] = WeakValueDictionary()
        self._underway: dict[tuple[str, int], _Underway] = {}

    def add(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        """Take note of a report. Adding it again changes nothing."""
        data = getattr(report, "nki_record", None)
        if (data is None and not report.failed) or id(report) in self._seen:
            return
        self._seen[id(report)] = report
        if isinstance(report, pytest.CollectReport):
            self.problems.append(f"{report.nodeid} could not be collected: {_reason_of(report)}")
            return
        # With --dist=each, several workers run the same test at once.
        key = report.nodeid, id(getattr(report, "node", None))
        underway = self._underway.setdefault(key, _Underway())
        underway.record = data or underway.record
        crashed = report.when not in ("setup", "call", "teardown")
        if crashed or (report.failed and underway.failure is None):
            underway.failure = ("failed" if report.when == "call" else "error"), _reason_of(report)
            self.test_lines[report.nodeid] = _line_of(report, self._origin_of(report)[0])
        if crashed or report.when == "teardown":
            self._finish(report.nodeid, self._underway.pop(key), self._origin_of(report))

    def run_record(self, exit_status: int | None) -> RunRecord:
        """The run as it stands. Tests that are still under way count as errors."""
        for (nodeid, _), underway in self._underway.items():
            underway.failure = underway.failure or ("error", "the run ended before this test did")
            self._finish(nodeid, underway, (self._root, self._host))
        self._underway.clear()
        return RunRecord(
            exit_status=exit_status,
            tests=list(self.tests),
            host=self._host,
            started=datetime.fromtimestamp(self._started, timezone.utc).isoformat(
                "T", "milliseconds"
            ),
            duration_s=round(time.time() - self._started, 3),
            plugin_version=__version__,
            compile_only=self._compile_only,
            launches=list(self.launches),
            notices=list(self.notices),
            problems=list(self.problems),
            mutants=list(self.mutants),
        )

    def _origin_of(self, report: pytest.TestReport) -> tuple[str, str]:
        """The root folder and the host of the process that ran the test."""
        root, host = getattr(report, "nki_origin", (self._root, self._host))
        return root, host

    def _finish(self, nodeid: str, underway: _Underway, origin: tuple[str, str]) -> None:
        if underway.record is None:
            if underway.failure:
                self.problems.append(f"{nodeid} failed: {underway.failure[1]}")
            return
        try:
            test = from_plain(TestRecord, underway.record)
        except ValueError as error:
            self.problems.append(f"the result of {nodeid} cannot be read: {error}")
            return
        if underway.failure and test.outcome not in FAILING:
            test.outcome, test.reason = underway.failure
        root, host = origin
        for diagnostic in test.diagnostics:
            diagnostic.location = _from_root(root, diagnostic.location)
        test.waived = [replace(e, location=_from_root(root, e.location)) for e in test.waived]
        if test.artifacts and (root, host) != (self._root, self._host):
            test.artifacts = f"{host}:{os.path.join(root, test.artifacts)}"
        self.tests.append(test)


def _from_root(root: str, where: SourceLine | None) -> SourceLine | None:
    return where and replace(where, path=_below(root, where.path))


def _below(root: str, path: str) -> str:
    """Paths relative to the root mean the same on every host."""
    return path.removeprefix(os.path.join(root, ""))


def _reason_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        reason = str(crash.message).partition("\n")[0]
    else:
        lines = str(report.longrepr).strip().splitlines() or [""]
        raised = [line[1:].strip() for line in lines if line.startswith("E  ")]
        reason = raised[-1] if raised else lines[0]
    return reason[:_LONGEST_REASON]


def _line_of(report: pytest.TestReport, root: str) -> SourceLine:
    """The failing line if it is in the test's own file, else the test's first line."""
    path, index, _ = report.location
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None and _below(root, str(crash.path)) == path:
        return SourceLine(path, crash.lineno)
    return SourceLine(path, (index or 0) + 1)
