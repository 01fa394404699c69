"""Packs the user's classes and their instances. No class body or constructor runs again."""

import abc
import dataclasses
import enum
import inspect
import re
import sys
import typing
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from pytest_nki.transport.graph import Graph
from pytest_nki.transport.origins import implements_nki, travels_as_source
from pytest_nki.transport.pack_code import module_node, simple_annotation
from pytest_nki.transport.packed import CannotTravelError, Encoded, Node
from pytest_nki.transport.public_names import belongs_to_nki, nki_names
from pytest_nki.transport.source_files import read_source

_TYPING_BASES: tuple[object, ...] = (typing.Generic, typing.Protocol)
# These call no method of a subclass that the source does not name.
_PASSIVE_BASES = (object, tuple, int, float, str, abc.ABC, *_TYPING_BASES)
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = {"init": True, "repr": True, "hash": None, "compare": True, "kw_only": False}
_CLASS_FACTORIES = ("collections", "dataclasses", "enum", "reprlib", "typing")
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
# What Python, abc, dataclasses and typing record about a class, and record anew for its twin.
_BOOKKEEPING = frozenset(
    """__abstractmethods__ __annotate__ __annotate_func__ __annotations__ __annotations_cache__
    __callable_proto_members_only__ __classdictcell__ __dataclass_fields__ __dataclass_params__
    __doc__ __firstlineno__ __module__ __nki_fields__ __non_callable_proto_members__ __orig_bases__
    __parameters__ __protocol_attrs__ __slotnames__ __slots__ __static_attributes__
    __type_params__ _abc_impl _is_protocol _is_runtime_protocol""".split()  # noqa: SIM905
)


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    if module is None:
        return not belongs_to_nki(kind) and not kind.__flags__ & _IMMUTABLE_TYPE
    # Before Python 3.12, make_dataclass leaves its classes in `types`.
    is_made = module.__name__ == "types" and dataclasses.is_dataclass(kind)
    return is_made or travels_as_source(vars(module))


def pack_class(graph: Graph, kind: type) -> Encoded:
    __tracebackhide__ = True
    name, own = kind.__qualname__, vars(kind)
    if own.get("_is_runtime_protocol"):
        raise CannotTravelError("is a runtime-checkable protocol")
    reference, node = graph.add(kind, "class")
    bases = [base for base in kind.__bases__ if base not in _TYPING_BASES]
    metaclass = abc.ABCMeta if type(kind).__module__ == "typing" else type(kind)
    is_library_metaclass = metaclass is type or metaclass.__module__ == "enum"
    node.update(
        name=kind.__name__,
        qualname=name,
        module=kind.__module__,
        bases=[graph.encode(base, f"{name}.__bases__") for base in bases if base is not object],
        # NKI's own metaclass, if it has one, comes with the base.
        metaclass=None
        if is_library_metaclass or belongs_to_nki(metaclass)
        else graph.encode(metaclass, f"type({name})"),
        is_generic=len(bases) < len(kind.__bases__),
        slots=[key for key, each in own.items() if type(each) is MemberDescriptorType]
        + [key for key in ("__dict__", "__weakref__") if key in own]
        if "__slots__" in own
        else None,
        annotations=_annotation_roles(kind),
        members={},
    )
    _place_in_module(graph, reference, kind)
    members = {
        key: value
        for key, value in own.items()
        if key not in _BOOKKEEPING and _is_authored(kind, key, value)
    }
    if issubclass(kind, enum.Enum):
        _describe_enum(graph, node, kind)
    elif _is_named_tuple(kind):
        node["tuple_fields"] = list(own["_fields"])
        node["tuple_defaults"] = graph.encode(tuple(own["_field_defaults"].values()), name)
    if "__dataclass_fields__" in own:
        _describe_dataclass(graph, node, kind)
    implicit = {key: members.pop(key) for key in list(members) if _is_special(key)}
    graph.offer(implicit, node["members"], name, demanded=True)
    if any(map(belongs_to_nki, kind.__mro__)):
        # To NKI, every class attribute is a field, in the order of the class body.
        data = {key: members.pop(key) for key in list(members) if _is_data(members[key])}
        graph.offer(data, node["members"], name, demanded=True)
    graph.offer(members, node["members"], name, demanded=_has_active_base(kind))
    return reference


def pack_instance(graph: Graph, value: Any, where: str) -> Encoded:
    __tracebackhide__ = True
    kind = type(value)
    storage: Any = next(base for base in kind.__mro__ if not _is_written_in_python(base))
    if storage not in (object, tuple, list, dict, int, float, str):
        raise CannotTravelError(f"is a {kind.__name__}, which is built on {storage.__name__}")
    reference, node = graph.add(value, "instance")
    node.update({"class": graph.encode(kind, where), "state": {}})
    if storage is not object:
        content = str.__str__(value) if storage is str else storage(value)
        node["content"] = graph.encode(content, where)
    state = _state_of(value)
    if dataclasses.is_dataclass(kind) or any(map(belongs_to_nki, kind.__mro__)):
        node["state"] = {key: graph.encode(each, f"{where}.{key}") for key, each in state.items()}
    else:
        # A test class has many attributes, and a kernel that is its method needs few of them.
        graph.offer(state, node["state"], where, demanded=_has_active_base(kind))
    return reference


def _state_of(value: object) -> dict[str, Any]:
    state = {}
    for base in type(value).__mro__[:-1]:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType:
                    try:
                        state[name] = slot.__get__(value)
                    except AttributeError:  # never assigned
                        continue
    state.update(vars(value) if type(value).__dictoffset__ else {})
    state.pop("__orig_class__", None)
    return state


def _is_written_in_python(kind: type) -> bool:
    return bool(kind.__flags__ & _HEAP_TYPE) and not kind.__flags__ & _IMMUTABLE_TYPE


def _is_named_tuple(kind: type) -> bool:
    return tuple in kind.__bases__ and "_field_defaults" in vars(kind)


def _is_data(member: object) -> bool:
    return not hasattr(type(member), "__get__")


def _is_special(name: str) -> bool:
    return name.startswith("_") and name.endswith("_")


def _has_active_base(kind: type) -> bool:
    """Whether a library may call members that the user's code never names."""
    return issubclass(kind, type) or not all(
        base in _PASSIVE_BASES
        or base.__module__ == "enum"
        or is_users_class(base)
        or nki_names.get(base)
        for base in kind.__mro__
    )


def _is_authored(kind: type, name: str, value: object) -> bool:
    """False for what Python, or a class factory of the standard library, put in the class."""
    if type(value) in (MemberDescriptorType, GetSetDescriptorType):
        return False
    if type(value).__name__ == "_tuplegetter":
        return False
    is_enum = issubclass(kind, enum.Enum)
    if is_enum and name in vars(kind).get("_member_map_", ()):
        return False
    function = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    if isinstance(function, FunctionType):
        # Once an enum's members exist, their constructors are of no use.
        is_spent = is_enum and name in ("__init__", "__new__", "__new_member__", "_new_member_")
        return not is_spent and not _is_generated(kind, function)
    if is_enum and _is_special(name):
        return False
    return not (_is_named_tuple(kind) and name in ("_fields", "_field_defaults"))


def _is_generated(kind: type, function: FunctionType) -> bool:
    if function.__code__.co_filename == "<string>":
        return dataclasses.is_dataclass(kind) or _is_named_tuple(kind)
    home = function.__globals__.get("__name__")
    return home in _CLASS_FACTORIES or (function.__name__ == "__init__" and implements_nki(home))


def _annotation_roles(kind: type) -> dict[str, Encoded]:
    """Annotations declare fields. Their types matter little, and may need modules of their own."""
    try:
        annotations = inspect.get_annotations(kind)
    except NameError:
        return {}
    roles = {}
    for name, annotation in annotations.items():
        if marker := _marker_of(annotation):
            if marker != "KW_ONLY":  # each field records that for itself
                roles[name] = ["name", "typing" if marker == "ClassVar" else "dataclasses", marker]
        else:
            roles[name] = simple_annotation(annotation) or ["name", "builtins", "object"]
    return roles


def _marker_of(annotation: object) -> str | None:
    if type(annotation) is str:
        found = re.match(r"(?:\w+\.)?(ClassVar|InitVar|KW_ONLY)\b", annotation)
        return found and found[1]
    if getattr(annotation, "__origin__", annotation) is typing.ClassVar:
        return "ClassVar"
    if annotation is dataclasses.InitVar or type(annotation) is dataclasses.InitVar:
        return "InitVar"
    return "KW_ONLY" if annotation is dataclasses.KW_ONLY else None


def _place_in_module(graph: Graph, reference: Encoded, kind: type) -> None:
    """``inspect`` finds a class's source through its module."""
    namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    path, file = namespace.get("__file__"), None
    if isinstance(path, str) and travels_as_source(namespace):
        module_node(graph, namespace)
        file = read_source(path, namespace)
    graph.place(reference, file, {"first_line": vars(kind).get("__firstlineno__")})


def _describe_enum(graph: Graph, node: Node, kind: type[enum.Enum]) -> None:
    __tracebackhide__ = True
    node["enum"], node["enum_state"] = {}, {}
    for name, member in kind.__members__.items():
        where = f"{kind.__qualname__}.{name}"
        node["enum"][name] = graph.encode(member._value_, where)
        if isinstance(member, int | str) and member != member._value_:
            raise CannotTravelError(f"is an enum whose member {name} differs from its own value")
        state = {key: each for key, each in vars(member).items() if not _is_special(key)}
        graph.offer(state, node["enum_state"].setdefault(name, {}), where)


def _describe_dataclass(graph: Graph, node: Node, kind: Any) -> None:
    __tracebackhide__ = True
    node["dataclass"] = {key: getattr(kind.__dataclass_params__, key) for key in _DATACLASS_OPTIONS}
    node["fields"] = {}
    inherited = [getattr(base, "__dataclass_fields__", {}) for base in kind.__mro__[1:]]
    for name, field in kind.__dataclass_fields__.items():
        is_class_variable = field._field_type.name == "_FIELD_CLASSVAR"
        if is_class_variable or any(each.get(name) is field for each in inherited):
            continue
        options = {key: getattr(field, key) for key in _FIELD_OPTIONS}
        options |= {"default": field.default, "default_factory": field.default_factory}
        if field.metadata:
            options["metadata"] = dict(field.metadata)
        where = f"{kind.__qualname__}.{name}"
        node["fields"][name] = {
            key: graph.encode(each, where)
            for key, each in options.items()
            if each is not _FIELD_OPTIONS.get(key, dataclasses.MISSING)
        }
