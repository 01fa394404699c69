"""The HTML report: one file that loads nothing else."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from importlib import resources

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.records import LaunchRecord, MismatchRecord, TestRecord
from pytest_nki.core.text import plural
from pytest_nki.reporting.heat_map import heat_map_figure
from pytest_nki.reporting.markup import clipped, element, escape, result_title
from pytest_nki.reporting.matrix import Column, Matrix, Row
from pytest_nki.reporting.run_record import RunRecord, reason_is_news
from pytest_nki.reporting.summary import change_columns, launch_lines, notices_of, verdict_of

_OPEN_ROWS = 3
_LONGEST_TEXT = 20_000
_MOST_LAUNCHES = 10

_FILTERS = """<div id="filters" hidden>
<input id="search" type="search" placeholder="Filter by test, code or message" aria-label="Filter">
<select id="show" aria-label="Tests to show"><option value="">All tests</option>
<option value="failing">Failing</option><option value="differs">Columns disagree</option>
<option value="warns">With warnings</option><option value="expected">Expected failures</option>
<option value="skips">Skipped somewhere</option></select>
<output id="count"></output></div>"""


def render_html(matrix: Matrix) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    policy = (
        "default-src 'none'; img-src data:; "
        f"style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    )
    verdict = verdict_of(matrix)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        element("title", f"NKI kernels: {verdict}"),
        f"<style>{style}</style></head><body><h1>NKI kernel tests</h1>",
        element("p", verdict, "verdict failed" if matrix.failed else "verdict"),
        _list(matrix.problems, "problems"),
        _list(launch_lines(matrix.runs), "launches"),
        _folded("Notices", _list(notices_of(matrix.runs), "notices")),
        _folded("Runs", _runs_table(matrix.runs)),
        _folded("Baseline changes", _baselines_table(matrix)),
        *_matrix_table(matrix),
        f"<script>{script}</script></body></html>\n",
    ]
    return "\n".join(filter(None, parts))


def _asset(name: str) -> str:
    return resources.files("pytest_nki.reporting").joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _list(lines: Iterable[str], css_class: str) -> str:
    items = "".join(element("li", line) for line in lines)
    return f'<ul class="{css_class}">{items}</ul>' if items else ""


def _folded(title: str, content: str) -> str:
    return f"<details><summary>{title}</summary>{content}</details>" if content else ""


def _table(headings: Iterable[str], rows: Iterable[tuple[Iterable[object], bool]]) -> str:
    """Each row is its cells and whether it is bad news."""
    body = "".join(
        ('<tr class="failed">' if bad else "<tr>")
        + "".join(element("td", cell) for cell in cells)
        + "</tr>"
        for cells, bad in rows
    )
    head = "".join(element("th", heading) for heading in headings)
    return f'<table class="facts"><tr>{head}</tr>{body}</table>' if body else ""


def _runs_table(runs: Iterable[RunRecord]) -> str:
    rows = []
    for run in runs:
        versions = {f"{k} {v}" for each in run.all_launches() for k, v in each.versions.items()}
        status = "unfinished" if run.exit_status is None else run.exit_status
        tools = ", ".join([f"pytest-nki {run.plugin_version}", *sorted(versions)])
        cells = run.label, run.started, f"{run.duration_s:,.1f} s", len(run.tests), status, tools
        rows.append((cells, run.exit_status != 0))
    return _table(("Run", "Started", "Took", "Results", "Exit status", "Versions"), rows)


def _baselines_table(matrix: Matrix) -> str:
    rows = [
        ((test.name, column, each.name, each.metric, *change_columns(each)), each.regressed)
        for column, test in matrix.results()
        for each in test.baseline_changes
    ]
    rows.sort(key=lambda row: not row[1])
    return _table(("Test", "Ran on", "Benchmark", "Metric", "Baseline", "Measured", "Change"), rows)


def _matrix_table(matrix: Matrix) -> Iterator[str]:
    if not matrix.rows:
        return
    yield _FILTERS
    yield '<table id="matrix"><colgroup><col>'
    yield "".join('<col class="hardware">' if c.hardware else "<col>" for c in matrix.columns)
    yield '</colgroup><thead><tr><th scope="col">Test</th>'
    for column in matrix.columns:
        counts = matrix.totals[column]
        totals = "".join(element("small", f"{counts[s]:,} {s}") for s in matrix.states if counts[s])
        kind = element("span", column.kind, "kind hardware" if column.hardware else "kind")
        yield f'<th scope="col">{escape(column.device)}{kind}{totals}</th>'
    yield "</tr></thead>"
    for index, row in enumerate(matrix.rows):
        yield _row(row, matrix.columns, is_open=row.failing and index < _OPEN_ROWS)
    yield '</table><button id="more" hidden>Show more</button>'


def _row(row: Row, columns: list[Column], *, is_open: bool) -> str:
    results = list(row.results())
    states = {cell.state for cell in row.cells.values()}
    traits = {
        "failing": row.failing,
        "differs": row.differs,
        "warns": any(d.severity == "warning" for _, test in results for d in test.diagnostics),
        "expected": "xfailed" in states,
        "skips": "skipped" in states,
    }
    name = escape(row.name)
    details = "".join(_result(column, test) for column, test in results if _has_details(test))
    if details:
        name = f'<button aria-expanded="{str(is_open).lower()}">{name}</button>'
        details = f'<tr class="details"><td colspan="{len(columns) + 1}">{details}</td></tr>'
    cells = "".join(
        element("td", cell, cell.state) if (cell := row.cells.get(column)) else "<td>-</td>"
        for column in columns
    )
    classes = " ".join(trait for trait, holds in {**traits, "open": is_open}.items() if holds)
    return f'<tbody class="{classes}"><tr><th scope="row">{name}</th>{cells}</tr>{details}</tbody>'


def _has_details(test: TestRecord) -> bool:
    return bool(
        test.reason
        or test.diagnostics
        or test.mismatches
        or test.baseline_changes
        or test.artifacts
    )


def _result(column: Column, test: TestRecord) -> str:
    parts = [element("h2", result_title(column, test), test.outcome)]
    if reason_is_news(test):
        parts.append(element("pre", clipped(test.reason, _LONGEST_TEXT)))
    parts += map(_diagnostic, test.diagnostics)
    parts += map(_mismatch, test.mismatches)
    changes = [
        ((each.name, each.metric, *change_columns(each)), each.regressed)
        for each in test.baseline_changes
    ]
    parts.append(_table(("Benchmark", "Metric", "Baseline", "Measured", "Change"), changes))
    facts = [f"{test.nodeid} took {test.duration_s:.3g} s"]
    facts += map(_launch_text, test.launches[:_MOST_LAUNCHES])
    if rest := test.launches[_MOST_LAUNCHES:]:
        facts.append(plural(len(rest), "more launch", "more launches"))
    if test.artifacts:
        facts.append(f"kept: {test.artifacts}")
    return f"<section>{''.join(parts)}{_list(facts, 'trailer')}</section>"


def _diagnostic(diagnostic: Diagnostic) -> str:
    headline, *lines = clipped(str(diagnostic), _LONGEST_TEXT).split("\n")
    source = f"   {diagnostic.location.line} | " if diagnostic.location else None
    body = "&#10;".join(
        element("mark", line) if source and line.startswith(source) else escape(line)
        for line in lines
    )
    return (
        f'<div class="finding {diagnostic.severity}-level">'
        f"{element('strong', headline)}<pre>{body}</pre></div>"
    )


def _mismatch(mismatch: MismatchRecord) -> str:
    headline, _, rest = clipped(mismatch.report, _LONGEST_TEXT).partition("\n")
    content = element("strong", headline) + heat_map_figure(mismatch) + element("pre", rest)
    return f'<div class="finding">{content}</div>'


def _launch_text(launch: LaunchRecord) -> str:
    facts = [launch.backend, launch.device, f"LNC {launch.lnc}", launch.core]
    if launch.neff_cached is not None:
        facts.append("cached NEFF" if launch.neff_cached else "fresh NEFF")
    if launch.latency_ms is not None:
        facts.append(f"{launch.latency_ms:.4g} ms")
    if not launch.executed:
        facts.append("not run")
    return f"{launch.kernel}: {', '.join(filter(None, facts))}"
