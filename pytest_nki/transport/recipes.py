"""How to make the standard library's objects again: a callable and its arguments."""

import collections
import contextlib
import dataclasses
import functools
import operator
import pathlib
import re
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    make: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)


def _named(value: object) -> dict[str, Any]:
    return {name: each for name, each in vars(value).items() if name == "__name__"}


_CONTEXT_MANAGER_CODE = contextlib.contextmanager(lambda: iter(())).__code__
_BY_TYPE: dict[type, Callable[[Any], Recipe]] = {
    object: lambda value: Recipe(object),
    bytearray: lambda value: Recipe(bytearray, (bytes(value),)),
    complex: lambda value: Recipe(complex, (value.real, value.imag)),
    range: lambda value: Recipe(range, (value.start, value.stop, value.step)),
    slice: lambda value: Recipe(slice, (value.start, value.stop, value.step)),
    property: lambda value: Recipe(property, (value.fget, value.fset, value.fdel)),
    classmethod: lambda value: Recipe(classmethod, (value.__func__,)),
    staticmethod: lambda value: Recipe(staticmethod, (value.__func__,)),
    collections.Counter: lambda value: Recipe(collections.Counter, (dict(value),)),
    collections.deque: lambda value: Recipe(collections.deque, (tuple(value), value.maxlen)),
    functools.cached_property: lambda value: Recipe(
        functools.cached_property, (value.func,), attributes={"attrname": value.attrname}
    ),
    functools.partial: lambda value: Recipe(
        functools.partial, (value.func, *value.args), value.keywords, _named(value)
    ),
    functools.partialmethod: lambda value: Recipe(
        functools.partialmethod, (value.func, *value.args), value.keywords
    ),
    type(functools.cache(len)): lambda value: Recipe(
        functools.lru_cache, (value.__wrapped__, value.cache_parameters()["typed"])
    ),
    re.Pattern: lambda value: Recipe(re.compile, (value.pattern, value.flags)),
    types.MappingProxyType: lambda value: Recipe(types.MappingProxyType, (dict(value),)),
    types.MethodType: lambda value: Recipe(types.MethodType, (value.__func__, value.__self__)),
    types.SimpleNamespace: lambda value: Recipe(types.SimpleNamespace, attributes=vars(value)),
    typing.TypeVar: lambda value: Recipe(typing.TypeVar, (value.__name__,)),
    typing.ForwardRef: lambda value: Recipe(typing.ForwardRef, (value.__forward_arg__,)),
}


def _limits(info: Any) -> Recipe | None:
    package = type(info).__module__.partition(".")[0]
    if package == "torch":
        names = ("bits", "dtype", "eps", "max", "min", "resolution", "smallest_normal", "tiny")
        numbers = {name: getattr(info, name) for name in names if hasattr(info, name)}
        return Recipe(types.SimpleNamespace, attributes=numbers)
    if package not in ("numpy", "ml_dtypes"):
        return None
    is_narrow = info.dtype.type.__module__ == "ml_dtypes"
    maker = getattr(sys.modules["ml_dtypes" if is_narrow else "numpy"], type(info).__name__)
    return Recipe(maker, (info.dtype,))


def recipe_for(value: Any) -> Recipe | None:
    kind = type(value)
    if kind in _BY_TYPE:
        return _BY_TYPE[kind](value)
    if kind is types.FunctionType and value.__code__ is _CONTEXT_MANAGER_CODE:
        return Recipe(contextlib.contextmanager, (value.__wrapped__,))
    if (kind.__module__, kind.__name__) in (("fractions", "Fraction"), ("decimal", "Decimal")):
        return Recipe(kind, (str(value),))
    if isinstance(value, pathlib.PurePath):
        plain = pathlib.Path if isinstance(value, pathlib.Path) else pathlib.PurePath
        return Recipe(plain, (str(value),))
    if kind.__name__ == "ReplicaGroup" and len(vars(value)) == 1:
        return Recipe(kind, tuple(vars(value).values()))  # AWS does not document the field's name
    if (kind.__module__, kind.__name__) == ("argparse", "Namespace"):
        return Recipe(kind, attributes=vars(value))
    if (kind.__module__, kind.__name__) == ("torch", "Size"):
        return Recipe(tuple, (tuple(value),))  # the compiler's interpreter need not have torch
    if kind.__name__ in ("finfo", "iinfo"):
        return _limits(value)
    logging = sys.modules.get("logging")
    if logging and isinstance(value, logging.Logger):
        return Recipe(logging.getLogger, (value.name,))
    if (origin := typing.get_origin(value)) and (parameters := typing.get_args(value)):
        subscripted = typing.Union if origin is types.UnionType else origin
        return Recipe(operator.getitem, (subscripted, parameters))
    if hasattr(kind, "__nki_options__"):
        return Recipe(kind, kwargs=vars(value))
    if dataclasses.is_dataclass(kind):
        names = [each.name for each in dataclasses.fields(kind) if each.init]
        return Recipe(kind, kwargs={name: getattr(value, name) for name in names})
    return None
