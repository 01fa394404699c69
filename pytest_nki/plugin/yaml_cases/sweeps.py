"""Expands a case's ``sweep`` into one set of settings for each combination of its values."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pytest_nki.core.text import did_you_mean
from pytest_nki.regression.yaml_files.node import Node

_LONGEST_LABEL = 60


@dataclass
class Combination:
    values: dict[str, Node]
    used: set[str] = field(default_factory=set)

    @property
    def label(self) -> str:
        return "-".join(_label(node)[:_LONGEST_LABEL] for node in self.values.values())

    def substitute(self, node: Node) -> Node:
        """Put the values in for ``$name``."""
        if isinstance(node.value, list):
            return replace(node, value=[self.substitute(item) for item in node.value])
        if isinstance(node.value, dict):
            entries = {key: self.substitute(item) for key, item in node.value.items()}
            return replace(node, value=entries)
        if node.quoted or not node.value.startswith("$"):
            return node
        name = node.value[1:].strip("{}")
        if name not in self.values:
            raise node.error(f"the sweep has no {name!r:.60}{did_you_mean(name, self.values)}")
        self.used.add(name)
        return replace(self.values[name], key=node.key, key_line=node.key_line)

    def complete(self, entries: dict[str, Node], names: tuple[str, ...]) -> dict[str, Node]:
        """Add the swept values of those of ``names`` that the entries leave out."""
        added = {
            name: self.values[name] for name in names if name in self.values and name not in entries
        }
        self.used.update(added)
        return entries | added


class Sweep:
    def __init__(self, node: Node | None) -> None:
        self.axes = {} if node is None else node.mapping()
        for name, axis in self.axes.items():
            if not axis.items():
                raise axis.error(f"the sweep over `{name}` has no values, so nothing would run")
            if name == "shape" and all(item.as_number() is not None for item in axis.items()):
                raise axis.error(
                    "this could be one shape or several of one axis",
                    "list each shape in brackets, as in [[128, 512], [256, 64]]",
                )

    @property
    def count(self) -> int:
        return math.prod(len(axis.items()) for axis in self.axes.values())

    @property
    def largest_value(self) -> int:
        return max((item.size for axis in self.axes.values() for item in axis.items()), default=1)

    def combinations(self) -> Iterator[Combination]:
        for values in itertools.product(*(axis.items() for axis in self.axes.values())):
            yield Combination(dict(zip(self.axes, values, strict=True)))


def _label(node: Node) -> str:
    if isinstance(node.value, str):
        return re.sub(r"[^A-Za-z0-9_.+-]+", "_", node.value).strip("_") or "_"
    if isinstance(node.value, list):
        return "x".join(map(_label, node.value)) or "_"
    return "_".join(map(_label, node.value.values())) or "_"
