"""Rebuilds classes in two steps: all the empty shells first, so that no user hook runs again."""

import collections
import dataclasses
import types
from collections.abc import Callable
from typing import Any

from pytest_nki.transport.packed import Encoded, Node

Decode = Callable[[Encoded], Any]


def class_shell(node: Node, first_line: int | None, decode: Decode) -> type:
    shell: Any
    if "tuple_fields" in node:
        make: Any = collections.namedtuple
        defaults = decode(node["tuple_defaults"])
        shell = make(node["name"], node["tuple_fields"], rename=True, defaults=defaults)
    else:
        body = {name: decode(value) for name, value in node.get("enum", {}).items()}
        body |= {"__module__": node["module"], "__qualname__": node["qualname"]}
        if node["slots"] is not None:
            body["__slots__"] = tuple(node["slots"])

        def run_body(namespace: dict[str, Any]) -> None:
            for name, value in body.items():  # an enum's namespace watches each assignment
                namespace[name] = value

        bases = tuple(map(decode, node["bases"]))
        keywords = {"metaclass": decode(node["metaclass"])} if node["metaclass"] else {}
        shell = types.new_class(node["name"], bases, keywords, run_body)
    settings = {"__module__": node["module"], "__qualname__": node["qualname"]}
    if first_line:
        settings["__firstlineno__"] = first_line
    if node["is_generic"]:
        settings["__class_getitem__"] = classmethod(types.GenericAlias)
    _set_members(shell, settings)
    return shell  # type: ignore[no-any-return]


def fill_class(shell: Any, node: Node, decode: Decode) -> None:
    members = {name: decode(value) for name, value in node["members"].items()}
    annotations = {name: decode(value) for name, value in node["annotations"].items()}
    _set_members(shell, {"__annotations__": annotations, **members})
    if "dataclass" in node:
        slots = {name: vars(shell)[name] for name in node["slots"] or () if name[:2] != "__"}
        _make_dataclass(shell, node, decode)
        _set_members(shell, members | slots)
    for name, state in node.get("enum_state", {}).items():
        vars(shell.__members__[name]).update({key: decode(each) for key, each in state.items()})


def _make_dataclass(shell: type, node: Node, decode: Decode) -> None:
    for name, options in node["fields"].items():
        field = dataclasses.field(**{key: decode(value) for key, value in options.items()})
        _set_members(shell, {name: field})
    _set_members(shell, {"__doc__": node["name"]})  # or dataclass would work out a signature
    # A base may have made the shell a dataclass already, and a frozen one refuses to be redone.
    for name in ("__setattr__", "__delattr__") if node["dataclass"]["frozen"] else ():
        if name in vars(shell):
            type.__delattr__(shell, name)
    dataclasses.dataclass(shell, **node["dataclass"])


def _set_members(shell: type, members: dict[str, Any]) -> None:
    for name, value in members.items():
        type.__setattr__(shell, name, value)
