"""The memory behind a tensor."""

import re
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.state import Site

if TYPE_CHECKING:
    from pytest_nki.emulator.memory.shadow import Marks
    from pytest_nki.emulator.memory.tensor import NkiTensor
    from pytest_nki.emulator.state import Core

PARTITIONS = 128
QUADRANT = 32
PSUM_BANK_BYTES = 2048

_ASSIGNED_NAME = re.compile(r"\s*([\w.]+(?:\[[^=]*\])?)\s*(?::[^=]+)?=(?!=)")


def partitions_taken(count: int) -> int:
    """A tile takes a quadrant, a half or the whole, and starts at a multiple of that."""
    return QUADRANT if count <= QUADRANT else 64 if count <= 64 else PARTITIONS


class MemoryRegion(Enum):
    sbuf = "sbuf"
    psum = "psum"
    private_hbm = "private_hbm"
    shared_hbm = "shared_hbm"

    __hash__ = object.__hash__  # Enum's own is written in Python, and slow


SBUF = MemoryRegion.sbuf
PSUM = MemoryRegion.psum
PRIVATE_HBM = MemoryRegion.private_hbm
SHARED_HBM = MemoryRegion.shared_hbm
ON_CHIP = (SBUF, PSUM)
HBM = (SHARED_HBM, PRIVATE_HBM)


class Label(NamedTuple):
    """What a report says of an allocation. It outlives the memory."""

    name: str
    shape: tuple[int, ...]
    dtype: NkiType
    buffer: MemoryRegion
    site: Site | None  # None: an argument
    row_bytes: int  # per partition; all of it, in HBM

    @property
    def variable(self) -> str:
        """The name given, or else the variable that the allocating line assigns."""
        found = self.site and not self.name and _ASSIGNED_NAME.match(self.site.source.text)
        return found.group(1) if found else self.name

    @property
    def title(self) -> str:
        kind = "a tile" if self.buffer in ON_CHIP else "a tensor"
        return f"`{self.variable}`" if self.variable else kind

    def __str__(self) -> str:
        return f"{self.title} ({self.dtype}[{', '.join(map(str, self.shape))}])"


class Watcher(Protocol):
    """A check that sees the accesses to one storage: the elements ``view.array[selector]``."""

    def __call__(self, core: "Core", view: "NkiTensor", selector: Any, /) -> None: ...


class Storage:
    """One allocation. Only tensors that a check must watch pay for that check."""

    __slots__ = (
        "after_write",
        "before_read",
        "before_write",
        "label",
        "last_write",
        "memory",
        "nbytes",
        "pitch",
        "row_bytes",
        "slot",
        "stale",
        "start",
        "started",
        "undefined",
        "written_dynamically",
    )

    def __init__(self, label: Label, memory: Array, undefined: "Marks | int") -> None:
        self.label = label
        self.memory = memory  # contiguous; for a placed tile, the whole of SBUF or PSUM
        self.nbytes = memory.nbytes
        self.row_bytes = label.row_bytes
        self.pitch = self.row_bytes  # bytes of `memory` from one partition to the next
        self.start = 0  # the byte of `memory` at which it begins
        self.undefined = undefined  # see checks.definedness; 0: all defined
        self.started: Marks | int = 0  # see checks.accumulation
        self.slot = -1  # a tile's place in its core's lists of uses
        self.last_write: Site | None = None
        self.stale = False  # `memory` holds whatever the host left there
        self.written_dynamically = False
        self.before_read: tuple[Watcher, ...] = ()
        self.before_write: tuple[Watcher, ...] = ()
        self.after_write: tuple[Watcher, ...] = ()

    @classmethod
    def without_memory(cls, label: Label, complain: Watcher) -> "Storage":
        storage = cls(label, np.empty(0, np.uint8), 0)
        storage.before_read = storage.before_write = (complain,)
        return storage

    def clear_stale(self) -> None:
        """Unwritten memory reads as 0. Most tiles are written whole, so this waits until needed."""
        if self.stale:
            self.stale = False
            self.memory.reshape(-1).view(np.uint8).fill(0)

    def in_memory(
        self, offset: int, strides: tuple[int, ...], itemsize: int
    ) -> tuple[int, list[int]]:
        """A view's offset and strides as bytes of ``memory``."""
        start = offset * itemsize
        steps = [stride * itemsize for stride in strides]
        if self.pitch != self.row_bytes:
            partition, start = divmod(start, self.row_bytes)
            start += partition * self.pitch
            steps[0] = steps[0] // self.row_bytes * self.pitch
        return self.start + start, steps
