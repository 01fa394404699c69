"""Finds the text of a live function, and proves that it is the text that was imported."""

import ast
import functools
import hashlib
import inspect
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from pytest_nki.core.diagnostic import display_path
from pytest_nki.transport.definitions import Definition, FunctionNode, compile_definition
from pytest_nki.transport.origins import package_of
from pytest_nki.transport.packed import CannotTravelError
from pytest_nki.transport.reach import Reach, reach_of
from pytest_nki.transport.source_files import SourceFile, forget_stamps, read_source

_KIND_FLAGS = (
    inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
)
_SHAPE = (
    "co_code",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_cellvars",
    "co_argcount",
    "co_posonlyargcount",
    "co_kwonlyargcount",
)
# The global through which rewritten assertions reach pytest's rewriter.
_REWRITER = "@pytest_ar"


@dataclass(frozen=True)
class FunctionSource:
    file: SourceFile
    place: dict[str, Any]
    digest: str
    reach: Reach
    proven: bool  # False: an import hook that we cannot repeat changed the code


# By identity: code objects from different files can be equal.
_sources: dict[int, FunctionSource] = {}


def source_of(function: FunctionType) -> FunctionSource:
    code = function.__code__
    if id(code) not in _sources:
        try:
            found = _find(function)
        except CannotTravelError:
            forget_stamps()
            found = _find(function)
        _sources[id(code)] = found
        weakref.finalize(code, _sources.pop, id(code), None).atexit = False
    return _sources[id(code)]


def _find(function: FunctionType) -> FunctionSource:
    code, namespace = function.__code__, function.__globals__
    file = read_source(_path_of(function), namespace)
    if file is None:
        raise CannotTravelError(f"has no source file (it comes from {code.co_filename})")
    try:
        candidates = file.definitions_named(code.co_name)
    except (SyntaxError, ValueError):
        candidates = []
    # An edit elsewhere in the file moves a function and leaves it good.
    candidates.sort(key=lambda each: abs(each.first_line - code.co_firstlineno))
    cannot_repeat_import = _has_unknown_loader(namespace)
    for definition in candidates:
        try:
            node = definition.parse(file.lines)
            clean = _compile(definition, node, file, code, functools.partial(_add_imports, file))
        except SyntaxError:
            continue
        try:
            variants = itertools.chain([clean], _variants(definition, file, code, namespace))
            if _shape(code) in map(_shape, variants):
                return _describe(definition, node, file, clean, proven=True)
        except (AttributeError, TypeError):  # pytest's rewriter is not a public interface
            cannot_repeat_import = True
        if cannot_repeat_import and definition.first_line == code.co_firstlineno:
            return _describe(definition, node, file, clean, proven=False)
    raise CannotTravelError(
        f"is no longer what {display_path(file.path)} says: the file was edited after its import"
    )


def _path_of(function: FunctionType) -> str:
    # A cached .pyc that was copied with its project still names the old checkout.
    compiled_as, loaded_from = function.__code__.co_filename, function.__globals__.get("__file__")
    if isinstance(loaded_from, str) and os.path.basename(loaded_from) == os.path.basename(
        compiled_as
    ):
        return loaded_from
    return compiled_as


def _compile(
    definition: Definition,
    node: FunctionNode,
    file: SourceFile,
    live: CodeType,
    prepare: Callable[[ast.Module], None] | None,
) -> CodeType:
    return compile_definition(
        definition, node, file.path, live.co_freevars, optimize=sys.flags.optimize, prepare=prepare
    )


def _variants(
    definition: Definition, file: SourceFile, live: CodeType, namespace: dict[str, Any]
) -> Iterator[CodeType]:
    """What pytest makes of the text, and what a notebook does, which compiles each statement."""
    if _REWRITER in namespace:
        rewrite = functools.partial(_rewrite_assertions, file, namespace)
        yield _compile(definition, definition.parse(file.lines), file, live, rewrite)
    yield _compile(definition, definition.parse(file.lines), file, live, None)


def _add_imports(file: SourceFile, module: ast.Module) -> None:
    # Python compiles `name.method()` differently if the module imports `name`.
    if file.imported_names:
        module.body[:0] = ast.parse("import " + ", ".join(file.imported_names)).body


def _rewrite_assertions(file: SourceFile, namespace: dict[str, Any], module: ast.Module) -> None:
    _add_imports(file, module)
    config = getattr(namespace.get("__loader__"), "config", None)
    namespace[_REWRITER].rewrite_asserts(module, file.text.encode(), file.path, config)


def _has_unknown_loader(namespace: dict[str, Any]) -> bool:
    loader = namespace.get("__loader__")
    home = package_of(type(loader).__module__)
    return home not in ("builtins", "_frozen_importlib_external", "zipimport", "_pytest")


def _shape(value: object) -> object:
    """Everything about a code object but where it stands."""
    if isinstance(value, CodeType):
        fields = [getattr(value, name) for name in _SHAPE]
        handlers = getattr(value, "co_exceptiontable", b"")
        return fields, handlers, value.co_flags & _KIND_FLAGS, _shape(value.co_consts)
    if isinstance(value, tuple):
        return [_shape(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    # The qualified names of inner functions are constants, and depend on enclosing comprehensions.
    return "<qualname>" if isinstance(value, str) and ".<locals>." in value else repr(value)


def _describe(
    definition: Definition, node: FunctionNode, file: SourceFile, clean: CodeType, *, proven: bool
) -> FunctionSource:
    identity = [definition.text(file.lines), *definition.scopes, definition.lazy_annotations]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    reach = reach_of(definition, node, clean)
    return FunctionSource(file, vars(definition), digest, reach, proven)
