"""Where and by how much two arrays of one shape differ."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pytest_nki.core.dtypes import Array, DType
from pytest_nki.regression.tolerance import (
    Spread,
    Tolerance,
    blocks,
    distance,
    float_info,
    widened,
)

PARTITIONS = 128

_WORST_SHOWN = 5
_SAMPLE_SIZE = 4096


@dataclass(frozen=True)
class Difference:
    """The arrays have at least one axis. Positions count elements in row-major order."""

    actual: Array
    expected: Array
    limits: Tolerance
    spread: Spread  # of the expected values
    wrong: Array  # a mask
    count: int
    not_finite: int  # wrong elements with a NaN or an infinity on either side
    largest_error: float  # among the other wrong elements
    relative_l2: float | None  # of all finite elements; None if the expected ones are zero
    worst: Array  # positions, furthest over the limit first
    sample: Array  # positions of wrong elements, from all over the array

    @property
    def tolerance(self) -> Tolerance:
        """One tolerance for all elements, since the search for patterns moves values about."""
        return self.limits.uniform

    def index_of(self, positions: Array) -> tuple[Array, ...]:
        return np.unravel_index(positions, self.wrong.shape)

    def values_at(self, positions: Array) -> tuple[Array, Array]:
        index = self.index_of(positions)
        return self.actual[index], self.expected[index]

    def limits_at(self, positions: Array) -> Array:
        index = self.index_of(positions)
        return self.limits.limit(self.expected[index], index)

    def within(self, box: tuple[slice, ...]) -> "Difference":
        """The difference in a part that holds a wrong element."""
        limits, scales = self.limits, self.limits.scales
        if scales:
            limits = replace(limits, scales=scales.within(box))
        return measure(self.actual[box], self.expected[box], limits, self.spread)


def measure(actual: Array, expected: Array, tolerance: Tolerance, spread: Spread) -> Difference:
    wrong = np.zeros(actual.shape, bool)
    start = count = not_finite = 0
    largest_error = squared_error = 0.0
    worst: list[tuple[float, int]] = []  # (-excess, position)
    samples = []
    for block in blocks(actual.shape):
        got, wanted = actual[block], expected[block]
        if tolerance.is_within_atol(got, wanted):
            squared_error += _squares(got - wanted)
            start += got.size
            continue
        error, limit = distance(got, wanted), tolerance.limit(wanted, block)
        squared_error += _squares(error)
        bad = ~(error <= limit if spread.all_finite else tolerance.right(got, wanted, block))
        wrong[block] = bad
        if found := int(np.count_nonzero(bad)):
            count += found
            error = np.where(bad, error, 0.0).reshape(-1)
            excess = (
                (error - limit.reshape(-1)) if not tolerance.atol else error / limit.reshape(-1)
            )
            if not math.isfinite(error.max()) or not spread.all_finite:
                finite = np.isfinite(error)
                not_finite += finite.size - int(np.count_nonzero(finite))
                excess = np.where(finite, np.nan_to_num(excess, nan=0.0), math.inf)
                error = np.where(finite, error, 0.0)
            largest_error = max(largest_error, float(error.max()))
            positions = np.flatnonzero(bad)
            if len(worst) < _WORST_SHOWN or excess.max() > -worst[-1][0]:
                leaders = positions[np.argsort(-excess[positions], kind="stable")[:_WORST_SHOWN]]
                worst += [(-float(excess[at]), start + int(at)) for at in leaders]
                worst = sorted(worst)[:_WORST_SHOWN]
            samples.append(start + evenly(positions, max(8, _SAMPLE_SIZE * bad.size // wrong.size)))
        start += bad.size
    relative_l2 = math.sqrt(squared_error) / spread.norm if 0 < spread.norm < math.inf else math.nan
    return Difference(
        actual,
        expected,
        tolerance,
        spread,
        wrong,
        count,
        not_finite,
        largest_error,
        relative_l2 if math.isfinite(relative_l2) else None,
        worst=np.array([position for _, position in worst]),
        sample=np.concatenate(samples),
    )


def _squares(errors: Array) -> float:
    flat = errors.reshape(-1)
    total = float(np.einsum("i,i", flat, flat))
    # The squares of a narrower type may also have underflowed.
    if not 1e-20 < total < math.inf and flat.any():
        flat = widened(flat[np.isfinite(flat)])
        total = float(np.einsum("i,i", flat, flat))
    return total


def evenly(items: Array, most: int) -> Array:
    if len(items) <= most:
        return items
    return items[np.linspace(0, len(items) - 1, most).astype(np.intp)]


def ulps(actual: Array, expected: Array, dtype: DType) -> Array:
    """How many representable values of the floating type ``dtype`` lie between the two."""
    apart: Array = np.abs(_rank(widened(actual), dtype) - _rank(widened(expected), dtype))
    return apart


def _rank(values: Array, dtype: DType) -> Array:
    info = float_info(dtype)
    lowest, bits = int(info.minexp), int(info.nmant)
    size = np.abs(values)
    exponent = np.where(size == 0, lowest, np.maximum(np.frexp(size)[1] - 1, lowest))
    rank: Array = np.sign(values) * (
        (exponent - lowest) * 2.0**bits + np.ldexp(size, bits - exponent)
    )
    return rank


def touched_along(wrong: Array, axis: int) -> Array:
    """Which slices along one axis hold a wrong element."""
    return np.asarray(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))


def as_rows(values: Array) -> Array:
    """Two axes: the last one, and all the others. A vector is one column, as it lies in SBUF."""
    return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
