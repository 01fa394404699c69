"""Finds the name that a line assigns to, by which reports call a tile that has no other."""

import ast
import functools

from pytest_nki.source.syntax import text_of, tree_of


def name_assigned_at(path: str, line: int) -> str:
    """The target as it is written, such as ``tiles[i]``. Empty if the line assigns nothing."""
    return _names_by_line(text_of(path)).get(line, "")


@functools.lru_cache(maxsize=64)
def _names_by_line(text: str) -> dict[int, str]:
    lines = [line.encode() for line in text.split("\n")]  # a node's columns count bytes
    names: dict[int, str] = {}
    for node in ast.walk(tree_of(text)):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            is_single = isinstance(target, ast.Name | ast.Attribute | ast.Subscript)
            if is_single and target.lineno == target.end_lineno:
                written = lines[target.lineno - 1][target.col_offset : target.end_col_offset]
                names.setdefault(target.lineno, written.decode())
        elif isinstance(node, ast.keyword) and node.arg:
            # An argument that starts a line, as in a call that builds a record of tiles.
            before = lines[node.lineno - 1][: node.col_offset]
            if not before.strip():
                names.setdefault(node.lineno, node.arg)
    return names
