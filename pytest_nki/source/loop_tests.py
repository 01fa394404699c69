"""Tells the test of a ``while`` from other places where Python asks for a value's truth."""

import ast
from functools import lru_cache
from types import CodeType

from pytest_nki.source.definitions import body_nodes, definition_of


@lru_cache(maxsize=1024)
def is_test_of_while(code: CodeType, line: int) -> bool:
    """Whether the truth of a value on this line decides that a ``while`` goes on.

    With no source to read it is taken to, since a loop is the only legal use of a register's.
    """
    definition = definition_of(code)
    if definition is None:
        return not code.co_name.startswith("<")  # a lambda or a comprehension has no statements
    return any(
        isinstance(node, ast.While)
        and node.lineno <= line <= (node.test.end_lineno or node.lineno)
        and not any(map(_chooses_or_negates, ast.walk(node.test)))
        for node in body_nodes(definition)
    )


def _chooses_or_negates(node: ast.AST) -> bool:
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.IfExp)
