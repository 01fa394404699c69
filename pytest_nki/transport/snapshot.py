"""What a kernel and its arguments held at one moment, so that they can be packed as they were.

Taking one reads no source. It follows the names in the bytecode, and remembers which object each
variable, attribute and container held. It may see more than packing does, which only costs time.
"""

import builtins
import collections
import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.definitions import nested_code
from pytest_nki.transport.origins import travels_as_source
from pytest_nki.transport.pack_classes import is_users_class
from pytest_nki.transport.pack_values import as_jitted, item_name
from pytest_nki.transport.packed import is_numeric
from pytest_nki.transport.recipes import recipe_for

UNCHANGING = frozenset({type(None), bool, int, float, complex, str, bytes})

_REMEMBERED_DEFINITIONS = 256
_ABSENT = object()


class _Place(NamedTuple):
    """Something that can change: how to read it, how to put things back, and what it held."""

    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], object]
    held: list[Any]

    def is_unchanged(self) -> bool:
        now = self.read()
        return len(now) == len(self.held) and all(map(operator.is_, now, self.held))


class Snapshot:
    def __init__(self, *, shares_definitions: bool = True) -> None:
        self.arrays: dict[int, tuple[str, Array]] = {}  # by id: how a user would name it, and it
        self._places: list[_Place] = []
        self._definitions: list[Snapshot] = []
        self._seen: dict[int, object] = {}
        self._waiting: collections.deque[tuple[object, str]] = collections.deque()
        self._shares_definitions = shares_definitions

    def add(self, value: object, where: str) -> None:
        self._waiting.append((value, where))
        while self._waiting:
            value, where = self._waiting.popleft()
            if type(value) not in UNCHANGING and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value, where)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Put back whatever has changed since, until the block ends."""
        with contextlib.ExitStack() as stack:
            for snapshot in (self, *self._definitions):
                for place in snapshot._places:
                    if not place.is_unchanged():
                        stack.callback(place.write, place.read())
                        place.write(place.held)
            yield

    def _watch(self, read: Callable[[], list[Any]], write: Callable[[list[Any]], object]) -> None:
        self._places.append(_Place(read, write, read()))

    def _follow(self, members: Iterable[tuple[str, object]], where: str) -> None:
        self._waiting += [
            (value, f"{where}.{name}") for name, value in members if type(value) not in UNCHANGING
        ]

    def _visit(self, value: Any, where: str) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            if is_numeric(value.dtype):
                self.arrays.setdefault(id(value), (where, value))
        elif kind is FunctionType and travels_as_source(value.__globals__):
            self._visit_definition(value, self._visit_function)
        elif issubclass(kind, type):
            if is_users_class(value):
                self._visit_definition(value, self._visit_class)
        elif issubclass(kind, ModuleType):
            self._watch_dict(vars(value))
        elif kind is Kernel:
            self._waiting += [(value.function, where), (value.directives, where)]
        elif self._visit_container(value, where) | self._visit_instance(value, where):
            pass
        elif kernel := as_jitted(value):
            self._waiting.append((kernel, where))
        elif recipe := recipe_for(value):
            self._waiting += [(each, where) for each in recipe.args]
            self._follow((*recipe.kwargs.items(), *recipe.attributes.items()), where)
            if recipe.attributes and recipe.attributes is getattr(value, "__dict__", None):
                self._watch_dict(recipe.attributes)

    def _visit_definition(self, value: Any, visit: Callable[[Any], None]) -> None:
        """Visit a function or a class, reusing an earlier launch's snapshot if nothing changed."""
        if not self._shares_definitions:
            visit(value)
            return
        known = _definitions.get(id(value))
        if known is None or not all(map(_Place.is_unchanged, known._places)):
            known = Snapshot(shares_definitions=False)
            known.add(value, "")
            if len(_definitions) >= _REMEMBERED_DEFINITIONS:
                _definitions.clear()
            if not known.arrays:  # which must not outlive their test
                _definitions[id(value)] = known
        self._definitions.append(known)
        self.arrays = known.arrays | self.arrays

    def _visit_container(self, value: Any, where: str) -> bool:
        if isinstance(value, dict):
            self._watch_dict(value)
            self._waiting += [(item, item_name(where, key)) for key, item in dict.items(value)]
        elif isinstance(value, tuple | frozenset | list | set | collections.deque):
            if not isinstance(value, tuple | frozenset):
                self._watch(lambda: list(value), functools.partial(_refill, value))
            self._waiting += [
                (item, f"{where}[{index}]")
                for index, item in enumerate(value)
                if type(item) not in UNCHANGING
            ]
        else:
            return False
        return True

    def _visit_instance(self, value: Any, where: str) -> bool:
        kind = type(value)
        if not is_users_class(kind):
            return False
        self._waiting.append((kind, where))
        if kind.__dictoffset__:
            self._watch_dict(vars(value))
            self._follow(vars(value).items(), where)
        for base in kind.__mro__[:-1]:
            for name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType and hasattr(value, name):
                    self._watch_attribute(value, name)
                    self._follow([(name, getattr(value, name))], where)
        return True

    def _visit_class(self, kind: type) -> None:
        def write(held: list[Any]) -> None:
            members = _as_dict(held)
            for name in vars(kind).keys() - members.keys():
                type.__delattr__(kind, name)
            for name, member in members.items():
                if vars(kind).get(name, _ABSENT) is not member:
                    type.__setattr__(kind, name, member)

        self._watch(lambda: [*vars(kind), *vars(kind).values()], write)
        self._waiting += [(base, "") for base in kind.__bases__]
        own = ((name, each) for name, each in vars(kind).items() if name not in _CLASS_PLUMBING)
        self._follow(own, kind.__qualname__)

    def _visit_function(self, function: FunctionType) -> None:
        def write(held: list[Any]) -> None:
            function.__code__, function.__defaults__, function.__kwdefaults__ = held

        name, words = function.__qualname__, _words_in(function.__code__)
        self._watch(
            lambda: [function.__code__, function.__defaults__, function.__kwdefaults__], write
        )
        self._waiting += [
            (function.__defaults__, f"{name}.__defaults__"),
            (function.__kwdefaults__, f"{name}.__kwdefaults__"),
        ]
        if vars(function):
            self._watch_dict(vars(function))
            self._follow(vars(function).items(), name)
        package = function.__globals__.get("__package__")
        imported = [sys.modules.get(each) for word in words for each in (word, f"{package}.{word}")]
        namespaces = [function.__globals__, *(vars(each) for each in imported if _is_users(each))]
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for variable, cell in cells:
            self._watch(functools.partial(_read_cell, cell), functools.partial(_write_cell, cell))
            for value in _read_cell(cell):
                if isinstance(value, ModuleType):
                    namespaces.append(vars(value))
                else:
                    self._waiting.append((value, f"{name}.<closure>.{variable}"))
        self._visit_namespaces(namespaces, words)

    def _visit_namespaces(self, namespaces: list[dict[str, Any]], words: frozenset[str]) -> None:
        """Watch each of a function's words as a global, and as a name in the modules it uses."""
        visited = set()
        for namespace in namespaces:  # which grows
            if id(namespace) in visited:
                continue
            visited.add(id(namespace))
            is_users = travels_as_source(namespace)
            names = sorted(words & namespace.keys())
            # A global that comes later may hide a builtin.
            self._watch_names(namespace, names + list(words & vars(builtins).keys()) * is_users)
            for name in names:
                value = namespace[name]
                if isinstance(value, ModuleType):
                    namespaces.append(vars(value))
                elif is_users and type(value) not in UNCHANGING:
                    self._waiting.append((value, f"{namespace.get('__name__')}.{name}"))

    def _watch_names(self, namespace: dict[str, Any], names: list[str]) -> None:
        def write(held: list[Any]) -> None:
            for name, value in zip(names, held, strict=True):
                if value is _ABSENT:
                    namespace.pop(name, None)
                else:
                    namespace[name] = value

        absent = [_ABSENT] * len(names)
        if names:
            self._watch(lambda: list(map(namespace.get, names, absent)), write)

    def _watch_dict(self, mapping: dict[Any, Any]) -> None:
        def write(held: list[Any]) -> None:
            entries = _as_dict(held)
            for key in mapping.keys() - entries.keys():
                del mapping[key]
            mapping.update(entries)

        self._watch(lambda: [*mapping, *mapping.values()], write)

    def _watch_attribute(self, holder: object, name: str) -> None:
        self._watch(
            lambda: [getattr(holder, name)], lambda held: object.__setattr__(holder, name, *held)
        )


_definitions: dict[int, Snapshot] = {}  # an id stays unique, since its snapshot holds the object
_CLASS_PLUMBING = frozenset({"__annotations__", "__dataclass_fields__", "__dict__", "__weakref__"})


def _is_users(module: object) -> bool:
    return isinstance(module, ModuleType) and travels_as_source(vars(module))


def _words_in(code: CodeType) -> frozenset[str]:
    return frozenset(
        word
        for scope in (code, *nested_code(code))
        for word in (*scope.co_names, *scope.co_consts)
        if type(word) is str and not word.startswith("__")
    )


def _as_dict(keys_then_values: list[Any]) -> dict[Any, Any]:
    half = len(keys_then_values) // 2
    return dict(zip(keys_then_values[:half], keys_then_values[half:], strict=True))


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _read_cell(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # not assigned yet
        return []


def _write_cell(cell: CellType, held: list[Any]) -> None:
    if held:
        cell.cell_contents = held[0]
    else:
        del cell.cell_contents
