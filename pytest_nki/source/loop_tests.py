"""Tells the test of a ``while`` from other places where Python asks for a value's truth."""

import ast
from functools import lru_cache
from types import CodeType

from pytest_nki.source.definitions import body_nodes, definition_of


def is_test_of_while(code: CodeType, line: int) -> bool:
    """Whether the truth of a value on this line decides that a ``while`` goes on.

    With no source to read it is taken to, since a loop is the only legal use of a register's.
    """
    if _loop_tested_at(code, line) is not None:
        return True
    # A lambda or a comprehension has no statements.
    return definition_of(code) is None and not code.co_name.startswith("<")


@lru_cache(maxsize=1024)
def lines_if_left_early(code: CodeType, line: int) -> range | None:
    """The lines of that ``while``, if it can end without the value being found false."""
    loop = _loop_tested_at(code, line)
    if loop is None:
        return None
    jumps = any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))
    if not (jumps or isinstance(loop.test, ast.BoolOp)):
        return None
    return range(loop.lineno, (loop.body[-1].end_lineno or loop.lineno) + 1)


@lru_cache(maxsize=1024)
def _loop_tested_at(code: CodeType, line: int) -> ast.While | None:
    definition = definition_of(code)
    loops = (
        node
        for node in (body_nodes(definition) if definition else ())
        if isinstance(node, ast.While)
        and node.lineno <= line <= (node.test.end_lineno or node.lineno)
        and not any(map(_chooses_or_negates, ast.walk(node.test)))
    )
    return next(loops, None)


def _chooses_or_negates(node: ast.AST) -> bool:
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.IfExp)
