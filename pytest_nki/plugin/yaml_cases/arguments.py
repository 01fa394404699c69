"""Checks a case's inputs against the parameters of its kernel and of its reference."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pytest_nki.core.text import did_you_mean
from pytest_nki.regression.yaml_files.node import Node

_Parameter = inspect.Parameter


@dataclass(frozen=True)
class Binding:
    """Which inputs a function gets, and how."""

    function: Any
    positional: tuple[str, ...]
    keywords: tuple[str, ...]

    def arguments(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (
            tuple(values[name] for name in self.positional),
            {name: values[name] for name in self.keywords},
        )


def kernel_call(
    kernel: object, function: Callable[..., Any], inputs: dict[str, Node], case: Node
) -> Binding:
    named, takes_any = _named_parameters(function)
    name = getattr(function, "__name__", "the kernel")
    takes = f"{name} takes {', '.join(named) or 'no arguments'}"
    for key, node in inputs.items():
        if key not in named and not takes_any:
            free = [each for each in named if each not in inputs]
            raise node.key_error(f"{name} has no argument {key!r}{did_you_mean(key, free)}", takes)
    for key, parameter in named.items():
        if key not in inputs and parameter.default is _Parameter.empty:
            raise case.error(f"this case gives no input for {key!r}", takes)
    # In the kernel's order, whatever the file's.
    return _by_name(kernel, named, [key for key in {**named, **inputs} if key in inputs])


def reference_call(reference: Any, given: tuple[str, ...], node: Node) -> Binding:
    """By name if the reference uses the kernel's names; else by position, in the kernel's order."""
    if not callable(reference):
        raise node.error(
            f"the reference must be a function, but it is a {type(reference).__name__}"
        )
    try:
        named, takes_any = _named_parameters(reference)
    except (TypeError, ValueError):
        return Binding(reference, given, ())  # written in C, as NumPy's ufuncs are
    unmet = [key for key, each in named.items() if each.default is each.empty and key not in given]
    shared = [key for key in given if key in named or takes_any]
    if shared and not unmet:
        return _by_name(reference, named, shared)
    in_order = all(key not in given or given[at : at + 1] == (key,) for at, key in enumerate(named))
    try:
        inspect.signature(reference).bind(*given)
    except TypeError:
        in_order = False
    if not in_order:
        culprit = (
            f"; no input is called {unmet[0]!r}{did_you_mean(unmet[0], given)}" if unmet else ""
        )
        raise node.error(
            f"the reference takes ({', '.join(named)}), "
            f"but the inputs are ({', '.join(given)}){culprit}",
            "give its parameters the kernel's names, or the kernel's order",
        )
    return Binding(reference, given, ())


def _named_parameters(function: Callable[..., Any]) -> tuple[dict[str, _Parameter], bool]:
    """Also whether it takes any other keyword."""
    parameters = inspect.signature(function).parameters.values()
    variadic = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
    named = {each.name: each for each in parameters if each.kind not in variadic}
    return named, any(each.kind is _Parameter.VAR_KEYWORD for each in parameters)


def _by_name(function: object, named: dict[str, _Parameter], names: list[str]) -> Binding:
    positional = [
        key for key in named if key in names and named[key].kind is _Parameter.POSITIONAL_ONLY
    ]
    return Binding(
        function, tuple(positional), tuple(key for key in names if key not in positional)
    )
