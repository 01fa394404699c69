"""Arranges the results of any number of runs by test and by what ran it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from pytest_nki.core.records import TestRecord
from pytest_nki.reporting.run_record import FAILING, HARDWARE_BACKEND, RunRecord

T = TypeVar("T")

# Worst first. "compiled" and "no launch" are results that must not be read as a kernel's pass.
STATES = ("error", "failed", "xpassed", "xfailed", "passed", "compiled", "no launch", "skipped")
_RANK = {state: rank for rank, state in enumerate(STATES)}
_KINDS = {HARDWARE_BACKEND: "hardware", "emulator": "emulated", "simulator": "simulated"}


class Column(NamedTuple):
    device: str
    backend: str  # empty: the run only compiled

    @property
    def hardware(self) -> bool:
        return self.backend == HARDWARE_BACKEND

    @property
    def kind(self) -> str:
        return _KINDS.get(self.backend, self.backend or "compile")

    def __str__(self) -> str:
        return f"{self.device} {self.kind}"


def name_columns(columns: Iterable[Column]) -> str:
    """Such as "trn1, trn2 emulated and trn2 hardware"."""
    devices: dict[str, list[str]] = {}
    for column in dict.fromkeys(columns):
        devices.setdefault(column.kind, []).append(column.device)
    return " and ".join(f"{', '.join(names)} {kind}" for kind, names in devices.items())


@dataclass
class Cell:
    """The results of one test in one column; there are several if runs overlap."""

    tests: list[TestRecord] = field(default_factory=list)
    state: str = STATES[-1]

    def add(self, test: TestRecord, state: str) -> None:
        self.tests.append(test)
        self.state = min(self.state, state, key=_RANK.__getitem__)

    def __str__(self) -> str:
        failures = sum(test.outcome in FAILING for test in self.tests)
        if 0 < failures < len(self.tests):
            return f"{self.state} {failures}/{len(self.tests)}"
        return self.state


@dataclass
class Row:
    name: str
    cells: dict[Column, Cell] = field(default_factory=dict)

    @property
    def failing(self) -> bool:
        return any(cell.state in FAILING for cell in self.cells.values())

    @property
    def differs(self) -> bool:
        """Whether the columns that ran the test disagree."""
        return len({cell.state for cell in self.cells.values()} & set(STATES[:5])) > 1

    def results(self) -> Iterator[tuple[Column, TestRecord]]:
        for column, cell in sorted(self.cells.items()):
            for test in cell.tests:
                yield column, test

    def shared(
        self, facts_of: Callable[[TestRecord], Iterable[T]]
    ) -> dict[T, list[tuple[Column, TestRecord]]]:
        """Each distinct fact about this row's results, with the results of which it holds."""
        holders: dict[T, list[tuple[Column, TestRecord]]] = {}
        for column, test in self.results():
            for fact in dict.fromkeys(facts_of(test)):
                holders.setdefault(fact, []).append((column, test))
        return holders


class Matrix:
    """Rows that need attention come first, so that any prefix of them is worth showing."""

    def __init__(self, runs: Sequence[RunRecord], problems: Sequence[str] = ()) -> None:
        self.runs = runs
        self.problems = [*(each for run in runs for each in run.all_problems()), *problems]
        self.totals: dict[Column, Counter[str]] = {}
        rows: dict[str, Row] = {}
        for run in runs:
            for test in run.tests:
                row = rows.setdefault(test.name, Row(test.name))
                cell = row.cells.setdefault(_column_of(test, run), Cell())
                cell.add(test, _state_of(test, run))
        for row in rows.values():
            for column, cell in row.cells.items():
                self.totals.setdefault(column, Counter())[cell.state] += 1
        self.columns = sorted(self.totals)
        self.rows = sorted(rows.values(), key=_reading_order)

    @property
    def failed(self) -> bool:
        return bool(self.problems) or any(row.failing for row in self.rows)

    @property
    def states(self) -> list[str]:
        """The states that occur, worst first."""
        return [state for state in STATES if any(each[state] for each in self.totals.values())]

    def results(self) -> Iterator[tuple[Column, TestRecord]]:
        for row in self.rows:
            yield from row.results()


def _column_of(test: TestRecord, run: RunRecord) -> Column:
    ran_on = {launch.backend for launch in test.launches if launch.executed}
    if run.compile_only and (not ran_on or test.backend in ran_on):
        return Column(test.device, "")
    # On a device host, a test may still have run its kernels only through nki.simulate.
    return Column(
        test.device, min(ran_on) if ran_on and test.backend not in ran_on else test.backend
    )


def _state_of(test: TestRecord, run: RunRecord) -> str:
    if any(launch.executed for launch in test.launches):
        return test.outcome
    if test.outcome == "passed":
        return "compiled" if _compiled(test) else "no launch"
    if test.outcome == "skipped" and run.compile_only and _compiled(test):
        return "compiled"
    return test.outcome


def _compiled(test: TestRecord) -> bool:
    return bool(test.launches) and all(each.severity != "error" for each in test.diagnostics)


def _reading_order(row: Row) -> tuple[bool, bool, str]:
    numbers_aligned = re.sub(r"[0-9]+", lambda digits: digits.group().zfill(12), row.name)
    return not row.failing, not row.differs, numbers_aligned
