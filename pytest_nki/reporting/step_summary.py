"""The GitHub Actions step summary.

Users' text goes only inside HTML blocks, where Markdown is off, and there inside ``code`` or
``pre``, where GitHub makes no links, mentions or emoji.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_nki.core.errors import setup_error
from pytest_nki.reporting.golden_changes import change_lines, changes_in
from pytest_nki.reporting.markup import clipped, element, result_title
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.mutants import mutants_in, score
from pytest_nki.reporting.run_record import FAILING, reason_is_news
from pytest_nki.reporting.summary import change_columns, launch_lines, notices_of, verdict_of

SIZE_LIMIT = 1024 * 1024  # GitHub discards a step's summary that is any larger
_MOST_ROWS = 200
_MOST_ITEMS = 50
_LONGEST_NAME = 300
_LONGEST_TEXT = 4000
_CUT = "\nThe rest does not fit in a step summary; see the JSON or HTML report.\n"


def append_step_summary(matrix: Matrix) -> None:
    """Does nothing outside GitHub Actions."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name or os.environ.get("GITHUB_ACTIONS") != "true":
        return
    try:
        with Path(name).open("ab") as stream:
            stream.write(render_step_summary(matrix, SIZE_LIMIT - stream.tell()).encode())
    except OSError as error:
        problem = f"cannot write the step summary to {name}: {error.strerror}"
        raise setup_error("bad-setting", problem) from None


def render_step_summary(matrix: Matrix, room: int = SIZE_LIMIT) -> str:
    """As many whole blocks as fit in ``room`` bytes."""
    room -= len(_CUT)
    kept: list[str] = []
    for block in _blocks(matrix):
        text = f"\n{block}\n"
        room -= len(text.encode())
        if room < 0:
            return "".join(kept) + _CUT if kept else ""
        kept.append(text)
    return "".join(kept)


def _blocks(matrix: Matrix) -> Iterator[str]:
    yield f"### {'❌' if matrix.failed else '✅'} NKI kernels: {verdict_of(matrix)}"
    for lines in (matrix.problems, launch_lines(matrix.runs), notices_of(matrix.runs)):
        if lines:
            yield (
                "<ul>"
                + "".join(f"<li>{_code(line)}</li>" for line in lines[:_MOST_ITEMS])
                + "</ul>"
            )
            yield from _rest(len(lines), _MOST_ITEMS)
    if matrix.rows:
        yield _matrix_table(matrix)
        yield from _rest(len(matrix.rows), _MOST_ROWS)
    failures = [(column, test) for column, test in matrix.results() if test.outcome in FAILING]
    for column, test in failures[:_MOST_ITEMS]:
        texts = [*map(str, test.diagnostics), *(each.report for each in test.mismatches)]
        if reason_is_news(test):
            texts.insert(0, test.reason)
        title = f"{_code(test.name)} {_code(result_title(column, test))}"
        body = element("pre", clipped("\n\n".join(texts), _LONGEST_TEXT))
        yield f"<details><summary>{title}</summary>{body}</details>"
    yield from _rest(len(failures), _MOST_ITEMS)
    yield from _golden_blocks(matrix)
    yield from _baseline_blocks(matrix)
    yield from _mutant_blocks(matrix)


def _matrix_table(matrix: Matrix) -> str:
    columns = matrix.columns
    kinds = ["<b>HARDWARE</b>" if column.hardware else _code(column.kind) for column in columns]
    heads = [f"{_code(c.device)}<br>{kind}" for c, kind in zip(columns, kinds, strict=True)]
    rows = [
        [f"<b>total {state}</b>", *(f"{matrix.totals[column][state]:,}" for column in columns)]
        for state in matrix.states
    ]
    for row in matrix.rows[:_MOST_ROWS]:
        cells = [row.cells.get(column) for column in columns]
        texts = [f"❌ {c}" if c and c.state in FAILING else str(c or "-") for c in cells]
        rows.append([_code(row.name), *texts])
    return _table(["Test", *heads], rows)


def _golden_blocks(matrix: Matrix) -> Iterator[str]:
    if changes := changes_in(matrix):
        rows = [
            (
                _code(change.golden),
                _code(str(column)),
                element("pre", clipped("\n".join(change_lines(change)), _LONGEST_TEXT)),
            )
            for column, _, change in changes[:_MOST_ITEMS]
        ]
        yield "#### Golden changes"
        yield _table(("Golden", "Ran on", "Change"), rows)
        yield from _rest(len(changes), _MOST_ITEMS)


def _baseline_blocks(matrix: Matrix) -> Iterator[str]:
    changes = [(c, test, each) for c, test in matrix.results() for each in test.baseline_changes]
    changes.sort(key=lambda entry: not entry[2].regressed)
    if changes:
        rows = [
            map(_code, (test.name, str(column), each.name, each.metric, *change_columns(each)))
            for column, test, each in changes[:_MOST_ITEMS]
        ]
        yield "#### Baseline changes"
        yield _table(("Test", "Ran on", "Benchmark", "Metric", "Baseline", "Now", "Change"), rows)
        yield from _rest(len(changes), _MOST_ITEMS)


def _mutant_blocks(matrix: Matrix) -> Iterator[str]:
    if mutants := mutants_in(matrix.runs):
        yield f"#### Mutants\n\n{score(mutants)}"
    if survivors := [each for each in mutants if each.outcome == "survived"]:
        rows = [map(_code, (str(each.location), each.change, each.gap)) for each in survivors]
        yield _table(("Line", "Change that survived", "Likely gap"), rows[:_MOST_ITEMS])
        yield from _rest(len(survivors), _MOST_ITEMS)


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _code(text: str) -> str:
    return element("code", clipped(text, _LONGEST_NAME))


def _rest(count: int, shown: int) -> list[str]:
    return [f"{count - shown:,} more are in the JSON or HTML report."] if count > shown else []
