"""The variables of the ``for`` loops around a line."""

import ast
import functools

from pytest_nki.source.syntax import text_of, tree_of


def loop_variables_at(path: str, line: int) -> tuple[str, ...]:
    """The outermost first. Empty if the source cannot be read."""
    names = (
        name
        for first, last, targets in _loops_in(text_of(path))
        if first <= line <= last
        for name in targets
    )
    return tuple(dict.fromkeys(name for name in names if name != "_"))


@functools.lru_cache(maxsize=64)
def _loops_in(text: str) -> list[tuple[int, int, list[str]]]:
    loops = []
    for node in ast.walk(tree_of(text)):
        if isinstance(node, ast.For | ast.ListComp):
            targets = (
                [node.target]
                if isinstance(node, ast.For)
                else [each.target for each in node.generators]
            )
            parts = (part for target in targets for part in ast.walk(target))
            names = [part.id for part in parts if isinstance(part, ast.Name)]
            loops.append((node.lineno, node.end_lineno or node.lineno, names))
    return sorted(loops)
