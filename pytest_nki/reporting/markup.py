"""HTML pieces for the page and for GitHub's step summary."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pytest_nki.core.records import TestRecord
from pytest_nki.core.text import printable
from pytest_nki.reporting.matrix import Column


def escape(text: object) -> str:
    """Newlines go too: in Markdown, a blank line would end the HTML block and revive markup."""
    return html.escape(printable(str(text))).replace("\n", "&#10;")


def element(name: str, text: object, css_class: str = "") -> str:
    attribute = f' class="{escape(css_class)}"' if css_class else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def result_title(column: Column, test: TestRecord) -> str:
    return f"{test.outcome} on {column}"


def clipped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}... ({len(text) - limit:,} more characters)"


def text_list(lines: Iterable[str], css_class: str) -> str:
    """A bulleted list, or nothing if there are no lines."""
    items = "".join(element("li", line) for line in lines)
    return f'<ul class="{css_class}">{items}</ul>' if items else ""


def _with_code(text: object) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


class TableRow(NamedTuple):
    cells: Iterable[object]
    is_bad_news: bool = False
    quotes_code: bool = False  # in backticks


def text_table(headings: Sequence[str], groups: Mapping[str, Iterable[TableRow]]) -> str:
    """A table of text, with each group of rows under its title. An empty title is left out."""
    bodies = []
    for title, rows in groups.items():
        body = "".join(
            ('<tr class="failed">' if row.is_bad_news else "<tr>")
            + "".join(
                f"<td>{(_with_code if row.quotes_code else escape)(cell)}</td>"
                for cell in row.cells
            )
            + "</tr>"
            for row in rows
        )
        if body and title:
            heading = f'<th scope="rowgroup" colspan="{len(headings)}">{escape(title)}</th>'
            body = f"<tr>{heading}</tr>{body}"
        if body:
            bodies.append(f"<tbody>{body}</tbody>")
    head = "".join(element("th", heading) for heading in headings)
    if not bodies:
        return ""
    return f'<table class="facts"><thead><tr>{head}</tr></thead>{"".join(bodies)}</table>'
