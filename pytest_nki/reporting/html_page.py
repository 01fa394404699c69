"""The HTML report: one file that loads nothing else."""

import base64
import hashlib
from collections.abc import Callable
from importlib import resources

from pytest_nki.reporting.markup import element, text_list
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.page import sections
from pytest_nki.reporting.page.goldens import golden_changes
from pytest_nki.reporting.page.matrix_table import matrix_table
from pytest_nki.reporting.page.mutants import surviving_mutants
from pytest_nki.reporting.page.timelines import timelines
from pytest_nki.reporting.summary import verdict_of

# What follows the matrix, by title. A section that comes out empty is left off the page.
_SECTIONS: dict[str, Callable[[Matrix], str]] = {
    "Golden changes": golden_changes,
    "Baseline changes": sections.baseline_changes,
    "Mutants": surviving_mutants,
    "Estimated timelines": timelines,
    "Notices": sections.notices,
    "Runs": sections.runs,
}


def render_html(matrix: Matrix) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    verdict = verdict_of(matrix)
    shown = {title: content for title, render in _SECTIONS.items() if (content := render(matrix))}
    links = "".join(f'<a href="#{_anchor(title)}">{title}</a>' for title in shown)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        element("title", f"NKI kernels: {verdict}"),
        f"<style>{style}</style></head><body>",
        f"<header><h1>NKI kernel tests</h1><nav>{links}</nav></header>",
        element("p", verdict, "verdict failed" if matrix.failed else "verdict"),
        text_list(matrix.problems, "problems"),
        *matrix_table(matrix),
        *(
            f'<section id="{_anchor(title)}"><h2>{title}</h2>{content}</section>'
            for title, content in shown.items()
        ),
        f"<script>{script}</script></body></html>\n",
    ]
    return "\n".join(filter(None, parts))


def _anchor(title: str) -> str:
    return title.lower().replace(" ", "-")


def _asset(name: str) -> str:
    return resources.files("pytest_nki.reporting.page").joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
