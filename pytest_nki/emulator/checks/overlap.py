"""Tiles with an explicit address, and ``overlapping-tiles``.

Placed tiles are views of one array per buffer, so they share memory as on the device. Each write
leaves the same mark in the buffer's shadow and in the tile's own; where the two differ at a read,
another tile has written since.

Source of the rules: the NKI migration guide, "Improved allocation API". Its text counts the free
offset in elements, but its PSUM example and AWS's kernel library count bytes, and so do we.
"""

from math import gcd
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.checks.capacity import capacity_of
from pytest_nki.emulator.checks.definedness import UNWRITTEN
from pytest_nki.emulator.findings import refuse, report, rule
from pytest_nki.emulator.memory.shadow import MARK, Box, Marks, Pick, marked, marks_of
from pytest_nki.emulator.memory.storage import (
    PARTITIONS,
    PSUM,
    PSUM_BANK_BYTES,
    Label,
    MemoryRegion,
    Storage,
    partitions_taken,
)
from pytest_nki.emulator.memory.views import whole_number
from pytest_nki.emulator.state import Core, Site

if TYPE_CHECKING:
    from pytest_nki.emulator.memory.tensor import NkiTensor

_MOST_MARKS = int(np.iinfo(MARK).max)


class _Buffer:
    def __init__(self, capacity: int) -> None:
        self.memory = np.zeros((PARTITIONS, capacity), np.uint8)
        self.owners = Marks(self.memory.nbytes, 0)
        self.columns_used = np.zeros(capacity, bool)
        self.writers: dict[int, tuple[Label, Site, str]] = {}
        self._marks_given = 0

    def new_mark(self, label: Label, site: Site, place: str) -> int:
        # Marks come round again. That can hide an overlap in a huge kernel, but not invent one.
        mark = self._marks_given % _MOST_MARKS + 1
        self._marks_given += 1
        self.writers[mark] = label, site, place
        return mark


class _Buffers(dict[MemoryRegion, _Buffer]):
    """A core's SBUF and PSUM, each made when a tile is first placed in it."""


class _PlacedTile:
    def __init__(self, buffer: _Buffer, place: str) -> None:
        self._buffer = buffer
        self._place = place
        self._marks: dict[Site, int] = {}
        self._written: Marks | int = 0
        self._is_alias = False

    def after_write(self, core: Core, view: "NkiTensor", selector: Any) -> None:
        mark = self._marks.get(core.site)
        if mark is None:
            mark = self._buffer.new_mark(view.storage.label, core.site, self._place)
            self._marks[core.site] = mark
        self._buffer.owners.put(_physical_box(view), selector, mark)
        self._written = marked(self._written, view, selector, mark)

    def before_read(self, core: Core, view: "NkiTensor", selector: Any) -> None:
        if core.rehearsing:
            return
        box = _physical_box(view)
        agrees = self._compare(core, view, selector, box, np.max)
        # Another tile may have taken only some bytes of an element.
        if agrees and (box[3] < view.dtype.itemsize or self._buffer.owners.splits(box[3])):
            self._compare(core, view, selector, box, np.min)

    def _compare(self, core: Core, view: "NkiTensor", selector: Any, box: Box, pick: Pick) -> bool:
        """False if it reported an overlap."""
        owners = self._buffer.owners.get(box, selector, pick)
        if not isinstance(owners, int) and box[3] < view.dtype.itemsize:
            owners = pick(owners, axis=-1)
        written = marks_of(self._written, view, selector, pick)
        foreign = owners != written
        if not np.any(foreign):
            return True
        overwritten = foreign & (written != 0)
        if np.any(overwritten) and not self._is_alias:
            self._report(core, view, _first(written, overwritten), _first(owners, overwritten))
            return False
        if not self._marks or self._is_alias:
            self._adopt(view, selector, owners, foreign)
        return True

    def _adopt(self, view: "NkiTensor", selector: Any, owners: Any, foreign: Any) -> None:
        """A tile that is read before any write of its own is a deliberate alias.

        Not so if one line allocated both tiles: that is a loop or an allocator reusing memory.
        """
        storage = view.storage
        if self._buffer.writers[_first(owners, foreign)][0].site is not storage.label.site:
            self._is_alias = True
            marks = np.where(foreign, 0, marks_of(storage.undefined, view, selector)).astype(MARK)
            storage.undefined = marked(
                storage.undefined, view, selector, marks if marks.ndim else int(marks)
            )

    def _report(self, core: Core, view: "NkiTensor", own_mark: int, other_mark: int) -> None:
        label = view.storage.label
        other, other_site, other_place = self._buffer.writers[other_mark]
        own_site = next(site for site, mark in self._marks.items() if mark == own_mark)
        report(
            "overlapping-tiles",
            f"{label} is read after another tile overwrote it",
            "give the tiles separate addresses, or read this one before the other is written",
            evidence=[
                f"it was written at {own_site}, and then {other} was written at {other_site}"
            ],
            notes=[
                f"this tile was placed in {self._place} at {label.site}",
                f"the other was placed in {other_place} at {other.site}",
            ],
        )


def place(core: Core, label: Label, address: Any) -> Storage | None:
    """The storage of a tile at ``(partition, byte)``, or None if it cannot be there."""
    if not isinstance(address, (tuple, list)) or len(address) != 2:
        refuse("tile-shape", f"an address is (partition_offset, free_offset), not {address!r}")
    partition, byte = (whole_number(part, "each part of an address") for part in address)
    capacity = capacity_of(core, label.buffer)
    partition_end, end = partition + label.shape[0], byte + label.row_bytes
    place = f"partitions {partition}:{partition_end}, bytes {byte}:{end}"
    if min(partition, byte) < 0 or partition_end > PARTITIONS or end > capacity:
        if label.row_bytes <= capacity and label.shape[0] <= PARTITIONS:
            rule(
                f"{label.buffer.name}-overflow",
                f"{label} is placed in {place}, but {label.buffer.name} has {PARTITIONS} "
                f"partitions of {capacity:,} bytes on {core.device.name}",
                "lower the address, or leave it out and let the compiler place the tile",
            )
        return None
    _check_alignment(label, partition, byte)
    buffers = core.part(_Buffers)
    if label.buffer not in buffers:
        buffers[label.buffer] = _Buffer(capacity)
    buffer = buffers[label.buffer]
    buffer.columns_used[byte:end] = True
    storage = Storage(label, buffer.memory, UNWRITTEN)
    storage.nbytes = label.shape[0] * label.row_bytes
    storage.pitch = capacity
    storage.start = partition * capacity + byte
    tile = _PlacedTile(buffer, place)
    storage.before_read = (tile.before_read,)
    storage.after_write = (tile.after_write,)
    return storage


def placed_bytes(core: Core, buffer: MemoryRegion) -> int:
    """The bytes of a partition that some placed tile has taken."""
    found = core.part(_Buffers).get(buffer)
    return 0 if found is None else int(np.count_nonzero(found.columns_used))


def _check_alignment(label: Label, partition: int, byte: int) -> None:
    alignment = partitions_taken(label.shape[0])
    if partition % alignment:
        rule(
            "start-partition",
            f"{label} is placed at partition {partition}, but a tile of {label.shape[0]} "
            f"partitions must start at a multiple of {alignment}",
        )
    if label.buffer is PSUM and byte % PSUM_BANK_BYTES:
        rule(
            "tile-shape",
            f"{label} is placed at byte {byte}, but a PSUM tile must start where a bank does",
            f"use a multiple of {PSUM_BANK_BYTES}",
        )


def _physical_box(view: "NkiTensor") -> Box:
    storage, itemsize = view.storage, view.dtype.itemsize
    start, steps = storage.in_memory(view.offset, view.strides, itemsize)
    unit = gcd(start, itemsize)
    strides = tuple(step // unit for step in steps)
    if unit == itemsize:
        return start // unit, view.shape, strides, unit
    return start // unit, (*view.shape, itemsize // unit), (*strides, 1), unit


def _first(marks: Array | int, where: Any) -> int:
    return marks if isinstance(marks, int) else int(marks[np.broadcast_to(where, marks.shape)][0])
