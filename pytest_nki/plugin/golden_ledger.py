"""Follows a whole run's goldens: merges what devices wrote, and lists the unused ones."""

import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_nki.core.device import DEVICES
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiError
from pytest_nki.core.files import safe_name
from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.core.records import GoldenChange
from pytest_nki.core.text import plural, printable
from pytest_nki.plugin.device_matrix import name_without_device
from pytest_nki.plugin.run_state import RunState
from pytest_nki.regression.stored_names import own_golden_path
from pytest_nki.regression.unused_goldens import FullRun, find_unused

_LEDGER = "nki-golden-ledger"
_MOST_LISTED = 20
_NARROWING_OPTIONS = (
    "keyword",
    "markexpr",
    "deselect",
    "lf",
    "stepwise",
    "collectonly",
    "setuponly",
)


@dataclass
class GoldenUse:
    shared: str
    device: str
    reads: Literal["", "shared", "own"] = ""
    among_devices: bool = False  # in an update on several devices
    written: Literal["", "new", "rewritten"] = ""  # "rewritten": the device's own file
    change: GoldenChange | None = None


_USES = pytest.StashKey[list[GoldenUse]]()


def register(run: RunState) -> None:
    if not run.config.pluginmanager.has_plugin(_LEDGER):
        run.config.pluginmanager.register(GoldenLedger(run), _LEDGER)


def note_use(item: pytest.Item, use: GoldenUse) -> None:
    item.stash.setdefault(_USES, []).append(use)


class GoldenLedger:
    """Uses travel on reports, so the ledger is whole on an xdist controller too."""

    def __init__(self, run: RunState) -> None:
        self._config = run.config
        self._device_names = run.device_names
        self._uses: dict[Path, list[GoldenUse]] = {}
        self._problems: list[str] = []
        self._deselected_by_worker = False
        self._session: pytest.Session | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown" and _USES in item.stash:
            root = self._config.rootpath
            report.nki_goldens = [  # type: ignore[attr-defined]
                to_plain(replace(use, shared=os.path.relpath(use.shared, root)))
                for use in item.stash[_USES]
            ]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for data in getattr(report, "nki_goldens", ()):
            use = from_plain(GoldenUse, data)
            self._uses.setdefault(self._from_root(use.shared), []).append(use)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._deselected_by_worker |= getattr(node, "workeroutput", {}).get("nki_deselected", False)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["nki_deselected"] = bool(self._stats.get("deselected"))
            return
        self._session = session
        for shared, uses in self._uses.items():
            if any(use.among_devices and use.reads == "own" for use in uses):
                self._share(shared, uses)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._session is None:
            return
        run = self._full_run(self._session)
        unused = [display_path(path) for path in find_unused(run)] if run else []
        lines = [
            *self._listing("wrote {}:", "golden", list(self._written())),
            *self._listing("{}, for you to delete:", "unused golden", unused),
            *self._problems,
        ]
        if lines:
            terminalreporter.section("NKI goldens")
            for line in lines:
                terminalreporter.line(printable(line))

    def _share(self, shared: Path, uses: list[GoldenUse]) -> None:
        from pytest_nki.regression.goldens import share

        apart = [use for use in uses if use.among_devices and use.reads == "own"]
        new = {use.device for use in apart if use.written == "new"}
        # Also files that an update wrote before it was killed.
        older = {use.device for use in apart} - new
        relied_on = any(use.reads == "shared" for use in uses)
        try:
            share(shared, sorted(new), sorted(older), relied_on=relied_on)
        except (NkiError, OSError) as error:
            self._problems.append(f"devices keep their own copy of {display_path(shared)}: {error}")

    def _written(self) -> Iterator[str]:
        for shared, uses in sorted(self._uses.items()):
            devices = sorted({use.device for use in uses if use.written})
            apart = [device for device in devices if own_golden_path(shared, device).exists()]
            if len(apart) < len(devices):
                yield display_path(shared) + _changes(
                    each for each in uses if each.device not in apart
                )
            for device in apart:
                path = display_path(own_golden_path(shared, device))
                changes = _changes(each for each in uses if each.device == device)
                yield f"{path} (for {device} alone, in place of the shared golden){changes}"

    def _listing(self, heading: str, noun: str, entries: list[str]) -> list[str]:
        if not entries:
            return []
        shown = entries if self._config.get_verbosity() > 0 else entries[:_MOST_LISTED]
        lines = [
            heading.format(plural(len(entries), noun)),
            *(f"  {line}" for each in shown for line in each.split("\n")),
        ]
        if len(shown) < len(entries):
            lines.append(f"  and {len(entries) - len(shown):,} more (-v lists them)")
        return lines

    @property
    def _stats(self) -> dict[str, list[Any]]:
        # It holds the whole run, even the part before this plugin was first needed.
        return getattr(self._config.pluginmanager.get_plugin("terminalreporter"), "stats", {})

    def _full_run(self, session: pytest.Session) -> FullRun | None:
        """None if any test was left out, since its goldens would look unused."""
        config = self._config
        reports = [report for group in self._stats.values() for report in group]
        tests = [report for report in reports if isinstance(report, pytest.TestReport)]
        if (
            session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            or any(config.getoption(name, None) for name in _NARROWING_OPTIONS)
            or any("::" in argument for argument in config.args)
            or self._stats.get("deselected")
            or self._deselected_by_worker
            or len({report.nodeid for report in tests}) < session.testscollected
        ):
            return None
        places = [Path(os.path.abspath(config.invocation_params.dir / arg)) for arg in config.args]
        run = FullRun(
            self._device_names,
            folders=[place for place in places if place.is_dir()],
            used=set(self._uses),
        )
        # A class that could not be collected leaves the rest of its file running.
        broken = {
            r.nodeid.partition("::")[0] for r in reports if isinstance(r, pytest.CollectReport)
        }
        modules: dict[str, Path] = {}
        for report in tests:
            file, _, name = report.nodeid.partition("::")
            finished = report.passed and not hasattr(report, "wasxfail")
            if file in broken or (finished and report.when != "call"):
                continue
            if file not in modules:
                modules[file] = self._from_root(file)
            names = run.passed if finished else run.unfinished
            names.setdefault(modules[file], set()).update(_stored_names(name))
        return run

    def _from_root(self, path: str) -> Path:
        return Path(os.path.normpath(self._config.rootpath / path))


def _changes(uses: Iterable[GoldenUse]) -> str:
    """Lines to go below a golden's name. Devices that changed it alike share them."""
    from pytest_nki.reporting.golden_changes import change_lines

    changes = (use.change for use in uses if use.change and use.change.replaces)
    distinct = dict.fromkeys(tuple(change_lines(change)) for change in changes)
    return "".join(f"\n  {line}" for lines in distinct for line in lines)


def _stored_names(name: str) -> set[str]:
    """Each name under which the test with this node id may keep goldens."""
    if name.rfind("@") > name.rfind("]"):
        name = name.rpartition("@")[0]  # an xdist group
    return set(map(safe_name, {name, *(name_without_device(name, device) for device in DEVICES)}))
