"""``NKIObject``: classes as the compiler treats them.

Source: the NKI Language Guide, "Class Support". With or without ``@dataclass``, the compiler
supplies an initializer in which every class attribute is a field and omitted fields are None.
"""

import dataclasses
import inspect
from typing import Any, ClassVar

_ABSENT = dataclasses.MISSING


class _CompilerInitializer(type):
    # A metaclass, because @dataclass replaces __init__ after the class is made.
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        fields = _fields(cls)
        if fields is None:
            return super().__call__(*args, **kwargs)
        if len(args) > len(fields):
            raise TypeError(f"{cls.__name__} has {len(fields)} fields, but got {len(args)} values")
        given = dict(zip(fields, args, strict=False))
        for name in kwargs:
            if name in given:
                raise TypeError(f"{cls.__name__} got two values for the field {name!r}")
            if name not in fields and fields:
                raise TypeError(f"{cls.__name__} has no field {name!r}")
        given |= kwargs
        instance: Any = cls.__new__(cls)  # type: ignore[call-overload]
        for name in fields | given:
            value = given[name] if name in given else _default(fields[name])
            object.__setattr__(instance, name, value)
        if hasattr(instance, "__post_init__"):
            instance.__post_init__()
        return instance


class NKIObject(metaclass=_CompilerInitializer):
    """The base of classes that kernels use."""

    __nki_fields__: ClassVar[dict[str, Any] | None]


def _fields(cls: type) -> dict[str, Any] | None:
    """Each field and its default, or None if the class has an initializer of its author's."""
    if "__nki_fields__" not in vars(cls):
        code = getattr(cls.__init__, "__code__", None)  # type: ignore[misc]
        generated = code is None or (
            dataclasses.is_dataclass(cls) and code.co_filename == "<string>"
        )
        cls.__nki_fields__ = _find_fields(cls) if generated else None  # type: ignore[attr-defined]
    fields: dict[str, Any] | None = vars(cls)["__nki_fields__"]
    return fields


def _find_fields(cls: type) -> dict[str, Any] | None:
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
                    fields[name] = field or members.get(name)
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
