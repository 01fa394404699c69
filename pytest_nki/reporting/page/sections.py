"""The sections below the matrix that every run can have."""

from pytest_nki.reporting.markup import TableRow, text_list, text_table
from pytest_nki.reporting.matrix import Matrix, Row, name_columns
from pytest_nki.reporting.summary import change_columns, launch_lines, notices_of


def baseline_changes(matrix: Matrix) -> str:
    """Grouped by test, with the tests that regressed first."""
    groups = [(row.name, _changes_of(row)) for row in matrix.rows]
    groups.sort(key=lambda group: not any(each.is_bad_news for each in group[1]))
    headings = "Benchmark", "Metric", "Baseline", "This run", "Change", "Ran on"
    return text_table(headings, dict(groups))


def _changes_of(row: Row) -> list[TableRow]:
    shared = row.shared(
        lambda test: (
            ((each.name, each.metric, *change_columns(each)), each.regressed)
            for each in test.baseline_changes
        )
    )
    rows = [
        TableRow((*cells, name_columns(column for column, _ in results)), regressed)
        for (cells, regressed), results in shared.items()
    ]
    return sorted(rows, key=lambda each: not each.is_bad_news)


def notices(matrix: Matrix) -> str:
    return text_list(notices_of(matrix.runs), "notices")


def runs(matrix: Matrix) -> str:
    rows = []
    for run in matrix.runs:
        versions = {f"{k} {v}" for each in run.all_launches() for k, v in each.versions.items()}
        status = "unfinished" if run.exit_status is None else run.exit_status
        tools = ", ".join([f"pytest-nki {run.plugin_version}", *sorted(versions)])
        cells = run.label, run.started, f"{run.duration_s:,.1f} s", len(run.tests), status, tools
        rows.append(TableRow(cells, run.exit_status != 0))
    headings = "Run", "Started", "Took", "Results", "Exit status", "Versions"
    return text_list(launch_lines(matrix.runs), "launches") + text_table(headings, {"": rows})
