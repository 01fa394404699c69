"""HTML pieces for the page and for GitHub's step summary."""

import html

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
