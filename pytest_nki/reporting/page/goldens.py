"""The goldens that ``--nki-update`` wrote, with a map of what changed in each."""

from pytest_nki.reporting.golden_changes import change_lines, changes_in
from pytest_nki.reporting.markup import element
from pytest_nki.reporting.matrix import Column, Matrix, name_columns
from pytest_nki.reporting.page.heat_map import heat_map_figure


def golden_changes(matrix: Matrix) -> str:
    columns: dict[tuple[str, str], list[Column]] = {}
    for column, _, change in changes_in(matrix):
        text = element("pre", "\n".join(change_lines(change)))
        figures = "".join(heat_map_figure(each, "changed") for each in change.mismatches)
        columns.setdefault((change.golden, text + figures), []).append(column)
    return "".join(
        '<div class="finding warning-level">'
        f"{element('strong', f'{golden} on {name_columns(each)}')}"
        f'<div class="beside">{content}</div></div>'
        for (golden, content), each in columns.items()
    )
