"""Walks the tuples, lists, dicts and dataclasses in which kernels take and return tensors."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pytest_nki.core.errors import NkiSetupError, setup_error

_DEEPEST = 100


def named_leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each leaf with the expression that reaches it, such as ``config.weights[0]``."""
    if depth > _DEEPEST:
        raise _too_deep()
    if isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from named_leaves(item, f"{name}[{index}]", depth + 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from named_leaves(item, f"{name}[{key!r}]", depth + 1)
    elif _is_record(value):
        for key, item in vars(value).items():
            yield from named_leaves(item, f"{name}.{key}", depth + 1)
    else:
        yield name, value


def every_part(value: Any, depth: int = 0) -> Iterator[Any]:
    """The value, and all that it holds at any depth."""
    if depth > _DEEPEST:
        raise _too_deep()
    parts: Iterable[Any] = ()
    if isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
    elif _is_record(value):
        parts = vars(value).values()
    yield value
    for part in parts:
        yield from every_part(part, depth + 1)


def map_leaves(
    value: Any, convert: Callable[[Any], Any], copy_all: bool = False, depth: int = 0
) -> Any:
    """The same structure with converted leaves, taken in the order of ``named_leaves``.

    Parts in which nothing changes are not copied, unless ``copy_all``.
    """
    if depth > _DEEPEST:
        raise _too_deep()
    if isinstance(value, tuple | list):
        items = [map_leaves(item, convert, copy_all, depth + 1) for item in value]
        if not copy_all and all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        entries = {
            key: map_leaves(item, convert, copy_all, depth + 1) for key, item in value.items()
        }
        unchanged = not copy_all and all(entries[key] is value[key] for key in value)
        return value if unchanged else entries
    if _is_record(value):
        fields = map_leaves(vars(value), convert, copy_all, depth + 1)
        if fields is not vars(value):
            value = copy.copy(value)
            vars(value).update(fields)  # also works on a frozen dataclass
        return value
    return convert(value)


def _too_deep() -> NkiSetupError:
    return setup_error(
        "bad-argument", f"an argument contains itself, or is nested more than {_DEEPEST} deep"
    )


def _is_record(value: Any) -> bool:
    kind = type(value)
    return hasattr(value, "__dict__") and (
        hasattr(kind, "__dataclass_fields__")
        or any(base.__name__ == "NKIObject" for base in kind.__mro__)
    )
