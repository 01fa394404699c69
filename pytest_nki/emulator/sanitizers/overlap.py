"""Tiles with an explicit address, and ``overlapping-tiles``.

Each byte of a buffer belongs to the placed tile that wrote it last. A write takes its bytes from
their owners, and a read of bytes that the tile has lost is an overlap. Tiles share an array only
if they lie in exactly the same place, so a read of another's bytes first copies them over.

Source of the rules: the NKI migration guide, "Improved allocation API". Its text counts the free
offset in elements, but its PSUM example and AWS's kernel library count bytes, and so do we.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import chain
from operator import or_
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.areas import (
    Area,
    area_of,
    covers,
    difference,
    elements_in,
    intersection,
    lowest_bit,
    rectangle,
    shifted,
    union,
    unpacked,
)
from pytest_nki.emulator.memory.forms import Form, whole_form
from pytest_nki.emulator.memory.shadow import MARK, marked, marks_of
from pytest_nki.emulator.memory.storage import (
    PARTITIONS,
    PSUM,
    PSUM_BANK_BYTES,
    Label,
    MemoryRegion,
    Storage,
    partitions_taken,
)
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers.capacity import capacity_of
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN
from pytest_nki.emulator.state.findings import report, rule
from pytest_nki.emulator.state.run import Core
from pytest_nki.emulator.state.sites import Site

_new = object.__new__
_BUCKET_BYTES = 2048
_MOST_SHARED_BYTES = 2**25  # the largest SBUF: only places that overlap can exceed it

Place = tuple[int, int, int, int]  # the first partition and byte, and how many of each
# The tiles that own some bytes, under each range of columns that they reach into.
_Owners = defaultdict[int, dict["_PlacedTile", None]]


class _Spot:
    """A place in a buffer, and the array of the tiles that lie exactly there."""

    def __init__(self, place: Place, owners: _Owners) -> None:
        self.partition, self.byte, partitions, row_bytes = self.place = place
        self.end = self.byte + row_bytes
        self.memory = np.zeros((partitions, row_bytes), np.uint8)
        self.whole = rectangle(partitions, row_bytes)
        self.owners = owners
        self.buckets = [owners[each] for each in _buckets(self.byte, self.end)]
        self.latest: _PlacedTile | None = None  # the tile that was written here last


def _buckets(start: int, end: int) -> range:
    return range(start // _BUCKET_BYTES, (end - 1) // _BUCKET_BYTES + 1)


_Found = tuple[_Spot, Array, Form]  # for tiles of one form at one address


class _Buffer:
    def __init__(self) -> None:
        self.owners: _Owners = defaultdict(dict)
        self.columns_used: set[tuple[int, int]] = set()
        self.spots: dict[Place, _Spot] = {}
        self.arrays: dict[tuple[Form, tuple[int, int]], _Found] = {}  # by address
        self._spot_bytes = 0

    def new_spot(self, place: Place) -> _Spot:
        if self._spot_bytes > _MOST_SHARED_BYTES:
            self.forget_spots()
        spot = _Spot(place, self.owners)
        self._spot_bytes += spot.memory.nbytes
        self.columns_used.add((place[1], place[1] + place[3]))
        return spot

    def forget_spots(self) -> None:
        for spot in self.spots.values():
            spot.latest = None
        self.spots.clear()
        self.arrays.clear()
        self._spot_bytes = 0


class _Buffers(defaultdict[MemoryRegion, _Buffer]):
    """A core's SBUF and PSUM, each made when a tile is first placed in it."""

    def __init__(self) -> None:
        super().__init__(_Buffer)


class _PlacedTile:
    """Its areas count partitions and bytes from its own first."""

    __slots__ = (
        "_is_alias",
        "_label",
        "_lost",
        "_owned",
        "_slot",
        "_spot",
        "_unwatched",
        "_whole",
        "_writes",
    )

    def __init__(self, label: Label, spot: _Spot, slot: int) -> None:
        self._slot = slot
        self._label = label
        self._spot = spot
        self._whole = spot.whole
        self._owned: Area = ()
        self._lost: Area = ()
        # The area and site of the last write through each view, the latest last.
        self._writes: dict[object, tuple[Area, Site]] = {}
        self._is_alias = False
        self._unwatched: Storage | None = None  # while it owns all its bytes, reads are safe

    def after_write(self, core: Core, view: View, selector: Any) -> None:
        if selector is not None:
            area = area_of(view, selector)
            self._writes.pop(area, None)
            self._writes[area] = area, core.site
        elif view.form.whole:
            area = self._whole
            self._writes = {None: (area, core.site)}
        else:
            key = view.form, view.offset
            earlier = self._writes.pop(key, None)
            area = earlier[0] if earlier else area_of(view)
            self._writes[key] = area, core.site
            if earlier and not self._lost:
                return
        owned, spot = self._owned, self._spot
        if owned is self._whole or (owned and covers(owned, area)):
            return
        latest, spot.latest = spot.latest, self
        if latest is not None and latest._owned is self._whole:
            latest._lose(area)  # It owned all of this place, so there is no other rival.
        else:
            for other in self._rivals(area):
                other._lose(other._as_own(self, area))
        if owned:
            area_owned = union(owned, area)
            self._owned = self._whole if area_owned == self._whole else area_owned
        else:
            self._owned = area
            for bucket in spot.buckets:
                bucket[self] = None
        if self._lost:
            self._lost = difference(self._lost, area)
        if self._owned is self._whole:
            self._unwatched = storage = view.storage
            storage.before_read = storage.before_read[1:]  # Other checks come after this one.

    def before_read(self, core: Core, view: View, selector: Any) -> None:
        if self._owned is self._whole or core.rehearsing:
            return
        if (view.form, view.offset) in self._writes and not self._lost:
            return
        area = area_of(view, selector)
        if covers(self._owned, area):
            return
        held_by = {
            other: held
            for other in self._rivals(area)
            if (held := intersection(self._as_own(other, other._owned), area))
        }
        for other, held in held_by.items():
            self._copy_from(other, held)
        if (overwritten := intersection(self._lost, area)) and not self._is_alias:
            self._report(_first_byte(overwritten), held_by)
        elif held_by and (self._is_alias or not self._writes):
            self._adopt(view, selector, held_by)
        # Other bytes that it inherits are garbage, which only a waiver lets through.
        if core.run.recorder and (self._is_alias or core.run.allow):
            for other, held in held_by.items():
                for indices in self._indices_in_both(other, held):
                    core.run.recorder.aliased(core, (other._slot, self._slot), indices)

    def _rivals(self, area: Area) -> "dict[_PlacedTile, None]":
        """The other tiles that may own bytes of the area."""
        start, end = self._spot.byte, self._spot.end
        if area is not self._whole:
            columns = reduce(or_, [columns for _, columns in area])
            start, end = start + lowest_bit(columns), start + columns.bit_length()
        return {
            other: None
            for bucket in _buckets(start, end)
            for other in self._spot.owners[bucket]
            if other._spot.byte < end and start < other._spot.end and other is not self
        }

    def _as_own(self, other: "_PlacedTile", area: Area) -> Area:
        mine, theirs = self._spot, other._spot
        return shifted(area, theirs.partition - mine.partition, theirs.byte - mine.byte)

    def watch_again(self) -> None:
        if (storage := self._unwatched) is not None:
            storage.before_read = (self.before_read, *storage.before_read)
            self._unwatched = None

    def _lose(self, area: Area) -> None:
        self.watch_again()
        if area is self._whole or covers(area, self._owned):
            taken, self._owned = self._owned, ()
            for bucket in self._spot.buckets:
                del bucket[self]
        elif taken := intersection(self._owned, area):
            self._owned = difference(self._owned, taken)
        self._lost = union(self._lost, taken) if self._lost else taken

    def _copy_from(self, other: "_PlacedTile", area: Area) -> None:
        if other._spot is not self._spot:
            for theirs, mine in self._indices_in_both(other, area):
                self._spot.memory[mine] = other._spot.memory[theirs]

    def _indices_in_both(self, other: "_PlacedTile", area: Area) -> Iterator[tuple[Any, Any]]:
        """For each rectangle of the area, its bytes in the other's memory and in this tile's."""
        partitions, row_bytes = self._spot.memory.shape
        down = self._spot.partition - other._spot.partition
        right = self._spot.byte - other._spot.byte
        for rows, columns in area:
            mine = np.ix_(unpacked(rows, partitions), unpacked(columns, row_bytes))
            yield (mine[0] + down, mine[1] + right), mine

    def _adopt(self, view: View, selector: Any, held_by: "dict[_PlacedTile, Area]") -> None:
        """A tile that is read before any write of its own is a deliberate alias.

        Not so if one line allocated both tiles: that is a loop or an allocator reusing memory.
        """
        foreign = reduce(union, held_by.values())
        if _holder(_first_byte(foreign), held_by)._label.site is self._label.site:
            return
        self._is_alias = True
        storage = view.storage
        marks: Array | int = 0
        if not covers(foreign, area_of(view, selector)):
            adopted = elements_in(foreign, view)[0][... if selector is None else selector]
            marks = np.where(adopted, 0, marks_of(storage.undefined, view, selector)).astype(MARK)
        storage.undefined = marked(storage.undefined, view, selector, marks)

    def _site_that_wrote(self, byte: Area) -> Site:
        writes = reversed(self._writes.values())
        return next(site for area, site in writes if covers(area, byte))

    def _report(self, byte: Area, held_by: "dict[_PlacedTile, Area]") -> None:
        other = _holder(byte, held_by)
        other_site = other._site_that_wrote(other._as_own(self, byte))
        report(
            "overlapping-tiles",
            f"{self._label} is read after another tile overwrote it",
            "give the tiles separate addresses, or read this one before the other is written",
            evidence=[
                f"it was written at {self._site_that_wrote(byte)}, "
                f"and then {other._label} was written at {other_site}"
            ],
            notes=[
                f"this tile was placed in {_described(self._spot.place)} at {self._label.site}",
                f"the other was placed in {_described(other._spot.place)} at {other._label.site}",
            ],
        )


def _first_byte(area: Area) -> Area:
    partition, byte = min((lowest_bit(rows), lowest_bit(columns)) for rows, columns in area)
    return ((1 << partition, 1 << byte),)


def _holder(byte: Area, held_by: dict[_PlacedTile, Area]) -> _PlacedTile:
    return next(tile for tile, held in held_by.items() if covers(held, byte))


def _described(place: Place) -> str:
    partition, byte, partitions, row_bytes = place
    return f"partitions {partition}:{partition + partitions}, bytes {byte}:{byte + row_bytes}"


def placed(
    core: Core, label: Label, form: Form, slot: int, address: tuple[int, int]
) -> View | None:
    """A tile at ``(partition, byte)``, or None if it cannot be there."""
    buffer = core.part(_Buffers)[form.buffer]
    found = buffer.arrays.get((form, address)) or _new_array(core, buffer, label, form, address)
    if found is None:
        return None
    view: View = _new(core.tensor_type)
    spot, view.array, view.form = found
    view.offset, view.dynamic = 0, None
    # Python calls a method much faster than it calls a class.
    storage, tile = _new(Storage), _new(_PlacedTile)
    storage.__init__(label, slot, view.array, UNWRITTEN)  # type: ignore[misc]
    tile.__init__(label, spot, slot)  # type: ignore[misc]
    storage.before_read = (tile.before_read,)
    storage.after_write = (tile.after_write,)
    view.storage = storage
    return view


def _new_array(
    core: Core, buffer: _Buffer, label: Label, form: Form, address: tuple[int, int]
) -> _Found | None:
    place = (*address, label.shape[0], label.row_bytes)
    spot, placed_form = buffer.spots.get(place), whole_form(label, address[0])
    if spot is None:
        if not _fits(core, label, place):
            return None
        spot = buffer.new_spot(place)
        if not _is_aligned(label, *address):  # It is not kept, so that each use is reported.
            return spot, form.array_in(spot.memory, 0), placed_form
        buffer.spots[place] = spot
    found = buffer.arrays[form, address] = spot, form.array_in(spot.memory, 0), placed_form
    return found


def placed_bytes(core: Core, buffer: MemoryRegion) -> int:
    """The bytes of a partition that some placed tile has taken."""
    ranges = core.part(_Buffers)[buffer].columns_used
    return reduce(or_, ((1 << end) - (1 << start) for start, end in ranges), 0).bit_count()


def abandon(core: Core) -> None:
    """The launch is over. Its tiles go now, and not at some later collection of cycles."""
    for buffer in core.part(_Buffers).values():
        for tile in chain.from_iterable(buffer.owners.values()):
            tile.watch_again()  # Only then does it let go of its storage.
        for bucket in buffer.owners.values():
            bucket.clear()
        buffer.forget_spots()


def _is_aligned(label: Label, partition: int, byte: int) -> bool:
    alignment = partitions_taken(label.shape[0])
    if partition % alignment:
        rule(
            "start-partition",
            f"{label} is placed at partition {partition}, but a tile of {label.shape[0]} "
            f"partitions must start at a multiple of {alignment}",
        )
    splits_bank = label.buffer is PSUM and byte % PSUM_BANK_BYTES
    if splits_bank:
        rule(
            "tile-shape",
            f"{label} is placed at byte {byte}, but a PSUM tile must start where a bank does",
            f"use a multiple of {PSUM_BANK_BYTES}",
        )
    return not (partition % alignment or splits_bank)


def _fits(core: Core, label: Label, place: Place) -> bool:
    partition, byte, partitions, row_bytes = place
    capacity = capacity_of(core, label.buffer)
    if min(place) >= 0 and partition + partitions <= PARTITIONS and byte + row_bytes <= capacity:
        return True
    if row_bytes <= capacity and partitions <= PARTITIONS:
        rule(
            f"{label.buffer.name}-overflow",
            f"{label} is placed in {_described(place)}, but {label.buffer.name} has "
            f"{PARTITIONS} partitions of {capacity:,} bytes on {core.device.name}",
            "lower the address, or leave it out and let the compiler place the tile",
        )
    return False
