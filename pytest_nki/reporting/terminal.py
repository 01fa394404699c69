"""Reports as lines of text. Each line is a list of pieces, so that a terminal can colour them."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.text import plural, printable
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.run_record import FAILING, RunRecord

_COLOURS = {"error": "red", "failed": "red", "passed": "green", "xpassed": "yellow"}


class Piece(NamedTuple):
    text: str
    style: str = ""


Line = list[Piece]


def one_line(text: str) -> str:
    """Text that neither a terminal nor a GitHub Actions runner will obey."""
    shown = printable(text).replace("\n", "\\n").replace("##[", "##\\x5b")
    return shown.replace("::", "\\x3a:", 1) if shown.lstrip().startswith("::") else shown


def plain_line(text: str, style: str = "") -> Line:
    return [Piece(one_line(text), style)]


def table_lines(matrix: Matrix, limit: int | None, how_to_see_all: str) -> Iterator[Line]:
    """The test names come last, so that no name is cut and none can misalign the columns."""
    columns, rows = matrix.columns, matrix.rows[:limit]
    grid = [
        ([Piece(column.device, "bold") for column in columns], ""),
        ([Piece(column.kind, "bold" if column.hardware else "") for column in columns], "test"),
    ]
    for row in rows:
        cells = [row.cells.get(column) for column in columns]
        pieces = [Piece(str(c), _COLOURS.get(c.state, "")) if c else Piece("-") for c in cells]
        grid.append((pieces, row.name))
    if hidden := len(matrix.rows) - len(rows):
        failing = sum(row.failing for row in matrix.rows[len(rows) :])
        rest = f"{plural(hidden, 'more test')}, {failing:,} failing; {how_to_see_all}"
        grid.append(([Piece("...") for _ in columns], rest))
    for state in matrix.states:
        counts = [Piece(f"{matrix.totals[column][state]:,}") for column in columns]
        grid.append((counts, f"total {state}"))
    widths = [max(len(pieces[index].text) for pieces, _ in grid) for index in range(len(columns))]
    for pieces, label in grid:
        padded = [
            Piece(one_line(piece.text).ljust(width + 2), piece.style)
            for piece, width in zip(pieces, widths, strict=True)
        ]
        yield [*padded, Piece(one_line(label))]


def failure_lines(matrix: Matrix, limit: int | None) -> Iterator[Line]:
    failures = [
        f"{test.outcome} on {column}: {test.name}" + (f" - {test.reason}" if test.reason else "")
        for column, test in matrix.results()
        if test.outcome in FAILING
    ]
    return _bounded(failures, limit, "red")


def problem_lines(problems: Sequence[str], limit: int | None) -> Iterator[Line]:
    return _bounded([f"problem: {problem}" for problem in problems], limit, "red")


def kept_lines(run: RunRecord, limit: int | None) -> Iterator[Line]:
    failures_first = sorted(run.tests, key=lambda test: test.outcome not in FAILING)
    folders = list(dict.fromkeys(display_path(t.artifacts) for t in failures_first if t.artifacts))
    for folder in folders[:limit]:
        yield plain_line(f"kept: {folder}")
    if limit is not None and (rest := folders[limit:]):
        parents = {os.path.dirname(folder.rstrip("/")) or "." for folder in rest}
        where = f" in {parents.pop()}/" if len(parents) == 1 else ""
        yield plain_line(f"kept: {plural(len(rest), 'more folder')}{where}")


def _bounded(texts: Sequence[str], limit: int | None, style: str) -> Iterator[Line]:
    for text in texts[:limit]:
        yield plain_line(text, style)
    if limit is not None and len(texts) > limit:
        yield plain_line(f"... and {len(texts) - limit:,} more", style)
