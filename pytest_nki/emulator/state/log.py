"""The log: what one core executed, and the memory that each instruction read and wrote.

It is one flat list of triples, since appending to it is on every instruction's path:

    plan, BEGINS, site        an instruction begins
    plan, CONTINUES, site     the rest of the last one: a legacy assignment, or a receipt
    form, slot, offset        it reads that view of the storage numbered ``slot``
    form, -slot, offset       it writes that view

An indirect view is logged as it was given, after the read of its indices. The log holds no
arrays. Unless an analysis wants all of it, it is folded into each tile's lifetime as it grows.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.state.sites import Site

BEGINS = 0
CONTINUES = 2**62
TRAIL_LENGTH = 32  # instructions whose sites outlast a fold
_MOST_ITEMS = 2**17  # before a log that is not kept whole is folded


class Access(NamedTuple):
    form: Any
    slot: int  # `Run.labels[slot]` describes the storage
    offset: int


class Entry(NamedTuple):
    plan: Any
    site: Site
    continues: bool
    reads: list[Access]
    writes: list[Access]
    dma_bytes: int | None  # None: it is no transfer


class Log:
    def __init__(self, keeps_all: bool) -> None:
        self.triples: list[Any] = []
        self.keeps_all = keeps_all
        self.fold_at = sys.maxsize if keeps_all else _MOST_ITEMS
        # What a DMA moved where skipped rows made that less, by the place of its last triple.
        self.moved_bytes: dict[int, int] = {}
        self._folded = 0  # how much of `triples` the lifetimes include
        self._ticks = 0
        self._first_write = self._last_use = np.zeros(0, np.int64)
        self._trail: list[Site] = []  # the latest first

    def entries(self) -> Iterator[Entry]:
        """Every instruction in order, with its accesses. The log must have been kept whole."""
        assert self.keeps_all
        entry, items = None, iter(self.triples)
        for place, (first, number, last) in enumerate(zip(items, items, items, strict=True)):
            if number in (BEGINS, CONTINUES):
                if entry is not None:
                    yield entry
                entry = Entry(first, last, number == CONTINUES, [], [], first.dma_bytes)
            elif entry is not None:
                accesses = entry.reads if number > 0 else entry.writes
                accesses.append(Access(first, abs(number), last))
            if entry is not None and place in self.moved_bytes:
                entry = entry._replace(dma_bytes=self.moved_bytes[place])
        if entry is not None:
            yield entry

    def tally(self) -> Counter[tuple[Any, Site]]:
        """How often each plan ran at each site. The log must have been kept whole."""
        assert self.keeps_all
        triples = self.triples
        calls = zip(triples[0::3], triples[2::3], strict=True)
        return Counter(compress(calls, map(BEGINS.__eq__, triples[1::3])))

    def skipped_bytes(self) -> Iterator[tuple[Site, int]]:
        """For each DMA that skipped rows: its site, and the bytes that it did not move."""
        for place, moved in self.moved_bytes.items():
            while self.triples[3 * place + 1] != BEGINS:
                place -= 1
            plan, _, site = self.triples[3 * place : 3 * place + 3]
            yield site, (plan.dma_bytes or moved) - moved

    def note_moved(self, byte_count: int) -> None:
        """The current DMA skipped some rows, and moved only this much."""
        if self.keeps_all:
            self.moved_bytes[len(self.triples) // 3 - 1] = byte_count

    def sites_backwards(self) -> Iterator[Site]:
        """Where the last instructions were, the latest first."""
        for position in range(len(self.triples) - 3, -1, -3):
            if self.triples[position + 1] == BEGINS:
                yield self.triples[position + 2]
        yield from self._trail

    def recent_sites(self) -> list[Site]:
        """Where the last instructions were, the oldest first."""
        return list(islice(self.sites_backwards(), TRAIL_LENGTH))[::-1]

    def fold(self) -> None:
        self._note_lifetimes()
        self._trail = self.recent_sites()[::-1]
        self.triples.clear()
        self._folded = 0

    def lifetimes(self, slots: int) -> tuple[Array, Array]:
        """For each slot, the instructions that first wrote and last used it, counted from 1."""
        self._note_lifetimes()
        self._make_room(slots)
        return self._first_write[:slots], self._last_use[:slots]

    def _note_lifetimes(self) -> None:
        numbers = np.array(self.triples[self._folded + 1 :: 3], np.int64)
        self._folded = len(self.triples)
        begins = numbers == BEGINS
        ticks = np.cumsum(begins) + self._ticks
        self._ticks += int(begins.sum())
        is_access = ~begins & (numbers != CONTINUES)
        numbers, ticks = numbers[is_access], ticks[is_access]
        self._make_room(int(np.abs(numbers).max(initial=0)) + 1)
        # Where an index repeats, NumPy keeps the value that it assigns last.
        self._last_use[np.abs(numbers)] = ticks
        written, ticks = -numbers[numbers < 0], ticks[numbers < 0]
        is_new = self._first_write[written] == 0
        self._first_write[written[is_new][::-1].copy()] = ticks[is_new][::-1].copy()

    def _make_room(self, slots: int) -> None:
        if slots > len(self._last_use):
            more = np.zeros(max(slots - len(self._last_use), slots // 2), np.int64)
            self._first_write = np.concatenate([self._first_write, more])
            self._last_use = np.concatenate([self._last_use, more])
