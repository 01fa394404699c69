"""How large the values around each element are, which is what its rounding error follows.

An element that is near zero because its terms cancel has the error of those terms. Their size is
estimated as a scale for its row times a factor for its column, from a sample of each.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytest_nki.core.dtypes import Array

_SAMPLED = 256  # values of one row or column
_SAMPLED_OF_ALL = 4096
_AT_ONCE = 2**16
_ENOUGH = 8  # values, to trust the scale that they give
_FILL_WIDTH = 1.125  # a fill that was added to the values still lies within this ratio
_OUTLIER = 16  # times the median
_LARGEST_RAISE = 16
_NEIGHBOURS = 4  # on each side
_VANISHED = 2.0**-16  # of a neighbour's scale: what float32 leaves of a row that cancels


@dataclass(frozen=True)
class Scales:
    """Both arrays are views in the shape of the values."""

    of_rows: Array
    of_columns: Array
    typical: float

    @classmethod
    def of(cls, values: Array) -> "Scales | None":
        """None if the values are too few or too alike to show a scale."""
        squeezed = np.atleast_1d(np.squeeze(values))
        columns = np.ones(squeezed.shape[-1])
        if squeezed.ndim == 1 or len(columns) < _ENOUGH:
            sample = squeezed[
                np.unravel_index(_spread(values.size, _SAMPLED_OF_ALL), squeezed.shape)
            ]
            overall, count = _typical(sample[None], 1.0)
            rows = np.full(squeezed.shape[:-1], overall[0] if count[0] >= _ENOUGH else 0.0)
            if squeezed.ndim > 1 and rows.any():
                own = _typical(squeezed.reshape(-1, len(columns)), 1.0)[0]
                rows = np.maximum(rows, own.reshape(rows.shape))
        else:
            rows, columns = _rows_and_columns(squeezed)
        if not rows.any():
            return None
        of_rows, of_columns = (
            np.broadcast_to(each, squeezed.shape).reshape(values.shape)
            for each in (rows[..., None], columns)
        )
        return cls(of_rows, of_columns, float(np.median(rows) * np.median(columns)))

    def at(self, index: Any) -> Array:
        scale: Array = self.of_rows[index] * self.of_columns[index]
        return scale

    def within(self, box: tuple[slice, ...]) -> "Scales":
        return Scales(self.of_rows[box], self.of_columns[box], self.typical)


def _rows_and_columns(values: Array) -> tuple[Array, Array]:
    *outer, width = values.shape
    some_columns = _spread(width, _SAMPLED)
    by_row = (values if width <= _SAMPLED else values[..., some_columns]).reshape(
        -1, len(some_columns)
    )
    some_rows = _spread(len(by_row), _SAMPLED)
    rough = _settled(*_typical(by_row[some_rows], 1.0))
    columns = np.ones(width)
    if len(by_row) >= _ENOUGH and rough.any():
        measured = _settled(*_typical(values[np.unravel_index(some_rows, outer)].T, rough))
        columns = measured if measured.any() else columns
    return _settled(*_typical(by_row, columns[some_columns])).reshape(outer), columns


def _spread(length: int, most: int) -> Array:
    """Indices from all over an axis. Equal steps could fall in with a pattern in the values."""
    if length <= most:
        return np.arange(length)
    golden_ratio = (5**0.5 - 1) / 2
    steps: Array = np.arange(most) + np.arange(most) * golden_ratio % 1
    steps *= length / most
    return steps.astype(np.intp)


def _typical(rows: Array, unit: Array | float) -> tuple[Array, Array]:
    """Each row's root mean square in ``unit``, and how many values it is of.

    Zeros, fills, outliers and what is not finite are left out.
    """
    scales, counts = np.zeros(len(rows)), np.zeros(len(rows), np.int16)
    step = max(1, _AT_ONCE // rows.shape[1])
    for top in range(0, len(rows), step):
        sizes = np.abs(rows[top : top + step].astype(np.float64, order="C"))
        sizes[~np.isfinite(sizes) | (sizes == 0)] = np.nan
        # Twice, since a second mask's fill may stand out only once the first has gone.
        sizes = np.sort(_without_fills(_without_fills(sizes)) / unit, axis=1)
        middle = np.maximum(np.isfinite(sizes).sum(axis=1, keepdims=True) - 1, 0) // 2
        median = np.take_along_axis(sizes, middle, axis=1)
        sizes /= median
        usual = sizes <= _OUTLIER
        counts[top : top + step] = count = usual.sum(axis=1)
        squares = np.where(usual, sizes * sizes, 0.0).sum(axis=1)
        scales[top : top + step] = np.where(count, median[:, 0] * np.sqrt(squares / count), 0.0)
    return scales, counts


def _without_fills(sizes: Array) -> Array:
    """NaN in place of any value that is nearly the same as a quarter of its row."""
    order = np.argsort(sizes, axis=1)
    rising = np.take_along_axis(sizes, order, axis=1)
    span = np.maximum(np.isfinite(sizes).sum(axis=1, keepdims=True) // 4, 2)
    place = np.arange(sizes.shape[1])
    last = place + span
    ahead = np.take_along_axis(rising, np.minimum(last, place[-1]), axis=1)
    starts_a_fill = (last <= place[-1]) & (ahead <= rising * _FILL_WIDTH)
    rising[np.maximum.accumulate(np.where(starts_a_fill, last, -1), axis=1) >= place] = np.nan
    np.put_along_axis(sizes, order, rising, axis=1)
    return sizes


def _settled(scales: Array, counts: Array) -> Array:
    """Raise the scale of a row with few or vanishing values towards those of the other rows."""
    trusted = counts >= _ENOUGH
    if not trusted.any():
        return np.zeros_like(scales)
    low = np.quantile(scales[trusted], 0.1)
    padded = np.pad(np.where(trusted, scales, 0.0), _NEIGHBOURS)
    beside = sliding_window_view(padded, 2 * _NEIGHBOURS + 1).max(axis=1)
    # A row that cancels altogether, as the first of a causal gradient, errs like those beside it.
    vanished = scales <= _VANISHED * beside
    least = np.where(trusted, np.minimum(low, _LARGEST_RAISE * scales), low)
    settled: Array = np.maximum(np.where(vanished, beside, scales), least)
    return settled
