"""The user's functions and classes that a kernel names, directly or through others.

Like NKI's parser, this follows every name, whether or not its branch is taken.
"""

import ast
import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType, ModuleType

from pytest_nki.core.closures import closure_of
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.source.definitions import body_nodes, definition_of, dotted_name

_NOT_KERNEL_CODE = sys.stdlib_module_names | {
    *("nki", "neuronxcc", "pytest_nki", "pytest", "_pytest"),
    *("numpy", "ml_dtypes", "torch", "jax"),
}
_CODE = (FunctionType, type)
_METHODS = (MethodType, classmethod, staticmethod)
_CONSTRUCTORS = ("__init__", "__post_init__")
_Binding = tuple[dict[str, object], str, object]


@dataclass(frozen=True)
class Reached:
    target: FunctionType | type
    named_at: tuple[SourceLine, ...]  # the lines that lead here from the kernel, innermost first


@dataclass(frozen=True)
class _Mentions:
    names: dict[tuple[str, ...], int]  # each dotted name that is not local, and its first line
    attributes: dict[str, int]


@dataclass
class Reach:
    reached: list[Reached]  # the kernel first
    bindings: list[_Binding]  # the names that were followed, and what each stood for


def is_current(bindings: Iterable[_Binding]) -> bool:
    """False once a test has replaced one of the functions."""
    return all(namespace.get(name) is value for namespace, name, value in bindings)


def reach_of(kernel: FunctionType, arguments: Iterable[object] = ()) -> Reach:
    """``arguments`` are the functions and the classes among its arguments.

    Which class an object has is not known before the kernel runs, so a method counts once its
    class is reached and any reached function mentions its name.
    """
    found: dict[object, Reached] = {kernel: Reached(kernel, ())}
    waiting = deque(found.values())
    classes: list[type] = []
    bindings: list[_Binding] = []
    attributes: dict[str, tuple[SourceLine, ...]] = {"__call__": ()}

    def add(value: object, named_at: tuple[SourceLine, ...]) -> None:
        target = users_code(value)
        if target is not None and target not in found:
            found[target] = Reached(target, named_at)
            waiting.append(found[target])

    for argument in arguments:
        add(argument, ())
    while waiting:
        reached = waiting.popleft()
        if isinstance(reached.target, type):
            classes.append(kind := reached.target)
            for name, named_at in attributes.items():
                add(inspect.getattr_static(kind, name, None), named_at)
            continue
        code = reached.target.__code__
        mentions = _mentions_in(code, code.co_filename)
        for path, line in mentions.names.items():
            named_at = (SourceLine(code.co_filename, line, code.co_name), *reached.named_at)
            for value in _named_by(reached.target, path, bindings):
                add(value, named_at)
        for name in sorted(mentions.attributes.keys() - attributes.keys()):
            here = SourceLine(code.co_filename, mentions.attributes[name], code.co_name)
            attributes[name] = (here, *reached.named_at)
            for kind in classes:
                add(inspect.getattr_static(kind, name, None), attributes[name])
    return Reach(list(found.values()), bindings)


def names_reached(function: object) -> set[str]:
    """The last part of each dotted name in all that a function reaches."""
    kernel = users_code(function)
    reached = reach_of(kernel).reached if isinstance(kernel, FunctionType) else []
    codes = (each.target.__code__ for each in reached if isinstance(each.target, FunctionType))
    return {path[-1] for code in codes for path in _mentions_in(code, code.co_filename).names}


def users_code(value: object) -> FunctionType | type | None:
    """The function or class behind a value, through wrappers. None for a library's."""
    if not isinstance(value, _CODE) or (type(value) is FunctionType and value.__dict__):
        inner = _inside(value)
        if inner is not None and inner is not value:
            return users_code(inner)
    if not isinstance(value, _CODE):
        return None
    return None if str(value.__module__).partition(".")[0] in _NOT_KERNEL_CODE else value


def _inside(wrapper: object) -> object:
    if isinstance(wrapper, functools.partial):
        return wrapper.func
    if isinstance(wrapper, property):
        return wrapper.fget
    if isinstance(wrapper, _METHODS):
        return wrapper.__func__
    return getattr(wrapper, "__dict__", {}).get("__wrapped__") if callable(wrapper) else None


def _named_by(
    function: FunctionType, path: tuple[str, ...], bindings: list[_Binding]
) -> Iterator[object]:
    """What a dotted name may call: its value, a class on the way, or the items of a table."""

    def look_up(namespace: dict[str, object], name: str) -> object:
        if users_code(found := namespace.get(name)):
            bindings.append((namespace, name, found))
        return found

    if path[0] in function.__code__.co_freevars:
        value = closure_of(function).get(path[0])
    else:
        value = look_up(function.__globals__, path[0])
    for attribute in path[1:]:
        if not isinstance(value, ModuleType):
            yield value if isinstance(value, type) else type(value)
            return
        value = look_up(vars(value), attribute)
    yield value
    if isinstance(value, type):
        yield from (inspect.getattr_static(value, name, None) for name in _CONSTRUCTORS)
    elif isinstance(value, dict | list | tuple):
        yield from filter(callable, value.values() if isinstance(value, dict) else value)
    else:
        yield type(value)


# Code objects compare equal across files, hence the file's name.
@functools.lru_cache(maxsize=4096)
def _mentions_in(code: CodeType, filename: str) -> _Mentions:
    mentions = _Mentions({}, {})
    if (definition := definition_of(code)) is None:
        return mentions
    local = {*code.co_varnames, *code.co_cellvars}
    prefixes: set[ast.AST] = set()  # `Config` in `Config.SIZE` constructs nothing
    for node in body_nodes(definition):
        if isinstance(node, ast.Attribute):
            mentions.attributes.setdefault(node.attr, node.lineno)
            prefixes.add(node.value)
        if isinstance(node, ast.Attribute | ast.Name) and node not in prefixes:
            path = dotted_name(node)
            if path and path[0] not in local:
                mentions.names.setdefault(path, node.lineno)
    return mentions
