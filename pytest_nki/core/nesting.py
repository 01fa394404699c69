"""Walks the tuples, lists, dicts and dataclasses in which kernels take and return tensors."""

import copy
from collections.abc import Callable, Iterator
from typing import Any


def named_leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with the expression that reaches it, such as ``config.weights[0]``."""
    if isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from named_leaves(item, f"{name}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from named_leaves(item, f"{name}[{key!r}]")
    elif _is_record(value):
        for key, item in vars(value).items():
            yield from named_leaves(item, f"{name}.{key}")
    else:
        yield name, value


def map_leaves(value: Any, convert: Callable[[Any], Any], copy_all: bool = False) -> Any:
    """The same structure with converted leaves, taken in the order of ``named_leaves``.

    Parts in which nothing changes are not copied, unless ``copy_all``.
    """
    if isinstance(value, tuple | list):
        items = [map_leaves(item, convert, copy_all) for item in value]
        if not copy_all and all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        entries = {key: map_leaves(item, convert, copy_all) for key, item in value.items()}
        unchanged = not copy_all and all(entries[key] is value[key] for key in value)
        return value if unchanged else entries
    if _is_record(value):
        fields = map_leaves(vars(value), convert, copy_all)
        if fields is not vars(value):
            value = copy.copy(value)
            vars(value).update(fields)  # also works on a frozen dataclass
        return value
    return convert(value)


def _is_record(value: Any) -> bool:
    kind = type(value)
    return hasattr(value, "__dict__") and (
        hasattr(kind, "__dataclass_fields__")
        or any(base.__name__ == "NKIObject" for base in kind.__mro__)
    )
