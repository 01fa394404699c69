"""Reads source files, and indexes the functions in them."""

import ast
import functools
import linecache
import os
import tokenize
from collections.abc import Iterator
from typing import Any

from pytest_nki.source.syntax import parse_quietly
from pytest_nki.transport.definitions import (
    LAMBDA,
    Definition,
    definitions_in,
    split_lines,
)


class SourceFile:
    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self.lines = split_lines(text)
        self.imported_names: list[str] = []
        self._definitions: dict[bool, list[Definition]] = {}

    def definitions_named(self, name: str) -> list[Definition]:
        # Looking for lambdas means visiting every expression, which most files are spared.
        lambdas = name == LAMBDA
        if lambdas not in self._definitions:
            tree = parse_quietly(self.text)
            self.imported_names = sorted(set(_names_imported_by(tree)))
            self._definitions[lambdas] = list(definitions_in(tree, lambdas=lambdas))
        return [each for each in self._definitions[lambdas] if each.name == name]


def read_source(path: str, namespace: dict[str, Any]) -> SourceFile | None:
    """The file as it is now, or the text that a notebook, an archive or a replay holds for it."""
    entry: tuple[Any, ...] = linecache.cache.get(path, ())
    is_pinned = len(entry) == 4 and entry[1] is None
    if not is_pinned:
        try:
            status = os.stat(path)
            return _from_disk(path, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))
        except (OSError, SyntaxError, ValueError):
            pass
    text = "".join(linecache.getlines(path, namespace))
    return _from_text(path, text) if text else None


@functools.lru_cache(maxsize=1024)
def _from_disk(path: str, stamp: tuple[int, ...]) -> SourceFile:
    with tokenize.open(path) as stream:
        return _from_text(path, stream.read())


_from_text = functools.lru_cache(maxsize=1024)(SourceFile)


def forget_stamps() -> None:
    """Two quick writes can leave a file with one time stamp."""
    _from_disk.cache_clear()


def _names_imported_by(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            names = (alias.asname or alias.name.partition(".")[0] for alias in child.names)
            yield from (name for name in names if name != "*")
        elif not isinstance(
            child, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        ):
            yield from _names_imported_by(child)
