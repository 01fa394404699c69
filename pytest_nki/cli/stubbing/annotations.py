"""Annotations and signatures as stub text, in which nothing names our private modules."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

ANY = "Any"

_STANDARD_MODULES = {"builtins", "collections.abc", "contextlib", "enum"}
_PLAIN_DEFAULTS = (type(None), bool, int, str)


class Annotations:
    def __init__(self, class_names: Mapping[type, str]) -> None:
        """``class_names`` has the classes that the stubs declare. Others of ours become Any."""
        self._class_names = class_names

    def of(self, hint: Any) -> str:
        if hint is None or hint is type(None):
            return "None"
        if hint is Ellipsis:
            return "..."
        if isinstance(hint, list):
            return f"[{', '.join(map(self.of, hint))}]"
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return " | ".join(dict.fromkeys(map(self.of, arguments)))
        if origin is typing.Literal and all(type(x) in _PLAIN_DEFAULTS for x in arguments):
            return f"Literal[{', '.join(map(repr, arguments))}]"
        if origin is collections.abc.Callable and not isinstance(arguments[0], list):
            arguments = (Ellipsis, arguments[1])
        if origin is not None:
            name = self.of(origin)
            return name if name == ANY else f"{name}[{', '.join(map(self.of, arguments))}]"
        if not isinstance(hint, type):
            return ANY
        if hint.__module__ in _STANDARD_MODULES:
            return f"{hint.__module__}.{hint.__qualname__}"
        return self._class_names.get(hint, ANY)

    def signature(self, function: Callable[..., Any], *, is_method: bool = False) -> str:
        hints = hints_of(function)
        parameters = [
            each.replace(
                annotation=_Text(self.of(hints.get(each.name, Any))),
                default=_default_text(each.default),
            )
            for each in inspect.signature(function).parameters.values()
        ]
        if is_method:
            parameters[0] = inspect.Parameter("self", parameters[0].kind)
        returned = self.of(hints.get("return", Any))
        # An instruction's definition returns nothing, but a call of it returns a handle.
        if returned == "None" and not is_method:
            returned = ANY
        return str(inspect.Signature(parameters, return_annotation=_Text(returned)))


class _Text(str):
    """Shown without quotes in a signature."""

    def __repr__(self) -> str:
        return self


def _default_text(default: object) -> object:
    if default is inspect.Parameter.empty or type(default) in _PLAIN_DEFAULTS:
        return default
    return _Text("...")


def hints_of(owner: Any) -> dict[str, Any]:
    """Each annotation of a function or a class. One that only a type checker can read is Any."""
    if isinstance(owner, type):
        written, home = inspect.get_annotations(owner), owner
    else:
        owner = getattr(owner, "definition", owner)  # an instruction's hints are there
        signature = inspect.signature(owner)
        written = {name: each.annotation for name, each in signature.parameters.items()}
        written["return"], home = signature.return_annotation, inspect.unwrap(owner)
    scope = getattr(inspect.getmodule(home), "__dict__", {})
    return {name: _evaluated(hint, scope) for name, hint in written.items()}


def _evaluated(hint: Any, scope: dict[str, Any]) -> Any:
    try:
        return typing.get_type_hints(types.SimpleNamespace(__annotations__={"": hint}), scope)[""]
    except NameError:
        return Any


def classes_in(hint: Any) -> Iterator[type]:
    parts = hint if isinstance(hint, list) else typing.get_args(hint)
    if not parts and isinstance(hint, type):
        yield hint
    for part in parts:
        yield from classes_in(part)
