"""A small number for each element of a storage, kept cheaply.

Most storages carry one number throughout, and then the number stands for the whole shadow. Of
the rest, most are filled tile by tile, so writes are queued and merged, and cells are laid out
only when a read needs them. On chip, an area remembers what was filled, so few reads do.
"""

from collections.abc import Iterator
from functools import reduce
from math import gcd
from typing import Any, cast

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.dtypes import uint8
from pytest_nki.emulator.memory.areas import (
    Area,
    area_of,
    covers,
    difference,
    elements_in,
    intersection,
    rectangle,
    union,
)
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.memory.layout import Layout, is_dense, layout_of
from pytest_nki.emulator.memory.view import View

MARK = np.dtype(np.uint16)
_MOST_REMEMBERED = 2048

Box = tuple[int, Layout]  # the offset counts elements


class Marks:
    __slots__ = (
        "_cells",
        "_fill",
        "_fresh",
        "_granule",
        "_known",
        "_nbytes",
        "_queue",
        "_set",
        "_value",
    )

    def __init__(self, nbytes: int, fill: int) -> None:
        self._nbytes = nbytes
        self._fill = fill
        self._cells: Array | None = None
        self._granule = 0  # bytes of storage per cell
        self._value = fill  # what the boxes in `_known`, `_fresh` and `_queue` hold
        self._known: set[Box] = set()
        self._fresh: list[Box] = []  # set, but not yet in `_known` or `_queue`
        self._queue: list[Box] = []  # joined where they touch, but not yet in the cells
        self._set = 0  # bytes set since we last looked whether all cells agree

    def get(self, box: Box, selector: Any = None) -> Array | int:
        """The marks of a view's elements. Where an element has several, the highest counts."""
        if self._fresh:
            self._join_fresh()
        if box in self._known:
            return self._value
        self._flush()
        cells = self._window(box)
        if selector is not None:
            cells = cells[selector]
        if not cells.size or ((cells != self._value).any() if self._value else cells.any()):
            has_several = box[1].itemsize > self._granule
            return reduce(np.maximum, cells.T).T if has_several else cells.copy()
        if selector is None:
            self._remember(box)
        return self._value

    def put(self, box: Box, selector: Any, marks: Array | int) -> "Marks | int":
        """Set the marks of a view's elements. Returns what now stands for the shadow."""
        if selector is not None or type(marks) is not int:
            self._put_now(box, selector, marks)
            return self
        if marks != self._value:
            self._flush()
            self._known.clear()
            self._value = marks
        self._fresh.append(box)
        self._set += box[1].nbytes
        if self._set < self._nbytes and len(self._fresh) < _MOST_REMEMBERED:
            return self
        self._join_fresh()
        if self._set < self._nbytes:
            return self
        _, last = self._queue[-1] if self._queue else box
        if last.nbytes == self._nbytes and is_dense(last.shape, last.strides):
            return marks
        self._set = 0
        self._flush()
        assert self._cells is not None
        return marks if self._cells.min() == marks == self._cells.max() else self

    def _put_now(self, box: Box, selector: Any, marks: Array | int) -> None:
        self._flush()
        if not isinstance(marks, int) or marks != self._value:
            self._known.clear()
        cells = self._window(box)
        if box[1].itemsize > self._granule and not isinstance(marks, int):
            marks = marks[..., None]
        cells[... if selector is None else selector] = marks

    def _remember(self, box: Box) -> None:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known.add(box)

    def _join_fresh(self) -> None:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known.update(self._fresh)
        queue = self._queue
        for box in _in_runs(self._fresh):
            while queue and (joined := _join(queue[-1], box)):
                queue.pop()
                box = joined
            queue.append(box)
        self._fresh.clear()
        if len(queue) >= _MOST_REMEMBERED:
            self._flush()

    def _flush(self) -> None:
        if self._fresh:
            self._join_fresh()
        for box in self._queue:
            self._window(box)[...] = self._value
        self._queue.clear()

    def _window(self, box: Box) -> Array:
        """The box's cells, with one more axis if an element has several."""
        offset, layout = box
        shape, strides, itemsize = layout.shape, layout.strides, layout.itemsize
        if self._cells is None:
            self._granule = gcd(itemsize, self._nbytes)
            self._cells = np.zeros(self._nbytes // self._granule, MARK)
            if self._fill:
                self._cells.fill(self._fill)
        elif itemsize < self._granule:
            self._cells = _refined(self._cells, self._granule // itemsize)
            self._granule = itemsize
        per_element = itemsize // self._granule
        step = per_element * MARK.itemsize
        steps = [stride * step for stride in strides]
        if per_element > 1:
            shape = (*shape, per_element)
            steps.append(MARK.itemsize)
        return np.ndarray(shape, MARK, self._cells, offset * step, steps)


def _refined(cells: Array, factor: int) -> Array:
    if np.count_nonzero(cells) * 8 > cells.size:
        return cells.repeat(factor)
    # The host gives a page of zeros no memory until it is written.
    finer = np.zeros((cells.size, factor), MARK)
    used = np.flatnonzero(cells)
    finer[used] = cells[used, None]
    return finer.reshape(-1)


def _in_runs(boxes: list[Box]) -> Iterator[Box]:
    """Merge each run of adjacent boxes of one shape into one. It is quicker than ``_join``."""
    if not boxes:
        return
    (start, layout), count = boxes[0], 0
    following, step = start, layout.shape[-1] * layout.strides[-1]
    for offset, next_layout in boxes:
        if offset != following or next_layout is not layout:
            yield start, layout.widened(layout.shape[-1] * count)
            start, layout, count = offset, next_layout, 0
            step = layout.shape[-1] * layout.strides[-1]
        following = offset + step
        count += 1
    yield start, layout.widened(layout.shape[-1] * count)


def _join(first: Box, second: Box) -> Box | None:
    (offset, layout), (next_offset, following) = first, second
    shape, strides, next_shape = layout.shape, layout.strides, following.shape
    if strides != following.strides or layout.itemsize != following.itemsize:
        return None
    gap = next_offset - offset
    if gap == shape[-1] * strides[-1] and shape[:-1] == next_shape[:-1]:
        return offset, layout.widened(shape[-1] + next_shape[-1])
    if gap == shape[0] * strides[0] and shape[1:] == next_shape[1:]:
        return offset, layout_of((shape[0] + next_shape[0], *shape[1:]), strides, layout.itemsize)
    return None


class TileMarks:
    """The bytes of ``_area`` hold one mark, and the others what the shadow beneath them says."""

    __slots__ = ("_area", "_beneath", "_inside", "_mark", "_whole")

    def __init__(self, view: View, mark: int, beneath: Marks | int) -> None:
        home = view.form.home
        self._whole = rectangle(home.partitions, home.row_bytes)
        self._area: Area = ()
        self._inside: set[tuple[Form, int]] = set()  # views that lie in it; loops repeat them
        self._mark = mark
        self._beneath = beneath

    def get(self, view: View, selector: Any) -> Array | int:
        if (view.form, view.offset) in self._inside:
            return self._mark
        area = area_of(view)
        if covers(self._area, area):
            self._inside.add((view.form, view.offset))
            return self._mark
        beneath = marks_of(self._beneath, view, selector)
        if not intersection(self._area, area):
            return beneath
        partly, wholly = elements_in(self._area, view)
        if (partly != wholly).any():  # Some element has bytes of both kinds.
            shape, strides = (*view.shape, view.itemsize), (*view.form.byte_strides, 1)
            in_bytes = view.derive(view.offset * view.itemsize, shape, strides, uint8, None)
            highest: Array = np.max(self.get(in_bytes, selector), axis=-1)
            return highest
        inside = wholly if selector is None else wholly[selector]
        return np.where(inside, MARK.type(self._mark), MARK.type(beneath))

    def put(self, view: View, selector: Any, marks: Array | int) -> "TileMarks | int":
        if isinstance(marks, int) and marks == self._mark:
            if (view.form, view.offset) in self._inside:
                return self
            self._area = union(self._area, area_of(view, selector))
            return marks if self._area == self._whole else self
        self._inside.clear()
        self._area = difference(self._area, area_of(view, selector))
        self._beneath = _marked_by_cell(self._beneath, view, selector, marks)
        return self


Shadow = TileMarks | Marks | int


def marks_of(shadow: Shadow, view: View, selector: Any = None) -> Array | int:
    if isinstance(shadow, TileMarks):
        return shadow.get(view, selector)
    if isinstance(shadow, int):
        return shadow
    return shadow.get((view.offset, view.form.layout), selector)


def marked(shadow: Shadow, view: View, selector: Any, marks: Array | int) -> Shadow:
    """The shadow after setting the marks of ``view.array[selector]``."""
    form = view.form
    if not form.whole:
        if type(shadow) is TileMarks:
            return shadow.put(view, selector, marks)
        if type(shadow) is Marks and not form.on_chip:
            return shadow.put((view.offset, form.layout), selector, marks)
    if type(marks) is int:
        if marks == shadow or (form.whole and selector is None):
            return marks
        if form.on_chip and type(shadow) is not TileMarks:
            shadow = TileMarks(view, marks, cast("Marks | int", shadow))
    if isinstance(shadow, TileMarks):
        return shadow.put(view, selector, marks)
    return _marked_by_cell(shadow, view, selector, marks)


def _marked_by_cell(
    shadow: Marks | int, view: View, selector: Any, marks: Array | int
) -> Marks | int:
    if isinstance(shadow, int):
        if isinstance(marks, int) and marks == shadow:
            return shadow
        shadow = Marks(view.storage.nbytes, shadow)
    return shadow.put((view.offset, view.form.layout), selector, marks)
