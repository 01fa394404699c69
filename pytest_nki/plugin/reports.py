"""Writes a run's summary, its report files and what GitHub Actions shows."""

import argparse
import contextlib
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import pytest

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiError
from pytest_nki.core.settings import Settings
from pytest_nki.plugin.options import flag_of, ini_value
from pytest_nki.plugin.report_collector import Collector
from pytest_nki.plugin.resolve_settings import resolve_option
from pytest_nki.reporting import terminal
from pytest_nki.reporting.causes import cause_lines
from pytest_nki.reporting.costs import cost_lines
from pytest_nki.reporting.destinations import check_destinations, write_report
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.mutants import mutant_lines
from pytest_nki.reporting.run_record import FAILING, RunRecord
from pytest_nki.reporting.summary import launch_lines, notices_of

# Found by name: pytester can load this module twice, and each copy would have its own stash key.
_COLLECTOR = "nki-collector"
_MOST_ROWS = 20
_MOST_CAUSES = 10
_MOST_FOLDERS = 10
_MOST_MUTATED_LINES = 100
# These run no test, and must not replace the reports of a run that did.
_LISTING_OPTIONS = (
    "collectonly",
    "showfixtures",
    "show_fixtures_per_test",
    "cacheshow",
    "markers",
    "help",
    "version",
)


def register(config: pytest.Config, settings: Settings) -> None:
    """Start reporting. Raises UsageError if a report could not be written."""
    if config.pluginmanager.has_plugin(_COLLECTOR):
        return
    collector = Collector(settings, config.rootpath)
    config.pluginmanager.register(collector, _COLLECTOR)
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(_OriginStamp(config), "nki-report-origin")
        return
    if any(config.getoption(name, False) for name in _LISTING_OPTIONS):
        return
    try:
        check_destinations({"--nki-json": settings.json, "--nki-html": settings.html})
    except NkiError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(_Reports(config, settings, collector), "nki-reports")


def outdate_reports(config: pytest.Config, flags: argparse.Namespace) -> None:
    """Mark the reports as unfinished at once, or an earlier run's would outlive a failed start."""
    if any(getattr(flags, name, False) for name in _LISTING_OPTIONS):
        return
    unfinished = Collector(Settings(), config.rootpath).run_record(None)
    for name in ("json", "html"):
        # Whatever is wrong here is reported when the options are checked.
        with contextlib.suppress(pytest.UsageError, NkiError):
            flag = getattr(flags, f"nki_{name}", None)
            if value := flag or ini_value(config, name):
                path = resolve_option(config, name, value, on_command_line=bool(flag))
                check_destinations({name: path})
                write_report(name, path, _render(name, unfinished))


def _render(kind: str, run: RunRecord) -> str:
    if kind == "json":
        from pytest_nki.reporting.json_report import render_json

        return render_json([run])
    from pytest_nki.reporting.html_page import render_html

    return render_html(Matrix([run]))


def collector_of(config: pytest.Config) -> Collector:
    """The collector that ``register`` made. On an xdist worker, nothing reads it."""
    return cast(Collector, config.pluginmanager.get_plugin(_COLLECTOR))


class _OriginStamp:
    """Tells the controller what a worker's paths mean."""

    def __init__(self, config: pytest.Config) -> None:
        self._origin = str(config.rootpath), platform.node()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed or hasattr(report, "nki_record"):
            report.nki_origin = self._origin  # type: ignore[attr-defined]


class _Reports:
    def __init__(self, config: pytest.Config, settings: Settings, collector: Collector) -> None:
        self._config = config
        self._settings = settings
        self._collector = collector
        self._finished: tuple[pytest.Session, RunRecord] | None = None
        self._written: list[Path] = []
        self._write_errors: list[str] = []
        self._catch_up()

    def _catch_up(self) -> None:
        """Tests may have failed or crashed before the first one that used the plugin."""
        stats = getattr(self._config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
        for report in (*stats.get("failed", ()), *stats.get("error", ())):
            self._collector.add(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # If this process is killed, an earlier run's report must not stand for this one.
        self._write_files(self._collector.run_record(None))
        if self._write_errors:
            raise pytest.UsageError(*self._write_errors)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collector.add(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._collector.add(report)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        run = self._collector.run_record(int(session.exitstatus))
        self._finished = session, run
        self._write_files(run)
        if self._write_errors:
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._finished is None:
            return
        _, run = self._finished
        if self._has_news(run):
            _write_section(terminalreporter, "NKI kernels", self._summary_lines(run))
        if run.mutants:
            limit = None if self._config.get_verbosity() > 0 else _MOST_MUTATED_LINES
            lines = mutant_lines(run.mutants, limit, "-v prints them")
            _write_section(terminalreporter, "NKI mutants", lines)
        if _on_github():
            for command in self._annotations(run):
                terminalreporter.line(command)

    def pytest_unconfigure(self) -> None:
        if self._finished is None:
            return
        session, run = self._finished
        # pytest and other plugins can still fail the run while they print their summaries.
        if run.exit_status != session.exitstatus:
            run.exit_status = int(session.exitstatus)
            self._write_files(run)
        if _on_github() and (self._has_news(run) or any(t.outcome in FAILING for t in run.tests)):
            from pytest_nki.reporting.step_summary import append_step_summary

            try:
                append_step_summary(Matrix([run]))
            except NkiError as error:
                print(error, file=sys.stderr)

    def _has_news(self, run: RunRecord) -> bool:
        settings = self._settings
        files = settings.json or settings.html or settings.keep_artifacts or settings.update
        checks = settings.require or settings.compile or settings.compile_only
        asked = files or checks or len(settings.devices) > 1
        waived = any(test.waived for test in run.tests)
        return bool(asked or waived or run.all_launches() or notices_of([run]))

    def _summary_lines(self, run: RunRecord) -> Iterator[terminal.Line]:
        verbose = self._config.get_verbosity() > 0
        if len({test.device for test in run.tests}) > 1:
            rows = None if verbose else _MOST_ROWS
            yield from terminal.table_lines(Matrix([run]), rows, "-v prints them")
            yield []
        yield from map(terminal.plain_line, cost_lines(run))
        yield from map(terminal.plain_line, launch_lines([run]) + notices_of([run]))
        causes = cause_lines([run], self._config.rootpath, None if verbose else _MOST_CAUSES)
        yield from map(terminal.plain_line, causes)
        yield from terminal.kept_lines(run, None if verbose else _MOST_FOLDERS)
        yield from (terminal.plain_line(f"report: {display_path(path)}") for path in self._written)
        yield from (terminal.plain_line(error, "red") for error in self._write_errors)

    def _annotations(self, run: RunRecord) -> list[str]:
        from pytest_nki.reporting.annotations import annotation_lines

        root = self._config.rootpath
        workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root)
        return annotation_lines(Matrix([run]), root, workspace, self._collector.test_lines)

    def _write_files(self, run: RunRecord) -> None:
        """Write each report that was asked for; one that fails does not stop the other."""
        self._written, self._write_errors = [], []
        for name, path in (("json", self._settings.json), ("html", self._settings.html)):
            if path is None:
                continue
            try:
                write_report(flag_of(name), path, _render(name, run))
                self._written.append(path)
            except NkiError as error:
                self._write_errors.append(error.diagnostics[0].message)


def _write_section(
    reporter: pytest.TerminalReporter, title: str, lines: Iterator[terminal.Line]
) -> None:
    reporter.section(title)
    for line in lines:
        for text, style in line:
            reporter.write(text, **({style: True} if style else {}))
        reporter.line("")


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"
