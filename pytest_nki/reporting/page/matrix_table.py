"""The matrix as a table whose rows can be filtered and opened."""

from collections import Counter
from collections.abc import Iterator

from pytest_nki.core.records import TestRecord
from pytest_nki.core.text import plural
from pytest_nki.reporting.markup import element, escape
from pytest_nki.reporting.matrix import Cell, Column, Matrix, Row
from pytest_nki.reporting.page.row_details import row_details
from pytest_nki.reporting.run_record import FAILING, cause_of

_OPEN_ROWS = 1

_FILTERS = """<div id="filters" hidden>
<input id="search" type="search" placeholder="Filter by test, code or message" aria-label="Filter">
<select id="show" aria-label="Tests to show"><option value="">All tests</option>
<option value="failing">Failing</option><option value="differs">Columns disagree</option>
<option value="warns">With warnings</option><option value="expected">Expected failures</option>
<option value="skips">Skipped somewhere</option></select>
<output id="count"></output>{causes}</div>"""


def matrix_table(matrix: Matrix) -> Iterator[str]:
    if not matrix.rows:
        return
    yield _FILTERS.format(causes=_cause_buttons(matrix))
    yield '<table id="matrix"><colgroup><col>'
    yield "".join('<col class="hardware">' if c.hardware else "<col>" for c in matrix.columns)
    yield '</colgroup><thead><tr><th scope="col">Test</th>'
    for column in matrix.columns:
        counts = matrix.totals[column]
        totals = "".join(element("small", f"{counts[s]:,} {s}") for s in matrix.states if counts[s])
        kind = element("span", column.kind, "kind hardware" if column.hardware else "kind")
        yield f'<th scope="col">{escape(column.device)}{kind}{totals}</th>'
    yield "</tr></thead>"
    # Open rows would push the other failures off the first screen.
    few_fail = sum(row.failing for row in matrix.rows) <= _OPEN_ROWS
    for row in matrix.rows:
        yield _row(row, matrix.columns, is_open=row.failing and few_fail)
    yield '</table><button id="more" hidden>Show more</button>'


def _cause_buttons(matrix: Matrix) -> str:
    """A button for each cause of failure, since in a long table one cause hides the others."""
    counts = Counter(
        label
        for row in matrix.rows
        for label in {_cause_label(test) for _, test in row.results() if test.outcome in FAILING}
        if label
    )
    buttons = "".join(
        f'<button value="{escape(label)}">{element("code", label)} in {plural(count, "test")}'
        "</button>"
        for label, count in sorted(counts.items(), key=lambda each: (-each[1], each[0]))
    )
    return f'<div id="causes">{buttons}</div>' if len(counts) > 1 else ""


def _row(row: Row, columns: list[Column], *, is_open: bool) -> str:
    states = {cell.state for cell in row.cells.values()}
    traits = {
        "failing": row.failing,
        "differs": row.differs,
        "warns": any(_warning_codes(test) for _, test in row.results()),
        "expected": "xfailed" in states,
        "skips": "skipped" in states,
        "open": is_open,
    }
    name = escape(row.name)
    if details := row_details(row):
        name = f'<button aria-expanded="{str(is_open).lower()}">{name}</button>'
        details = f'<tr class="details"><td colspan="{len(columns) + 1}">{details}</td></tr>'
    cells = "".join(_cell(row.cells.get(column)) for column in columns)
    classes = " ".join(trait for trait, holds in traits.items() if holds)
    return f'<tbody class="{classes}"><tr><th scope="row">{name}</th>{cells}</tr>{details}</tbody>'


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "<td>-</td>"
    causes = dict.fromkeys(filter(None, map(_cause_label, cell.tests)))
    warnings = dict.fromkeys(code for test in cell.tests for code in _warning_codes(test))
    codes = [element("code", each) for each in causes]
    codes += [element("code", each, "warning") for each in warnings]
    return f'<td class="{escape(cell.state)}">{escape(cell)}{"".join(codes)}</td>'


def _cause_label(test: TestRecord) -> str:
    """The code of what failed the test, or the kind of failure where there is no code."""
    if test.outcome in ("passed", "xpassed"):
        return ""
    if cause := cause_of(test):
        return cause.code or f"{cause.phase} error"
    if test.outcome == "skipped":
        return ""
    if any(each.regressed for each in test.baseline_changes):
        return "regressed"
    return "mismatch" if test.mismatches else ""


def _warning_codes(test: TestRecord) -> list[str]:
    return [each.code or "warning" for each in test.diagnostics if each.severity == "warning"]
