"""Reads from the source what a piece of test code is prepared to catch."""

import ast
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from pytest_nki.core.errors import NkiError, NkiSetupError
from pytest_nki.source.syntax import text_of, tree_of

_MAKERS_OF_RAISES = ("_pytest", "pytest", "unittest", "numpy")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def code_of(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def raises_blocks_around(frame: FrameType, line: int) -> Iterator[ast.withitem]:
    """Each ``with pytest.raises(...)``, however it is spelled, whose body holds the line."""
    for node in _nodes_around(frame.f_code, line):
        if isinstance(node, ast.With):
            for item in node.items:
                manager = item.context_expr
                value = _value_of(manager.func if isinstance(manager, ast.Call) else manager, frame)
                maker = value if hasattr(value, "__name__") else type(value)
                package = str(getattr(maker, "__module__", "")).partition(".")[0]
                if package in _MAKERS_OF_RAISES and "raises" in maker.__name__.lower():
                    yield item


def is_prepared_for(
    error: NkiError, sites: Iterable[tuple[FrameType, int]], parameters: Iterable[object]
) -> bool:
    """Whether the test names this error's code, or asks for a set-up error in these words."""
    texts = [each for each in parameters if isinstance(each, str)]
    for frame, line in sites:
        for block in raises_blocks_around(frame, line):
            given = _arguments_of(block)
            if len(given) > 1 and _value_of(given[0], frame) is NkiSetupError:
                return True
        for function in _nodes_around(frame.f_code, line):
            if isinstance(function, _Function):
                texts += _strings_in(function)
    return bool(error.code) and any(str(error.code) in text for text in texts)


def accepts_any_error(frame: FrameType, line: int) -> bool:
    """Whether the line is in a ``pytest.raises(NkiError)`` that looks no closer at its catch."""
    return any(
        block.optional_vars is None
        and len(given := _arguments_of(block)) == 1
        and any(_value_of(given[0], frame) is kind for kind in (NkiError, Exception, BaseException))
        for block in raises_blocks_around(frame, line)
    )


def asks_futures_for_errors(function: Any) -> bool:
    """Whether the function calls ``future.exception()``, which leaves no trace on the error."""
    code = code_of(function)
    return code is not None and any(
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr == "exception"
        and not node.args  # as a logger's would have
        for definition in _nodes_around(code, code.co_firstlineno)
        if isinstance(definition, _Function)
        for node in ast.walk(definition)
    )


def _arguments_of(block: ast.withitem) -> list[ast.AST]:
    call = block.context_expr
    return [*call.args, *call.keywords] if isinstance(call, ast.Call) else []


def _strings_in(function: _Function) -> Iterator[str]:
    docstring = ast.get_docstring(function, clean=False)
    for node in ast.walk(function):
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node.value != docstring
        ):
            yield node.value


def _nodes_around(code: CodeType, line: int) -> Iterator[ast.stmt]:
    for first, last, node in _blocks_of(text_of(code.co_filename)):
        if code.co_firstlineno <= first <= line <= last:
            yield node


@functools.lru_cache(maxsize=16)
def _blocks_of(source: str) -> list[tuple[int, int, ast.stmt]]:
    """The functions and ``with`` blocks, each with its first and last line."""
    return [
        (min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]), end, node)
        for node in ast.walk(tree_of(source))
        if isinstance(node, ast.With | _Function) and (end := node.end_lineno)
    ]


def _value_of(expression: ast.AST, frame: FrameType) -> Any:
    """The value of a name or a dotted name, else None."""
    if isinstance(expression, ast.Attribute):
        return getattr(_value_of(expression.value, frame), expression.attr, None)
    if isinstance(expression, ast.Name):
        return frame.f_locals.get(expression.id, frame.f_globals.get(expression.id))
    return None
