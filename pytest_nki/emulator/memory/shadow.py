"""A small number for each element of a storage, kept cheaply.

Most storages carry one number throughout, and then the number stands for the whole shadow. Of
the rest, most are filled tile by tile, so writes are queued and merged, and cells are laid out
only when a read needs them.
"""

from collections.abc import Callable
from math import gcd, prod
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.layout import Shape, is_dense

if TYPE_CHECKING:
    from pytest_nki.emulator.memory.tensor import NkiTensor

MARK = np.dtype(np.uint16)
_MOST_REMEMBERED = 2048

Pick = Callable[..., Array]
Box = tuple[int, Shape, Shape, int]  # offset, shape and strides in elements; bytes per element


class Marks:
    __slots__ = ("_cells", "_fill", "_granule", "_known", "_nbytes", "_queue", "_set", "_value")

    def __init__(self, nbytes: int, fill: int) -> None:
        self._nbytes = nbytes
        self._fill = fill
        self._cells: Array | None = None
        self._granule = 0  # bytes of storage per cell
        self._value = fill  # what the boxes in `_known` and `_queue` hold
        self._known: set[Box] = set()
        self._queue: list[Box] = []
        self._set = 0  # bytes set since we last looked whether all cells agree

    def get(self, box: Box, selector: Any = None, pick: Pick = np.max) -> Array | int:
        """The marks of a view's elements. ``pick`` chooses where an element has several."""
        if box in self._known:
            return self._value
        self._flush()
        cells = self._window(box)
        if selector is not None:
            cells = cells[selector]
        if not cells.size or ((cells != self._value).any() if self._value else cells.any()):
            return pick(cells, axis=-1) if box[3] > self._granule else cells.copy()
        if selector is None:
            self._remember(box)
        return self._value

    def splits(self, itemsize: int) -> bool:
        """Whether an element of this size may have several marks."""
        return 0 < self._granule < itemsize

    def put(self, box: Box, selector: Any, marks: Array | int) -> "Marks | int":
        """Set the marks of a view's elements. Returns what now stands for the shadow."""
        if selector is not None or not isinstance(marks, int):
            self._put_now(box, selector, marks)
            return self
        if marks != self._value:
            self._flush()
            self._known.clear()
            self._value = marks
        elif box in self._known:
            return self
        self._remember(box)
        self._set += prod(box[1]) * box[3]
        queue = self._queue
        while queue and (joined := _join(queue[-1], box)):
            queue.pop()
            box = joined
        queue.append(box)
        if len(queue) >= _MOST_REMEMBERED:
            self._flush()
        if self._set < self._nbytes:
            return self
        if prod(box[1]) * box[3] == self._nbytes and is_dense(box[1], box[2]):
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
        if box[3] > self._granule and not isinstance(marks, int):
            marks = marks[..., None]
        cells[... if selector is None else selector] = marks

    def _remember(self, box: Box) -> None:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known.add(box)

    def _flush(self) -> None:
        for box in self._queue:
            self._window(box)[...] = self._value
        self._queue.clear()

    def _window(self, box: Box) -> Array:
        """The box's cells, with one more axis if an element has several."""
        offset, shape, strides, itemsize = box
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


def _join(first: Box, second: Box) -> Box | None:
    offset, shape, strides, itemsize = first
    next_offset, next_shape, next_strides, next_itemsize = second
    if strides != next_strides or itemsize != next_itemsize:
        return None
    gap = next_offset - offset
    if len(shape) == 2 and gap == shape[1] * strides[1] and shape[0] == next_shape[0]:
        return offset, (shape[0], shape[1] + next_shape[1]), strides, itemsize  # the usual case
    if gap == shape[-1] * strides[-1] and shape[:-1] == next_shape[:-1]:
        return offset, (*shape[:-1], shape[-1] + next_shape[-1]), strides, itemsize
    if gap == shape[0] * strides[0] and shape[1:] == next_shape[1:]:
        return offset, (shape[0] + next_shape[0], *shape[1:]), strides, itemsize
    return None


def box_of(view: "NkiTensor") -> Box:
    return view.offset, view.shape, view.strides, view.dtype.itemsize


def marks_of(
    shadow: Marks | int, view: "NkiTensor", selector: Any = None, pick: Pick = np.max
) -> Array | int:
    return shadow if isinstance(shadow, int) else shadow.get(box_of(view), selector, pick)


def marked(
    shadow: Marks | int, view: "NkiTensor", selector: Any, marks: Array | int
) -> Marks | int:
    """The shadow after setting the marks of ``view.array[selector]``."""
    if isinstance(marks, int) and ((view.whole and selector is None) or marks == shadow):
        return marks
    if isinstance(shadow, int):
        shadow = Marks(view.storage.nbytes, shadow)
    return shadow.put(box_of(view), selector, marks)
