"""Finds the syntax tree of a function that Python has already compiled."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from pytest_nki.source.syntax import text_of, tree_of

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definition_of(code: CodeType) -> Definition | None:
    """None if the source is not to be had, or no longer defines the function on that line."""
    found = _definitions_in(text_of(code.co_filename)).get((code.co_name, code.co_firstlineno), [])
    return found[0] if len(found) == 1 else None  # two lambdas on a line cannot be told apart


@lru_cache(maxsize=16)
def _definitions_in(text: str) -> dict[tuple[str, int], list[Definition]]:
    tree = tree_of(text)
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(tree) if "lambda" in text else _statements(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min(each.lineno for each in (node, *node.decorator_list))
            found.setdefault((node.name, first_line), []).append(node)
    return found


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Several times faster than ``ast.walk``, since it does not enter expressions."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield child
            yield from _statements(child)


def body_nodes(definition: Definition) -> Iterator[ast.AST]:
    """Every node of the body in the order of the source, except annotations, which never run."""
    body = definition.body
    waiting: list[ast.AST] = [*reversed(body)] if isinstance(body, list) else [body]
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, ast.Name | ast.Constant):
            skipped = (getattr(node, "annotation", None), getattr(node, "returns", None))
            waiting += reversed(
                [each for each in ast.iter_child_nodes(node) if each not in skipped]
            )


def dotted_name(node: ast.AST) -> tuple[str, ...]:
    """("nl", "add") for ``nl.add``. Empty for anything but a name and its attributes."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return (node.id, *reversed(attributes)) if isinstance(node, ast.Name) else ()
