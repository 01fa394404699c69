"""The state of one packing: the nodes so far, and the work that is left."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import setup_error
from pytest_nki.transport import purity
from pytest_nki.transport.packed import Encoded, Node
from pytest_nki.transport.source_files import SourceFile

_ADVICE = (
    "kernels reach the SDK as source plus values: arrays, numbers, strings, containers, enums, "
    "dataclasses, NKI objects and functions with a source file"
)


@dataclass
class _Members:
    """Attributes that travel only if some reached code can name them."""

    waiting: dict[str, Any]
    packed: dict[str, Encoded]
    where: str
    demanded: bool


class Graph:
    def __init__(self, encode: Callable[["Graph", Any, str], Encoded]) -> None:
        self._encode = encode
        self.nodes: list[Node] = []
        self.originals: list[Any] = []  # of the nodes: an id is unique only while its object lives
        self.arrays: dict[str, Array] = {}
        self.tensors: dict[str, None] = {}
        self.files: dict[SourceFile, int] = {}
        self.places: dict[str, dict[str, Any]] = {}
        self.submodules: set[str] = set()
        self.doubts: dict[str, None] = {}
        self.mentions: set[str] = {"keys"}  # `**value` calls it
        self.wants_every_member = False
        self.modules: dict[int, tuple[Encoded, Node]] = {}
        self.whole_modules: set[int] = set()
        self.work: deque[Callable[[], None]] = deque()
        self._references: dict[int, Encoded] = {}
        self._members: list[_Members] = []
        self._is_guessing = False

    def encode(self, value: object, where: str) -> Encoded:
        return self._encode(self, value, where)

    def reference_to(self, value: object) -> Encoded | None:
        return self._references.get(id(value))

    def add(self, value: object, kind: str) -> tuple[Encoded, Node]:
        reference, node = ["node", len(self.nodes)], {"kind": kind}
        self._references[id(value)] = reference
        self.originals.append(value)
        self.nodes.append(node)
        return reference, node

    def place(
        self, reference: Encoded, file: SourceFile | None, details: Mapping[str, Any]
    ) -> None:
        number = None if file is None else self.files.setdefault(file, len(self.files))
        self.places[str(reference[1])] = {"file": number, **details}

    def doubt(self, reason: str) -> None:
        self.doubts[reason] = None

    def use_library(self, dotted: str, where: str) -> None:
        if not purity.is_pure(dotted):
            self.doubt(f"{where} uses {dotted.removeprefix('builtins.')}")
            self.wants_every_member |= purity.reflects(dotted)

    def refuse(self, where: str, reason: str, advice: str = _ADVICE) -> Encoded:
        """Fail now if the kernel surely reaches the value, else when the kernel touches it."""
        __tracebackhide__ = True
        message = f"`{where}` cannot travel: it {reason}"
        if not self._is_guessing:
            raise setup_error("bad-argument", message, advice) from None
        self.doubt(message)
        return ["missing", message]

    def offer(
        self,
        members: Mapping[str, Any],
        packed: dict[str, Encoded],
        where: str,
        *,
        demanded: bool = False,
    ) -> None:
        """``demanded``: Python or a library may use the members without the kernel naming them."""
        if members:
            self._members.append(_Members(dict(members), packed, where, demanded))

    def finish(self) -> None:
        __tracebackhide__ = True
        self._drain()
        self._is_guessing = True
        while self._add_mentioned_members():
            self._drain()

    def _drain(self) -> None:
        __tracebackhide__ = True
        while self.work:
            self.work.popleft()()

    def _add_mentioned_members(self) -> bool:
        added = False
        for members in self._members:
            every = members.demanded or self.wants_every_member or "__dict__" in self.mentions
            for name in [name for name in members.waiting if every or name in self.mentions]:
                value, added = members.waiting.pop(name), True
                if name not in members.packed:
                    members.packed[name] = self.encode(value, f"{members.where}.{name}")
        return added
