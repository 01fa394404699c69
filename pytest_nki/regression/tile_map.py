"""A small map of where the wrong elements lie, by 128-partition tile."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.regression.difference import PARTITIONS

_MOST_LINES = 16
_LINES_OF_ONE_TILE = 4
_MOST_CELLS = 32


@dataclass(frozen=True)
class TileMap:
    """A line of the map is a box of the array, so it never runs on from one slice into the next."""

    labels: list[str]
    first_rows: list[int]  # with all axes but the last flattened
    cell: tuple[int, ...]  # the shape of a whole cell
    shares: list[list[float]]  # of wrong elements, by cell

    @classmethod
    def of(cls, wrong: Array) -> "TileMap":
        # A vector is one column, as it lies in SBUF.
        grid = wrong if wrong.ndim > 1 else wrong[:, None]
        *outer, columns = grid.shape
        extents, width = _extents(outer), _cell_size(columns, 1, _MOST_CELLS)
        spans = [
            [slice(start, min(start + extent, length)) for start in range(0, length, extent)]
            for length, extent in zip(outer, extents, strict=True)
        ]
        boxes = list(itertools.product(*spans))
        shares = [
            [_share(grid[box][..., left : left + width]) for left in range(0, columns, width)]
            for box in boxes
        ]
        first_rows = [int(np.ravel_multi_index([at.start for at in box], outer)) for box in boxes]
        return cls([_label(box, outer) for box in boxes], first_rows, (*extents, width), shares)

    @property
    def cell_shape(self) -> list[int]:
        """Rows and columns."""
        return [math.prod(self.cell[:-1]), self.cell[-1]]

    def lines(self) -> list[str]:
        heading = (
            f"map: a cell is {' x '.join(map(str, self.cell))} elements "
            "('.' none wrong, 1-9 tenths wrong, '#' all wrong)"
        )
        rows = zip(self.labels, self.shares, strict=True)
        return [heading, *(f"  {label}  {''.join(map(_symbol, row))}" for label, row in rows)]


def _extents(outer: list[int]) -> list[int]:
    """How much of each axis but the last one line covers. Earlier axes are told apart first."""
    extents, lines = [], _MOST_LINES
    for length in outer[:-1]:
        extents.append(_cell_size(length, 1, lines))
        lines = lines // length if extents[-1] == 1 else 1
    if outer[-1] > PARTITIONS:
        extents.append(_cell_size(outer[-1], PARTITIONS, lines))
    else:
        extents.append(_cell_size(outer[-1], 1, _LINES_OF_ONE_TILE if lines == _MOST_LINES else 1))
    return list(map(min, extents, outer))


def _label(box: tuple[slice, ...], outer: list[int]) -> str:
    parts = []
    for span, length in zip(box, outer, strict=True):
        digits = len(str(length))
        parts.append(f"{span.start:>{digits}}:{span.stop:<{digits}}")
    return f"rows {parts[0]}" if len(parts) == 1 else f"[{', '.join(parts)}]"


def _cell_size(length: int, smallest: int, most_cells: int) -> int:
    size = smallest
    while size * most_cells < length:
        size *= 2
    return size


def _share(cell: Array) -> float:
    return int(np.count_nonzero(cell)) / cell.size


def _symbol(share: float) -> str:
    if share in (0, 1):
        return "#" if share else "."
    return str(min(9, max(1, round(share * 10))))
