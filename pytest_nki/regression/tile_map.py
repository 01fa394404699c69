"""A small map of where the wrong elements lie, by 128-partition tile."""

from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.regression.difference import PARTITIONS, as_rows

_MOST_LINES = 16
_LINES_OF_ONE_TILE = 4
_MOST_CELLS = 32


@dataclass(frozen=True)
class TileMap:
    shape: tuple[int, ...]
    cell_rows: int
    cell_columns: int
    shares: list[list[float]]  # of wrong elements, by cell

    @classmethod
    def of(cls, wrong: Array) -> "TileMap":
        grid = as_rows(wrong)
        rows, columns = grid.shape
        if rows > PARTITIONS:
            height = _cell_size(rows, PARTITIONS, _MOST_LINES)
        else:
            height = _cell_size(rows, 1, _LINES_OF_ONE_TILE)
        width = _cell_size(columns, 1, _MOST_CELLS)
        shares = [
            [
                _share(grid[top : top + height, left : left + width])
                for left in range(0, columns, width)
            ]
            for top in range(0, rows, height)
        ]
        return cls(wrong.shape, height, width, shares)

    def lines(self) -> list[str]:
        rows = int(np.prod(self.shape[:-1])) if len(self.shape) > 1 else self.shape[0]
        flattened = f", as {rows} x {self.shape[-1]}" if len(self.shape) > 2 else ""
        lines = [
            f"map{flattened}: a cell is {self.cell_rows} x {self.cell_columns} elements "
            "('.' none wrong, 1-9 tenths wrong, '#' all wrong)"
        ]
        digits = len(str(rows))
        for number, shares in enumerate(self.shares):
            top = number * self.cell_rows
            span = f"{top:>{digits}}:{min(top + self.cell_rows, rows):<{digits}}"
            lines.append(f"  rows {span}  {''.join(map(_symbol, shares))}")
        return lines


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
