"""Which of a NEFF's outputs a kernel returns, and in what order. The NEFF does not say."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Layout:
    """A returned value. Each item is a name, "" for some other tensor, or None."""

    is_tuple: bool
    items: tuple[str | None, ...]


@dataclass(frozen=True)
class Returns:
    """The evidence: the kernel's return statements, and what the SDK and the emulator said."""

    statements: list[Layout] = field(default_factory=list)
    reported: Layout | None = None
    traced: Layout | None = None

    def leave_doubt(self, outputs: Sequence[str]) -> bool:
        """Whether the SDK and the source leave it open how a NEFF's outputs are returned."""
        if not outputs or any(_number(name) is None for name in outputs):
            return True
        if self.reported:
            return False
        fitted = {_fit(statement, outputs, outputs) for statement in self.statements} - {None}
        # What a call gives may be a tuple, or have None in it.
        return len(fitted) != 1 or Layout(False, ("",)) in self.statements

    def as_traced(self, outputs: Sequence[str], output_of: Mapping[str, str]) -> Layout | None:
        """The traced value, if it fits. ``output_of`` names the output of each written argument."""
        if self.traced is None:
            return None
        fresh = sorted(set(outputs) - set(output_of.values()), key=_natural_order)
        wanted = [item for item in self.traced.items if item is not None and item not in output_of]
        if len(wanted) != len(fresh):
            return None
        items = (
            None if item is None else output_of.get(item) or fresh.pop(0)
            for item in self.traced.items
        )
        return Layout(self.traced.is_tuple, tuple(items))

    def layout(self, outputs: Sequence[str], in_place: Collection[str]) -> Layout:
        """The returned value in terms of ``outputs``, some of which are written arguments."""
        fresh = sorted((name for name in outputs if name not in in_place), key=_natural_order)
        reported = self.reported
        if reported and not set(filter(None, reported.items)) <= set(outputs):
            reported = None
        if reported and not in_place:
            return reported
        fitted = {
            _fit(statement, fresh, outputs)
            for statement in self.statements
            if statement.is_tuple or not (reported and reported.is_tuple)
        } - {None}
        if len(fitted) == 1 and (only := fitted.pop()):
            return only
        if reported and not reported.is_tuple:
            return Layout(False, tuple(fresh or reported.items)[:1])
        return reported or _by_number(fresh, [name for name in outputs if name in in_place])


def return_statements(function: Callable[..., Any]) -> list[Layout]:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError, IndexError):
        return []
    if not isinstance(definition, ast.FunctionDef):
        return []
    values = list(_returned_values(definition)) or [None]
    return [
        Layout(True, tuple(map(_item, value.elts)))
        if isinstance(value, ast.Tuple | ast.List)
        else Layout(False, (_item(value),))
        for value in values
    ]


def _returned_values(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef | ast.expr):
            yield from _returned_values(child)


def _item(value: ast.expr | None) -> str | None:
    if value is None or (isinstance(value, ast.Constant) and value.value is None):
        return None
    return value.id if isinstance(value, ast.Name) else ""


def _fit(statement: Layout, fresh: Sequence[str], outputs: Sequence[str]) -> Layout | None:
    # A variable called output_0 need not be the NEFF's output_0.
    named = {item for item in statement.items if item in outputs and _number(item) is None}
    unnamed = [name for name in fresh if name not in named]
    if len(unnamed) != sum(item is not None and item not in named for item in statement.items):
        return None
    rest = iter(unnamed)
    items = (item if item is None or item in named else next(rest) for item in statement.items)
    return Layout(statement.is_tuple, tuple(items))


def _by_number(fresh: Sequence[str], in_place: list[str]) -> Layout:
    """Without other evidence, written arguments fill the gaps in the numbering, then follow."""
    items: list[str] = []
    for name in fresh:
        while in_place and len(items) < (_number(name) or 0):
            items.append(in_place.pop(0))
        items.append(name)
    items += in_place
    return Layout(len(items) > 1, tuple(items) or (None,))


def _number(name: str | None) -> int | None:
    found = re.fullmatch(r"output_?([0-9]{1,6})", name or "")
    return int(found[1]) if found else None


def _natural_order(name: str) -> tuple[int, str]:
    return _number(name) or 0, name
