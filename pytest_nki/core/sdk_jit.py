"""Looks inside what the SDK's ``jit`` returns. AWS documents none of its attributes.

So the names that are known are tried first, and then the object is searched.
"""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

from pytest_nki.core.closures import closure_of
from pytest_nki.core.user_code import NKI_PACKAGES

_DEEPEST = 4
# Attributes that are not the user's options: the launch sets them, or the SDK for its own use.
_NO_OPTION = re.compile(r"target|lnc|grid|artifacts|^_?mode$|cache|^__")

_Path = tuple[object, ...]


def maker_of(value: object) -> str:
    """The package of the SDK that made this object or wrapper, or ""."""
    if isinstance(value, functools.partial) and isinstance(value.func, MethodType):
        value = value.func
    if isinstance(value, MethodType):
        value = value.__self__
    # Not a function's __module__, which functools.wraps overwrites.
    is_function = isinstance(value, FunctionType)
    home = value.__globals__.get("__name__") if is_function else type(value).__module__  # type: ignore[attr-defined]
    package = str(home).partition(".")[0]
    return package if package in NKI_PACKAGES else ""


def function_in(jitted: object) -> Callable[..., Any] | None:
    """The function that was decorated, unless there is none or it is in doubt."""
    is_object = not isinstance(jitted, FunctionType | MethodType | functools.partial)
    for name in ("func", "__wrapped__") if is_object else ():
        if callable(function := getattr(jitted, name, None)):
            return function  # type: ignore[no-any-return]
    held = {
        value
        for _, value in _contents(jitted)
        if isinstance(value, FunctionType) and not maker_of(value)
    }
    if len(held) != 1:
        return None
    # A wrapper may come from some other decorator of the SDK, whose effect must not be lost.
    found = held.pop()
    return found if is_object or _form(jitted) in map(_form, _samples(found)) else None


def chosen_lnc(jitted: object, function: Callable[..., Any]) -> int | None:
    """The number in ``kernel[2]``. None for the SDK's default, which looks like no brackets."""
    samples = list(_samples(function))
    if isinstance(lnc := getattr(jitted, "lnc", None), int):
        default = getattr(samples[0], "lnc", 1) if samples else 1
        return None if lnc == default else lnc
    # Wherever this SDK keeps the number, that is where its own kernel[2] differs from kernel.
    places = [_places_of_two(sample) for sample in samples]
    telltales = places[1] - places[0] if len(places) > 1 else set()
    return 2 if telltales and telltales <= _places_of_two(jitted) else None


def own_state(jitted: object, function: Callable[..., Any], *, legacy: bool) -> dict[str, Any]:
    """The attributes that options, a schedule or a decorator changed: those a plain jit lacks."""
    if isinstance(jitted, FunctionType | MethodType | functools.partial):
        return {}
    package = "neuronxcc.nki" if legacy else "nki"
    plain = [dict(_parts(sample)) for sample in _samples(function, package)]
    again = [dict(_parts(sample)) for sample in _samples(function, package)]
    state = {}
    for name, value in _parts(jitted):
        if not isinstance(name, str) or _NO_OPTION.search(name) or value is function:
            continue
        if plain and name in plain[0]:
            # What differs between two plain samples, such as an id, is no option either.
            is_stable = _same(plain[0][name], again[0].get(name))
            if is_stable and not any(_same(value, each.get(name)) for each in plain):
                state[name] = value
        elif name == "additional_compile_opt" and value:  # which only `baremetal` may have
            state[name] = value
    return state


def _same(one: object, other: object) -> bool:
    with contextlib.suppress(Exception):
        return one is other or bool(one == other)
    return False


def _samples(function: Callable[..., Any], package: str = "nki") -> Iterator[object]:
    """What the loaded SDK makes of the function, without brackets, with ``[2]`` and ``[1]``."""
    with contextlib.suppress(Exception):
        jit = sys.modules[package].jit
        yield jit(function)
        yield jit(function)[2]
        yield jit(function)[1]


def _form(wrapper: object) -> object:
    if isinstance(wrapper, functools.partial):
        wrapper = wrapper.func
    return getattr(wrapper, "__code__", None)


def _places_of_two(jitted: object) -> set[_Path]:
    return {path for path, value in _contents(jitted) if type(value) is int and value == 2}


def _contents(holder: object, path: _Path = ()) -> Iterator[tuple[_Path, object]]:
    if len(path) < _DEEPEST:
        for key, value in _parts(holder):
            yield (*path, key), value
            yield from _contents(value, (*path, key))


def _parts(holder: Any) -> Iterator[tuple[object, object]]:
    """What a container or an object of the SDK holds. The user's objects are not opened."""
    if isinstance(holder, tuple | list):
        yield from enumerate(holder)
    elif isinstance(holder, dict):
        yield from ((key, value) for key, value in holder.items() if isinstance(key, str))
    elif not maker_of(holder):
        return
    elif isinstance(holder, functools.partial):
        yield from (("func", holder.func), *enumerate(holder.args), *holder.keywords.items())
    elif isinstance(holder, MethodType):
        yield "__self__", holder.__self__
    elif isinstance(holder, FunctionType):
        yield from closure_of(holder).items()
    else:
        yield from getattr(holder, "__dict__", {}).items()
        for kind in type(holder).__mro__:
            for name, slot in vars(kind).items():
                if isinstance(slot, MemberDescriptorType) and hasattr(holder, name):
                    yield name, getattr(holder, name)
