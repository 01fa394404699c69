"""``NKIObject``: classes as the compiler treats them.

Source: the NKI Language Guide, "Class Support". With or without ``@dataclass``, the compiler
supplies an initializer in which every class attribute is a field and omitted fields are None.
"""

import dataclasses
import inspect
from typing import Any

from pytest_nki.core.releases import OBJECTS_COMPARE_BY_FIELDS
from pytest_nki.emulator.state.run import core_if_running

_ABSENT = dataclasses.MISSING


class NKIObject:
    """The base of classes that kernels use."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Not in __init_subclass__: @dataclass adds its own initializer after that.
        if "__nki_fields__" not in vars(cls):
            _prepare(cls)
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        name = type(self).__name__
        fields: dict[str, Any] = vars(type(self))["__nki_fields__"]
        if len(args) > len(fields):
            raise TypeError(f"{name} has {len(fields)} fields, but got {len(args)} values")
        given = dict(zip(fields, args, strict=False))
        for field in kwargs:
            if field in given:
                raise TypeError(f"{name} got two values for the field {field!r}")
            if fields and field not in fields:
                raise TypeError(f"{name} has no field {field!r}")
        given |= kwargs
        for field in fields | given:
            value = given[field] if field in given else _default(fields[field])
            object.__setattr__(self, field, value)
        if hasattr(self, "__post_init__"):
            self.__post_init__()

    def __eq__(self, other: object) -> bool:
        core = core_if_running()
        release = core.run.launch.settings.nki_version if core else None
        if release and not OBJECTS_COMPARE_BY_FIELDS.covers(release):
            return self is other
        return self is other or (type(self) is type(other) and vars(self) == vars(other))

    def __hash__(self) -> int:
        return hash(type(self))


def _prepare(cls: Any) -> None:
    fields = _find_fields(cls)
    cls.__nki_fields__ = fields or {}
    for base in cls.__mro__:
        code = getattr(vars(base).get("__init__"), "__code__", None)
        if code is not None:
            by_dataclass = "__dataclass_fields__" in vars(base) and code.co_filename == "<string>"
            if by_dataclass and fields is not None:
                cls.__init__ = NKIObject.__init__
            return


def _find_fields(cls: type) -> dict[str, Any] | None:
    """Each field and its default, or None if only the dataclass's own initializer will do."""
    fields: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base in (object, NKIObject):
            continue
        members = vars(base)
        declared = members.get("__dataclass_fields__", {})
        annotations = inspect.get_annotations(base)
        if any("InitVar" in str(annotation) for annotation in annotations.values()):
            return None
        for name, annotation in annotations.items():
            if "ClassVar" not in str(annotation) and "KW_ONLY" not in str(annotation):
                field = declared.get(name)
                if field is None or field.init:
                    fields[name] = field or members.get(name, fields.get(name))
        for name, value in members.items():
            if not (name in annotations or name.startswith("_") or hasattr(value, "__get__")):
                fields[name] = value
        fields |= {name: field for name, field in declared.items() if not field.init}
    return fields


def _default(field: Any) -> Any:
    if not isinstance(field, dataclasses.Field):
        return field
    if field.default_factory is not _ABSENT:
        return field.default_factory()
    return None if field.default is _ABSENT else field.default
