"""The memory behind a tensor."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.state.sites import Site
from pytest_nki.source.assignments import name_assigned_at

PARTITIONS = 128
QUADRANT = 32
PSUM_BANK_BYTES = 2048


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
    is_accumulator: bool = False  # an engine's reduction registers, not a tile of the kernel

    @property
    def variable(self) -> str:
        """The name given, or else the variable that the allocating line assigns."""
        if self.name or self.site is None:
            return self.name
        return name_assigned_at(self.site.code.co_filename, self.site.line)

    @property
    def title(self) -> str:
        kind = "a tile" if self.buffer in ON_CHIP else "a tensor"
        return f"`{self.variable}`" if self.variable else kind

    def __str__(self) -> str:
        return f"{self.title} ({self.dtype}[{', '.join(map(str, self.shape))}])"


# A check that sees the accesses to one storage. It is called with the core, a plain view and a
# NumPy index or None: the elements are ``view.array[selector]``.
Watcher = Callable[[Any, Any, Any], None]


class Storage:
    """One allocation. Only tensors that a check must watch pay for that check."""

    __slots__ = (
        "after_write",
        "before_read",
        "before_write",
        "label",
        "last_write",
        "memory",
        "slot",
        "stale",
        "started",
        "undefined",
    )

    def __init__(self, label: Label, slot: int, memory: Array, undefined: int) -> None:
        self.label = label
        self.slot = slot  # its number in the log; 0: it has no memory
        self.memory = memory  # contiguous
        self.undefined: Any = undefined  # a shadow: see sanitizers.definedness; 0: all defined
        self.started: Any = 0  # a shadow: see sanitizers.accumulation
        self.last_write: Site | None = None
        self.stale = False  # `memory` holds whatever the host left there
        self.before_read: tuple[Watcher, ...] = ()
        self.before_write: tuple[Watcher, ...] = ()
        self.after_write: tuple[Watcher, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes

    @classmethod
    def without_memory(cls, label: Label, complain: Watcher) -> "Storage":
        storage = cls(label, 0, np.empty(0, np.uint8), 0)
        storage.before_read = storage.before_write = (complain,)
        return storage

    def clear_stale(self) -> None:
        """Unwritten memory reads as 0. Most tiles are written whole, so this waits until needed."""
        if self.stale:
            self.stale = False
            self.memory.reshape(-1).view(np.uint8).fill(0)
