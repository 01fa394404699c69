"""The variables of the ``for`` loops around a line."""

import ast
import functools
import linecache
import warnings


def loop_variables_at(path: str, line: int) -> tuple[str, ...]:
    """The outermost first. Empty if the source cannot be read."""
    names = (
        name
        for first, last, targets in _loops_in("".join(linecache.getlines(path)))
        if first <= line <= last
        for name in targets
    )
    return tuple(dict.fromkeys(name for name in names if name != "_"))


@functools.lru_cache(maxsize=64)
def _loops_in(text: str) -> list[tuple[int, int, list[str]]]:
    try:
        # The import has given any warning once already.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    loops = []
    for node in ast.walk(tree):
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
