"""Which tiles share memory, and so make one another wait.

A tile that is allocated in a loop takes over the buffer of an earlier pass. The more room there
is, the more buffers the compiler can rotate, and the further a load can run ahead of its use.
"""

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.analysis.timeline.rates import BUFFERS_PER_TILE
from pytest_nki.emulator.analysis.timeline.stream import Stream, distinct
from pytest_nki.emulator.memory.storage import ON_CHIP, PSUM, PSUM_BANK_BYTES, SBUF, Label
from pytest_nki.emulator.state.run import Run

_SHARE_FREED_BY_SPILLING = 64  # about 3 KiB of SBUF, and no bank of PSUM


def first_occupants(run: Run, stream: Stream) -> Array:
    """For each slot, the slot of the first tile that lay in its buffer."""
    occupant = np.arange(len(run.labels))
    first, last = np.full(len(occupant), -1), np.zeros(len(occupant), np.int64)
    # Where an index repeats, NumPy keeps the value that it assigns last.
    first[stream.slot[::-1].copy()] = stream.instruction[::-1].copy()
    last[stream.slot] = stream.instruction
    first[[0, *run.addresses, *run.never_held]] = -1

    labels, label = distinct(np.fromiter(run.labels, object, len(run.labels)))
    kinds: dict[object, int] = {}
    kind = np.array([kinds.setdefault(_kind_of(each), len(kinds)) for each in labels])[label]
    size = np.array([_bytes_taken(each) for each in labels])[label]
    in_psum = np.array([each is not None and each.buffer is PSUM for each in labels])[label]
    tiles = np.flatnonzero((first >= 0) & (size > 0))
    if not len(tiles):
        return occupant
    first, last, size, in_psum = first[tiles], last[tiles], size[tiles], in_psum[tiles]
    core, device = stream.core[first], run.launch.device
    memory = core * 2 + in_psum
    capacity = np.where(in_psum, device.psum_bytes, device.sbuf_bytes)
    spare = capacity - _peaks(memory, first, last, size)[memory]
    # A kernel that spills anyway can spill a little more, so its small tiles keep their buffers.
    spare = np.where(spare < 0, capacity // _SHARE_FREED_BY_SPILLING, spare)
    group = kind[tiles] * stream.cores + core
    live = _peaks(group, first, last, np.ones_like(size))[group]
    fitting = live + spare // size
    pool = np.where(in_psum, fitting, np.minimum(fitting, live * BUFFERS_PER_TILE))

    # A group's nth tile to be written follows its (n - pool)th to be finished with.
    born, died = np.lexsort((first, group)), np.lexsort((last, group))
    earlier = np.arange(len(tiles)) - pool[born]
    follows = earlier >= np.searchsorted(group[born], group[born])
    occupant[tiles[born[follows]]] = tiles[died[earlier[follows]]]
    while not np.array_equal(further := occupant[occupant], occupant):
        occupant = further
    return occupant


def _kind_of(label: Label | None) -> object:
    return label and (label.site, label.buffer, label.shape[:1], label.row_bytes)


def _bytes_taken(label: Label | None) -> int:
    if label is None or label.buffer not in ON_CHIP or label.is_accumulator:
        return 0
    grain = 1 if label.buffer is SBUF else PSUM_BANK_BYTES
    return -(-label.row_bytes // grain) * grain


def _peaks(group: Array, first: Array, last: Array, weight: Array) -> Array:
    """For each group, the most weight that is live at once."""
    groups = np.concatenate([group, group])
    times = np.concatenate([2 * first, 2 * last + 1])
    order = np.argsort(groups * (times.max() + 1) + times)
    groups = groups[order]
    # Each group's weights add up to zero, so one running sum serves them all.
    live = np.cumsum(np.concatenate([weight, -weight])[order])
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    peaks = np.zeros(groups[-1] + 1, np.int64)
    peaks[groups[starts]] = np.maximum.reduceat(live, starts)
    return peaks
