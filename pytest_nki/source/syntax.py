"""Reads and parses source that Python has already imported."""

import ast
import linecache
import warnings


def text_of(path: str) -> str:
    """The file's text, or what a notebook or a replay holds for it. Empty if there is none."""
    return "".join(linecache.getlines(path))


def parse_quietly(text: str) -> ast.Module:
    """Gives no warnings, since the import has given them once already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def tree_of(text: str) -> ast.Module:
    """An empty module if the text does not parse, as when a file was edited after its import."""
    try:
        return parse_quietly(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
