"""The geometry of a tile grid: where its tiles lie, and the one strided view that covers them.

Source: the reference pages of ``nki.language.tiles``, ``blocks`` and ``alloc_tiles``.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

Level = tuple[int, int]  # a count and a stride


class Extent(NamedTuple):
    """Consecutive elements of one dimension. Offsets and strides count elements of the storage."""

    offset: int
    size: int


@dataclass(frozen=True)
class Axis:
    """The selected part of one dimension of the source. A cell is a tile, or a block of them."""

    tiles: tuple[Extent, ...]
    stride: int  # from one element to the next
    tile_size: int | None = None  # None: it is not tiled, and each element is a cell
    group: int = 1  # tiles to a cell
    step: int = 1  # cells of the source from one selected cell to the next
    is_consumed: bool = False  # an index has chosen one cell

    @property
    def cells(self) -> int:
        return -(-len(self.tiles) // self.group)

    @property
    def elements(self) -> int:
        return sum(tile.size for tile in self.tiles)

    def cell(self, position: int) -> tuple[Extent, ...]:
        return self.tiles[position * self.group : (position + 1) * self.group]

    def chosen(self, position: int) -> "Axis":
        return replace(self, tiles=self.cell(position), is_consumed=True)

    def sliced(self, positions: range) -> "Axis":
        tiles = tuple(tile for position in positions for tile in self.cell(position))
        return replace(self, tiles=tiles, step=self.step * positions.step)

    def cell_stride(self) -> int | None:
        """From one cell to the next, if all are alike and evenly spaced."""
        first = self.cell(0)
        stride = self.cell(1)[0].offset - first[0].offset if self.cells > 1 else 0
        for position in range(1, self.cells):
            moved = tuple(Extent(offset + position * stride, size) for offset, size in first)
            if self.cell(position) != moved:
                return None
        return stride

    def runs(self) -> list[Extent]:
        """The tiles, joined wherever one starts at the end of another."""
        runs = [self.tiles[0]]
        for tile in self.tiles[1:]:
            offset, size = runs[-1]
            if tile.offset == offset + size * self.stride:
                runs[-1] = Extent(offset, size + tile.size)
            else:
                runs.append(tile)
        return runs

    def retiled(self, tile_size: int | None) -> "Axis":
        """Raises ValueError if a new tile would span a gap."""
        runs, size = self.runs(), tile_size or 1
        if any(run.size % size for run in runs[:-1]):
            raise ValueError(
                f"tiles of {size} cannot cover this selection, whose elements lie in separate "
                f"runs of {runs[0].size}"
            )
        tiles = tuple(
            Extent(run.offset + start * self.stride, min(size, run.size - start))
            for run in runs
            for start in range(0, run.size, size)
        )
        return Axis(tiles, self.stride, tile_size)


def tiled(axes: Sequence[Axis], tile_shape: Sequence[int]) -> tuple[Axis, ...]:
    """``tile_shape`` applies to the last dimensions, and leaves the others untiled."""
    sizes = [None] * (len(axes) - len(tile_shape)) + list(tile_shape)
    return tuple(axis.retiled(size) for axis, size in zip(axes, sizes, strict=True))


def whole_axes(shape: Iterable[int], strides: Iterable[int]) -> list[Axis]:
    return [Axis((Extent(0, size),), stride) for size, stride in zip(shape, strides, strict=True)]


def partition_axis(axes: Sequence[Axis]) -> int:
    return next(place for place, axis in enumerate(axes) if axis.tile_size)


def levels_of(axes: Sequence[Axis], on_chip: bool) -> list[Level] | None:
    """The dimensions of one view of all the selected elements. None if there is no such view.

    The rows of one tile come first, since they are the partitions. Untiled dimensions and further
    rows of tiles follow, as they do on chip, where they share those partitions.
    """
    rows_at = partition_axis(axes)
    rows = axes[rows_at]
    row_levels = _levels(rows.runs() if on_chip else rows.tiles, rows.stride)
    others = [_levels(axis.runs(), axis.stride) for axis in axes if axis is not rows]
    if row_levels is None or None in others:
        return None
    *rows_of_tiles, partitions = row_levels
    if on_chip and any(stride >= rows.stride for _, stride in rows_of_tiles):
        return None  # it would skip partitions
    found = [each for each in others if each is not None]
    before = [level for levels in found[:rows_at] for level in levels]
    after = [level for levels in found[rows_at:] for level in levels]
    return [partitions, *before, *rows_of_tiles, *after]


def _levels(extents: Sequence[Extent], stride: int) -> list[Level] | None:
    """Nested evenly spaced levels, outermost first, that visit exactly these extents."""
    if len({extent.size for extent in extents}) > 1:
        return None
    levels = [(extents[0].size, stride)]
    offsets = [extent.offset for extent in extents]
    while len(offsets) > 1:
        gaps = [after - before for before, after in pairwise(offsets)]
        count = next((at for at, gap in enumerate(gaps) if gap != gaps[0]), len(gaps)) + 1
        starts = offsets[::count]
        if offsets != [start + at * gaps[0] for start in starts for at in range(count)]:
            return None
        levels.insert(0, (count, gaps[0]))
        offsets = starts
    return levels


def packed(axes: Sequence[Axis], on_chip: bool) -> tuple[tuple[int, ...], tuple[Axis, ...]]:
    """The shape of new storage for these tiles with no gaps, and the axes that address it.

    On chip it has two dimensions, and each further row of tiles lies after the one before.
    """
    rows_at = partition_axis(axes) if on_chip else None
    placed: dict[int, Axis] = {}
    stride = 1
    for place, axis in reversed(list(enumerate(axes))):
        tile_size = axis.tile_size or 1
        tile_stride = stride if place == rows_at else stride * tile_size
        tiles = tuple(Extent(at * tile_stride, tile.size) for at, tile in enumerate(axis.tiles))
        placed[place] = replace(axis, tiles=tiles, stride=stride, step=1)
        # On chip a partial last tile takes a whole one's room, so that every tile is aligned.
        is_padded = on_chip and (len(tiles) > 1 or place == rows_at)
        stride = len(tiles) * tile_stride if is_padded else axis.elements * stride
    shape = tuple(axis.elements for axis in axes)
    if rows_at is not None:
        placed[rows_at] = replace(placed[rows_at], stride=stride)
        shape = (axes[rows_at].tiles[0].size, stride)
    return shape, tuple(placed[place] for place in range(len(axes)))
