"""The memory of each access, as rectangles of rows and bytes.

On chip a row is a partition. In HBM it is the longest stride with which the tensor is accessed.
A rectangle may be larger than the access, but never smaller.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pytest_nki.emulator.analysis.timeline.buffers import first_occupants
from pytest_nki.emulator.analysis.timeline.dependences import Accesses, spread
from pytest_nki.emulator.analysis.timeline.stream import Stream
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.state.run import Run

_MOST_PIECES = 16


class _Outline(NamedTuple):
    """A form's extent in bytes: ``rows`` rows, with ``pieces`` runs of ``width`` in each."""

    itemsize: int  # 0: the offset does not matter
    lowest: int  # from the view's first element
    span: int  # from its lowest byte to its highest
    pitch: int
    rows: int
    pieces: int
    piece_step: int
    width: int
    on_chip: int


def rectangles(run: Run, stream: Stream) -> Accesses:
    table = np.array([_outline_of(form) for form in stream.forms], np.int64)
    table = table.reshape(-1, len(_Outline._fields)).T
    slot, form = stream.slot, stream.form
    # A tensor in HBM that is only read, or only written, orders nothing.
    written = np.bincount(slot, stream.writes)
    is_mixed = (written > 0) & (written < np.bincount(slot))
    kept = np.flatnonzero((table[-1][form] > 0) | is_mixed[slot])
    slot, form = slot[kept], form[kept]
    itemsize, lowest, span, own_pitch, rows, pieces, piece_step, width, on_chip = table[:, form]

    pitches = np.ones(len(run.labels), np.int64)
    np.maximum.at(pitches, slot[on_chip == 0], own_pitch[on_chip == 0])
    pitch = np.where(on_chip, own_pitch, pitches[slot])
    fits = own_pitch == pitch
    rows, pieces = np.where(fits, rows, 1), np.where(fits, pieces, 1)
    width = np.where(fits, width, span)
    top, left = np.divmod(np.maximum(stream.offset[kept] * itemsize + lowest, 0), pitch)
    reach = left + (pieces - 1) * piece_step + width
    wraps = reach > pitch
    bottom = top + rows + (reach - 1) // pitch
    left, width = np.where(wraps, 0, left), np.where(wraps, pitch, width)

    storage = first_occupants(run, stream)
    if run.addresses:
        placed = np.zeros((2, len(storage)), np.int64)
        slots = list(run.addresses)
        placed[:, slots] = np.array(list(run.addresses.values())).T
        # All the tiles that the kernel places lie in one SBUF, or one PSUM.
        storage[slots] = [len(storage) + (run.labels[each].buffer is PSUM) for each in slots]
        top, bottom, left = top + placed[0][slot], bottom + placed[0][slot], left + placed[1][slot]
    instruction = stream.instruction[kept]
    # Between cores, only a barrier or a message orders anything.
    storage = storage[slot] * stream.cores + stream.core[instruction]
    accesses = Accesses(instruction, storage, stream.writes[kept], top, bottom, left, left + width)
    if pieces.max(initial=1) == 1:
        return accesses
    access, piece = spread(np.where(wraps, 1, pieces))
    accesses, shift = accesses.only(access), piece * piece_step[access]
    return accesses._replace(left=accesses.left + shift, right=accesses.right + shift)


@lru_cache(maxsize=2**13)
def _outline_of(form: Form) -> _Outline:
    row_bytes, on_chip = form.home.row_bytes, form.on_chip
    if form.dynamic is not None:  # its indices may choose any element
        pitch, rows = row_bytes if on_chip else 1, form.home.partitions
        span = rows * row_bytes
        return _Outline(0, 0, span, pitch, rows, 1, 0, row_bytes, on_chip)
    axes = list(zip(form.byte_strides, form.shape, strict=True))
    lowest = sum(min(step, 0) * (count - 1) for step, count in axes)
    axes = sorted((abs(step), count) for step, count in axes if step and count > 1)
    span = _span(axes, form.itemsize)
    pitch = row_bytes if on_chip else axes[-1][0] if axes else 1
    rows, pieces, piece_step = 1, 1, 0
    if axes and axes[-1][0] == pitch:
        _, rows = axes.pop()
    if axes and axes[-1][1] <= _MOST_PIECES and axes[-1][0] > _span(axes[:-1], form.itemsize):
        piece_step, pieces = axes.pop()
    width = _span(axes, form.itemsize)
    return _Outline(form.itemsize, lowest, span, pitch, rows, pieces, piece_step, width, on_chip)


def _span(axes: list[tuple[int, int]], itemsize: int) -> int:
    return itemsize + sum(step * (count - 1) for step, count in axes)
