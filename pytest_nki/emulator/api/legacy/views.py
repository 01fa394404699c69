"""Views through affine indices.

One that lies inside its tensor is an ordinary strided view. One that runs past the end, or that a
tile indexes, waits as a ``Subscript`` until an instruction says which of its elements count.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.api.legacy.indices import Index
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.api.views.indexing import describe_dimension
from pytest_nki.emulator.machine.access import read_indices
from pytest_nki.emulator.machine.addressing import IndexArrays, VectorOffset
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.memory.view import Addressing, Resolved, View
from pytest_nki.emulator.state.findings import not_emulated, refuse, rule


@dataclass(eq=False)
class Subscript(Addressing):
    base: NkiTensor
    indices: Sequence[Index]  # one for each dimension of the base, with the view's rank
    problem: str = ""  # why no element at all can be reached
    mask: Array | None = None
    fixed_axes = 64

    def __post_init__(self) -> None:
        self.tiles = [each.tile for each in self.indices if each.tile is not None]
        self.at_runtime = bool(self.tiles)

    @property
    def chosen_by(self) -> NkiTensor | None:
        return self.tiles[0] if self.tiles else None

    def view(self, shape: Shape) -> NkiTensor:
        return self.base.derive(self.base.offset, shape, (0,) * len(shape), self.base.dtype, self)

    def resolve(self, view: View) -> Resolved:
        if self.problem:
            _refuse_outside(self.problem)
        arrays = tuple(
            each.values() if each.tile is None else each.values() + _offsets(each.tile, view.ndim)
            for each in self.indices
        )
        written_at = self.tiles[0].storage.last_write if self.tiles else None
        return IndexArrays(self.base, arrays, self.mask, self.at_runtime, written_at).resolve(view)


def _offsets(tile: NkiTensor, rank: int) -> Array:
    values = read_indices(tile)
    return values.reshape((values.shape + (1,) * rank)[:rank])


def select(tensor: NkiTensor, indices: Sequence[Index], shape: Shape) -> NkiTensor:
    """The view of ``shape`` at the indices, which have its rank."""
    base, problem = tensor, ""
    if isinstance(outer := tensor.dynamic, Subscript):
        base, problem = outer.base, outer.problem
        if any(each.tile is not None for each in indices):
            not_emulated("a tile as the index of a view that is indirect or runs past the end")
        indices = [_composed(each, indices, shape) for each in outer.indices]
    if problem or any(each.tile is not None for each in indices) or _outside(base, indices):
        return Subscript(base, indices, problem).view(shape)
    offset, strides = _layout(base, indices, shape)
    return base.derive(offset, shape, strides, base.dtype, None)


def _composed(outer: Index, inner: Sequence[Index], shape: Shape) -> Index:
    start, steps = _weighted(outer.start, outer.steps, inner, len(shape))
    tile = outer.tile
    if tile is not None and tile.size > 1:
        still = Index(0).with_rank(len(shape))
        followed = [inner[axis] if size > 1 else still for axis, size in enumerate(tile.shape)]
        sizes = [
            size if any(each.steps[axis] for each in followed) else 1
            for axis, size in enumerate(shape)
        ]
        tile = select(tile, followed, tuple(sizes))
    return Index(start, steps, shape, tile)


def _weighted(start: int, weights: Shape, indices: Sequence[Index], rank: int) -> tuple[int, Shape]:
    steps = [0] * rank
    for weight, index in zip(weights, indices, strict=True):
        start += weight * index.start
        for axis, step in enumerate(index.steps):
            steps[axis] += weight * step
    return start, tuple(steps)


def _layout(base: NkiTensor, indices: Sequence[Index], shape: Shape) -> tuple[int, Shape]:
    return _weighted(base.offset, base.strides, indices, len(shape))


def _outside(base: NkiTensor, indices: Sequence[Index]) -> str:
    for axis, (index, size) in enumerate(zip(indices, base.shape, strict=True)):
        low, high = index.bounds()
        if index.tile is None and (low < 0 or high >= size):
            what = f"index {low} is" if low == high else f"indices {low} to {high} reach"
            return f"{what} outside {describe_dimension(base, axis)}"
    return ""


def _refuse_outside(problem: str) -> None:
    refuse("static-oob", problem, "pass a mask that leaves out the elements past the end")


def unreachable(tensor: NkiTensor, problem: str) -> NkiTensor:
    """A view with the tensor's shape, which only a mask that is false everywhere makes legal."""
    return Subscript(tensor, _identity(tensor.shape), problem).view(tensor.shape)


def _identity(shape: Shape) -> list[Index]:
    return [Index.along(axis, len(shape), range(size)) for axis, size in enumerate(shape)]


def window(tensor: NkiTensor, box: Sequence[range]) -> NkiTensor:
    indices = [Index.along(axis, len(box), span) for axis, span in enumerate(box)]
    return select(tensor, indices, tuple(map(len, box)))


def rearranged(tensor: NkiTensor, places: Sequence[int], shape: Shape) -> NkiTensor:
    """Axis ``i`` becomes axis ``places[i]`` of ``shape``, and the values repeat along the rest."""
    indices = [
        Index.along(place if size > 1 else 0, len(shape), range(size))
        for place, size in zip(places, tensor.shape, strict=True)
    ]
    return select(tensor, indices, shape)


def permuted(tensor: NkiTensor, order: Sequence[int]) -> NkiTensor:
    places = [order.index(axis) for axis in range(tensor.ndim)]
    return rearranged(tensor, places, tuple(tensor.shape[axis] for axis in order))


def settled(tensor: NkiTensor, pattern: Array | None = None) -> NkiTensor:
    """The view as an instruction takes it. It will access the elements in ``pattern``, or all."""
    subscript = tensor.dynamic
    if pattern is not None:
        if not isinstance(subscript, Subscript):
            subscript = Subscript(tensor, _identity(tensor.shape))
        masked = Subscript(subscript.base, subscript.indices, subscript.problem, pattern)
        return masked.view(tensor.shape)
    if not isinstance(subscript, Subscript):
        return tensor
    if problem := subscript.problem or _outside(subscript.base, subscript.indices):
        _refuse_outside(problem)
    return tensor if tensor.on_chip else _by_rows(tensor, subscript)


def _by_rows(tensor: NkiTensor, subscript: Subscript) -> NkiTensor:
    """Where one tile chooses whole rows, the view that the current API makes for that."""
    base, indices, tile = subscript.base, subscript.indices, subscript.tiles[0]
    if any(each.free_size > 1 for each in subscript.tiles):
        rule(  # Source: err_indirect_indices_free_dim.
            "tile-shape",
            f"a DMA takes one index from each partition, but {base!r} is indexed by {tile!r}",
            "load one column of indices at a time",
        )
        return tensor
    axis = next(axis for axis, each in enumerate(indices) if each.tile is not None)
    offset, strides = _layout(base, indices, tensor.shape)
    rows, chooser = tensor.shape[0], indices[axis]
    if len(subscript.tiles) > 1 or tile.size != rows or strides[0] or chooser.bounds() != (0, 0):
        return tensor
    step = base.strides[axis] * base.itemsize
    dynamic = VectorOffset.checked(base, tile, rows, step, base.shape[axis])
    return base.derive(offset, tensor.shape, strides, base.dtype, dynamic)


def repeats_collapsed(tile: NkiTensor) -> NkiTensor:
    """``t[grid.p, 0]`` has the whole grid's shape, but only one element in each partition."""
    if tile.dynamic is not None or tile.free_size == 1 or np.any(tile.strides[1:]):
        return tile
    return tile.derive(tile.offset, (tile.shape[0], 1), (tile.strides[0], 1), tile.dtype, None)
