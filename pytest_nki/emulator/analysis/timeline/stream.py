"""Reads the cores' logs into arrays, with an element for each instruction or each access."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.analysis.timeline.prices import Price, price_of
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.state.log import BEGINS, CONTINUES
from pytest_nki.emulator.state.run import Run
from pytest_nki.emulator.state.sites import Site


@dataclass
class Stream:
    """The first core's instructions in program order, then the second's."""

    prices: list[Price]  # one for each plan
    sites: list[Site]
    forms: list[Form]
    cores: int
    # For each instruction: its core, and its places in `prices` and `sites`.
    core: Array
    price: Array
    site: Array
    moved: Array  # the share of its data that a DMA did not skip
    # For each access.
    instruction: Array
    form: Array
    slot: Array
    offset: Array
    writes: Array

    def column(self, name: str, dtype: Any = np.float64) -> Array:
        """One field of each instruction's price."""
        column: Array = np.array([getattr(each, name) for each in self.prices], dtype)[self.price]
        return column


def read_stream(run: Run) -> Stream:
    triples: list[Any] = []
    for core in run.cores:
        triples += core.log.triples
    count = len(triples) // 3
    firsts, lasts = (np.fromiter(triples[at::3], object, count) for at in (0, 2))
    numbers = np.fromiter(triples[1::3], np.int64, count)
    cores = np.repeat(range(len(run.cores)), [len(core.log.triples) // 3 for core in run.cores])
    is_header = (numbers == BEGINS) | (numbers == CONTINUES)
    headers, accesses = np.flatnonzero(is_header), np.flatnonzero(~is_header)

    plans, plan = distinct(firsts[headers])
    forms, form = distinct(firsts[accesses])
    prices = [price_of(each, run.launch) for each in plans]
    # A legacy assignment is part of the instruction before it, but a receipt has its own time.
    waits = np.array([each.wait is not None for each in prices], bool)[plan]
    begins = (numbers[headers] == BEGINS) | waits
    begins[:1] = True
    owner = (np.cumsum(begins) - 1)[np.cumsum(is_header) - 1]
    starts, price = headers[begins], plan[begins]
    moved = np.ones(len(starts))
    for core in run.cores:
        first_triple = int(np.searchsorted(cores, core.index))
        for place, byte_count in core.log.moved_bytes.items():
            at = owner[first_triple + place]
            moved[at] = byte_count / (prices[price[at]].plan.dma_bytes or 1)
    sites, site = distinct(lasts[starts])
    return Stream(
        prices,
        sites,
        forms,
        len(run.cores),
        cores[starts],
        price,
        site,
        moved,
        owner[accesses],
        form,
        np.abs(numbers[accesses]),
        lasts[accesses].astype(np.int64),
        numbers[accesses] < 0,
    )


def distinct(objects: Array) -> tuple[list[Any], Array]:
    """The different objects in order of appearance, and each element's place among them."""
    # The bytes of an array of objects are their addresses, at a fraction of the cost of `id`.
    addresses = np.frombuffer(objects.tobytes(), np.intp)
    # `np.unique` gives the same, but takes four times as long to find the first of each.
    ordered = np.sort(addresses)
    kinds = ordered[np.diff(ordered, prepend=0) != 0]
    kind = np.searchsorted(kinds, addresses)
    first = np.full(len(kinds), len(kind))
    np.minimum.at(first, kind, np.arange(len(kind)))
    # Addresses differ from run to run, and must decide no tie.
    order = np.argsort(first)
    return objects[first[order]].tolist(), np.argsort(order)[kind]
