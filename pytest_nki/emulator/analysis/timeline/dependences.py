"""Which instructions must wait for which, from the memory that they read and write.

Each storage is cut into cells along the edges of the rectangles that touch it, so that two
accesses depend on each other only if they share a cell. All of it is array arithmetic.
"""

from typing import NamedTuple

import numpy as np

from pytest_nki.core.dtypes import Array

# A storage whose accesses would average more cells than this is cut more coarsely. That can add
# dependences but loses none, and keeps the work linear.
_MOST_CELLS_PER_ACCESS = 32


class Accesses(NamedTuple):
    """One rectangle of memory for each element. Instructions are numbered in program order."""

    instruction: Array
    storage: Array
    writes: Array
    top: Array
    bottom: Array  # exclusive, as is `right`
    left: Array
    right: Array

    def only(self, chosen: Array) -> "Accesses":
        return Accesses(*(column[chosen] for column in self))


def dependences(accesses: Accesses) -> tuple[Array, Array]:
    """Pairs of instructions, earlier and later: a read and a write of one cell, or two writes."""
    written = np.bincount(accesses.storage, accesses.writes) > 0
    accesses = accesses.only(written[accesses.storage])
    if not len(accesses.storage):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    access, cell = _cells(accesses)
    instruction, writes = accesses.instruction[access], accesses.writes[access]
    order = np.argsort((cell * (instruction.max() + 1) + instruction) * 2 + writes)
    cell, instruction, writes = cell[order], instruction[order], writes[order]

    count = len(cell)
    place = np.arange(count)
    last_write = np.maximum.accumulate(np.where(writes, place, -1))[:-1]
    next_write = np.minimum.accumulate(np.where(writes, place, count)[::-1])[::-1]
    earlier = np.concatenate([last_write, place[~writes]])
    later = np.concatenate([place[1:], next_write[~writes]])
    exists = (earlier >= 0) & (later < count)
    earlier, later = earlier[exists], later[exists]
    real = (cell[earlier] == cell[later]) & (instruction[earlier] != instruction[later])
    return instruction[earlier[real]], instruction[later[real]]


def spread(counts: Array) -> tuple[Array, Array]:
    """For counts [2, 3]: the owners [0, 0, 1, 1, 1] and the places [0, 1, 0, 1, 2]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _cells(accesses: Accesses) -> tuple[Array, Array]:
    """Each pair of an access and a cell that it covers."""
    storage = accesses.storage
    top, bottom, rows = _ranks(storage, accesses.top, accesses.bottom)
    left, right, columns = _ranks(storage, accesses.left, accesses.right)
    allowed = _MOST_CELLS_PER_ACCESS * np.bincount(storage)
    while True:
        width = right - left
        covered = (bottom - top) * width
        crowded = (np.bincount(storage, covered) > allowed)[storage].astype(np.int64)
        if not crowded.any():
            break
        top, left = top >> crowded, left >> crowded
        bottom, right = (bottom + crowded) >> crowded, (right + crowded) >> crowded
    first_cell = np.cumsum(rows * columns) - rows * columns
    corner = first_cell[storage] + top * columns[storage] + left
    access, place = spread(covered)
    down, across = np.divmod(place, width[access])
    return access, corner[access] + down * columns[storage[access]] + across


def _ranks(storage: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Both edges as ranks among their storage's edges, and how many edges each storage has."""
    span = high.max() + 1
    both = np.concatenate([storage * span + low, storage * span + high])
    edges, rank = np.unique(both, return_inverse=True)
    counts = np.bincount(edges // span)
    first = (np.cumsum(counts) - counts)[storage]
    return rank[: len(low)] - first, rank[len(low) :] - first, counts
