"""Converts our dataclasses to and from JSON's types, checking each against its annotation."""

import functools
import os
import types
import typing
from pathlib import Path
from typing import Any, Literal, TypeVar

T = TypeVar("T")
_SCALARS = frozenset({str, int, float, bool, type(None)})


def to_plain(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, (list, tuple)):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): to_plain(item) for key, item in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        return {name: to_plain(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, set | frozenset):
        return sorted(map(to_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # A NumPy scalar would abort an xdist run.
    return value.item() if hasattr(value, "item") else str(value)


def from_plain(kind: type[T], data: Any) -> T:
    """Rebuild a ``kind``, ignoring unknown keys. Raises ValueError if the data does not fit."""
    return typing.cast(T, _rebuild(kind, data, kind.__name__))


@functools.cache
def _hints_of(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _rebuild(kind: Any, data: Any, where: str) -> Any:
    if type(data) is kind or kind is Any:
        return data
    origin: Any = getattr(kind, "__origin__", type(kind))
    parameters: tuple[Any, ...] = getattr(kind, "__args__", ())
    if origin in (typing.Union, types.UnionType):
        if data is None and type(None) in parameters:
            return None
        return _rebuild(parameters[0], data, where)
    if hasattr(kind, "__dataclass_fields__") and isinstance(data, dict):
        fields = {
            name: item
            if type(item := data[name]) is hint
            else _rebuild(hint, item, f"{where}.{name}")
            for name, hint in _hints_of(kind).items()
            if name in data
        }
        try:
            return kind(**fields)
        except TypeError as error:
            raise ValueError(f"{where} is incomplete: {error}") from None
    if origin is dict and isinstance(data, dict):
        return {key: _rebuild(parameters[1], item, f"{where}.{key}") for key, item in data.items()}
    if origin in (list, tuple, frozenset) and isinstance(data, list):
        return origin(_rebuild(parameters[0], item, f"{where}[]") for item in data)
    if origin is Literal and data in parameters:
        return data
    if (kind, type(data)) in ((float, int), (Path, str)):
        return kind(data)
    raise ValueError(f"{where} cannot be {data!r:.60}")
