"""Draws where a mismatch lies, with the output's rows and columns on the axes."""

import itertools
import math
from collections.abc import Iterator, Sequence

from pytest_nki.core.records import MismatchRecord
from pytest_nki.reporting.markup import element, escape

# In pixels.
_WIDEST, _TALLEST, _LARGEST_CELL = 384, 192, 32
_LEFT, _TOP, _RIGHT, _BOTTOM = 64, 36, 24, 8
_BETWEEN_COLUMN_LABELS, _BETWEEN_ROW_LABELS = 44, 16

_SHADES = 8
_FAINTEST = 0.3  # one wrong element in a large cell must still show


def heat_map_figure(mismatch: MismatchRecord, marked: str = "wrong") -> str:
    shares, shape = mismatch.heat_map, mismatch.shape
    down, across = len(shares), max(map(len, shares), default=0)
    if not across or len(mismatch.cell_shape) != 2 or min(mismatch.cell_shape) < 1:
        return ""
    # As in the terminal, the last axis runs across, and a vector is one column.
    rows, columns = (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)
    cell_rows, cell_columns = mismatch.cell_shape
    cell_width = max(1, min(_LARGEST_CELL, _WIDEST // across))
    cell_height = max(1, min(_LARGEST_CELL, _TALLEST // down))
    width, height = across * cell_width, down * cell_height
    parts = [
        f'<g class="wrong" transform="scale({cell_width} {cell_height})">{_cells(shares)}</g>',
        f'<rect width="{width}" height="{height}"/>',
        '<text y="-24">column</text>',
        f'<text transform="translate({12 - _LEFT} {height // 2}) rotate(-90)" class="x">row</text>',
    ]
    lefts = range(0, across * cell_columns, cell_columns)
    tops = range(0, down * cell_rows, cell_rows)
    for x, label in _ticks(lefts, cell_width, columns, _BETWEEN_COLUMN_LABELS):
        parts.append(f'<path d="M{x} 0v-4"/><text x="{x}" y="-8" class="x">{label}</text>')
    for y, label in _ticks(mismatch.first_rows or tops, cell_height, rows, _BETWEEN_ROW_LABELS):
        parts.append(f'<path d="M0 {y}h-4"/><text x="-7" y="{y + 4}" class="y">{label}</text>')
    caption = f"A cell is {cell_rows} x {cell_columns} elements; the redder, the more are {marked}."
    if len(shape) > 2:
        caption += f" The leading axes of {shape} are flattened into rows."
    return (
        f'<figure><svg class="heat-map" role="img" aria-label="{escape(mismatch.summary)}" '
        f'width="{_LEFT + max(width, _LARGEST_CELL) + _RIGHT}" height="{_TOP + height + _BOTTOM}">'
        f'<g transform="translate({_LEFT} {_TOP})">{"".join(parts)}</g></svg>'
        f"{element('figcaption', caption)}</figure>"
    )


def _cells(shares: list[list[float]]) -> str:
    """One path for each shade, in units of a cell. Correct cells are not drawn."""
    outlines: dict[int, str] = {}
    for y, row in enumerate(shares):
        x = 0
        for shade, run in itertools.groupby(map(_shade, row)):
            length = len(list(run))
            if shade:
                outlines[shade] = outlines.get(shade, "") + f"M{x} {y}h{length}v1h-{length}z"
            x += length
    step = (1 - _FAINTEST) / (_SHADES - 1)
    return "".join(
        f'<path opacity="{_FAINTEST + step * (shade - 1):.2g}" d="{outline}"/>'
        for shade, outline in outlines.items()
    )


def _shade(share: float) -> int:
    return math.ceil(min(share, 1.0) * _SHADES) if share > 0 else 0


def _ticks(
    starts: Sequence[int], cell_pixels: int, elements: int, gap: int
) -> Iterator[tuple[int, int]]:
    """Pixel and index of the cell edges that have room for a label, and of the far edge."""
    cells, stride = len(starts), 1
    while stride * cell_pixels < gap:
        stride *= 2
    for cell in range(0, cells, stride):
        if cell == 0 or (cells - cell) * cell_pixels >= gap:
            yield cell * cell_pixels, starts[cell]
    yield cells * cell_pixels, elements
