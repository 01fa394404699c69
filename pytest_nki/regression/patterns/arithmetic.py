"""Patterns of values in their right places, but scaled, offset or rounded."""

import math
from collections.abc import Callable

import numpy as np

from pytest_nki.core.dtypes import Array, dtype_name, is_float
from pytest_nki.regression.difference import Difference, as_rows
from pytest_nki.regression.patterns.pattern import ENOUGH_ELEMENTS, Pattern
from pytest_nki.regression.tolerance import (
    BLOCK_ELEMENTS,
    Tolerance,
    blocks,
    distance,
    mantissa_step,
    widened,
)

# Given samples of actual and expected rows, a scale and an offset: numbers, or one for each row.
_Fit = Callable[[Array, Array], tuple[Array | float, Array | float]]

_MOST_UNEXPLAINED = 0.05  # of the squared error, after the fit
_FITTED_COLUMNS = 512
_JUST_OVER = 4  # times the limit
_BFLOAT16_STEP = 2.0**-7
_LARGEST_ROUNDING = 0.25  # of a value; four steps of FP8 would cover any error at all


def find_constant(difference: Difference) -> Pattern | None:
    if difference.count < ENOUGH_ELEMENTS or difference.not_finite:
        return None
    actual, expected = map(widened, difference.values_at(difference.sample))
    factor = float(_least_squares_factor(actual[None], expected[None])[0, 0])
    offset = float(np.median(actual - expected))
    rows = as_rows(difference.actual), as_rows(difference.expected)
    if _explains(*rows, difference.tolerance, lambda *_: (factor, 0.0)):
        inverse = f" (1/{1 / factor:.5g})" if abs(factor) < 0.9 else ""
        return Pattern(
            "constant-factor",
            f"off by a constant factor: actual = expected * {factor:.5g}{inverse}",
            "look for a scale that is missing or applied twice, or a sum accumulated twice",
        )
    if _explains(*rows, difference.tolerance, lambda *_: (1.0, offset)):
        return Pattern(
            "constant-offset",
            f"off by a constant offset: actual = expected {'-' if offset < 0 else '+'} "
            f"{abs(offset):.5g}",
            "look for a missing bias, or an accumulator that does not start at zero",
        )
    return None


def find_per_partition(difference: Difference) -> Pattern | None:
    if difference.not_finite or difference.wrong.ndim < 2:
        return None
    arrays = (difference.actual, difference.expected, difference.wrong)
    views = [("partition", "row", [as_rows(array) for array in arrays])]
    if difference.wrong.ndim > 2:
        views.append(
            ("partition", "axis-0 slice", [each.reshape(len(each), -1) for each in arrays])
        )
    views.append(("column", "column", [array.T for array in views[0][2]]))
    for unit, noun, (actual, expected, wrong) in views:
        touched = wrong.any(axis=1)
        # One number for each row explains one wrong element in each, whatever the cause.
        if difference.count < max(ENOUGH_ELEMENTS, 4 * int(np.count_nonzero(touched))):
            continue
        row = int(touched.argmax())
        for kind, fit in (("offset", _row_offsets), ("factor", _row_factors)):
            if _explains(actual, expected, difference.tolerance, fit):
                scale, offset = fit(*_sampled(actual[row : row + 1], expected[row : row + 1]))
                amount = float(np.ravel(offset if kind == "offset" else scale)[0])
                return Pattern(
                    f"{unit}-{kind}",
                    f"a per-{unit} {kind}: each {noun} is off by its own {kind} "
                    f"({amount:.5g} in {noun} {row})",
                    f"check the value that is broadcast along each {noun}: "
                    + ("a bias, a mean or a maximum" if kind == "offset" else "a scale or a sum"),
                )
    return None


def _least_squares_factor(actual: Array, expected: Array) -> Array:
    squares = (expected * expected).sum(axis=1, keepdims=True)
    return np.where(squares > 0, (actual * expected).sum(axis=1, keepdims=True) / squares, 1.0)


def _row_factors(actual: Array, expected: Array) -> tuple[Array, float]:
    return _least_squares_factor(actual, expected), 0.0


def _row_offsets(actual: Array, expected: Array) -> tuple[float, Array]:
    return 1.0, np.median(actual - expected, axis=1, keepdims=True)


def _sampled(actual: Array, expected: Array) -> tuple[Array, Array]:
    stride = -(-actual.shape[1] // _FITTED_COLUMNS)
    return widened(actual[:, ::stride]), widened(expected[:, ::stride])


def _explains(actual: Array, expected: Array, tolerance: Tolerance, fit: _Fit) -> bool:
    """Whether ``expected * scale + offset`` meets the tolerance, and leaves little of the error."""
    rtol = max(tolerance.rtol, 2 * mantissa_step(actual.dtype), 1e-12)
    error = signal = unexplained = unexplained_unscaled = 0.0
    step = max(1, BLOCK_ELEMENTS // actual.shape[1])
    for top in range(0, len(actual), step):
        got_rows, wanted_rows = actual[top : top + step], expected[top : top + step]
        scale, offset = fit(*_sampled(got_rows, wanted_rows))
        for left in range(0, actual.shape[1], BLOCK_ELEMENTS):
            got = widened(got_rows[:, left : left + BLOCK_ELEMENTS])
            wanted = widened(wanted_rows[:, left : left + BLOCK_ELEMENTS])
            # Infinities that agree say nothing about a scale or an offset.
            usable = np.isfinite(wanted)
            if not usable.all():
                got, wanted = np.where(usable, got, offset), np.where(usable, wanted, 0.0)
            residual = np.abs(got - offset - wanted * scale)
            least_limit = rtol * np.abs(offset) + tolerance.atol * np.abs(scale)
            if (
                not (residual <= least_limit).all()
                and not (residual <= least_limit + rtol * np.abs(wanted * scale)).all()
            ):
                return False
            error += _squares(got - wanted)
            signal += _squares(wanted)
            unexplained += _squares(residual)
            unexplained_unscaled += _squares(residual / scale)
    # The second test keeps a huge offset or a tiny factor from hiding an unrelated output.
    return unexplained <= _MOST_UNEXPLAINED * error and (
        unexplained_unscaled <= _MOST_UNEXPLAINED * signal or unexplained == signal == 0
    )


def _squares(values: Array) -> float:
    return float(np.einsum("ij,ij", values, values))


def find_lost_precision(difference: Difference) -> Pattern | None:
    actual, expected = difference.actual, difference.expected
    if difference.not_finite:
        return None
    if actual.dtype.kind in "iu" and all(
        (
            (actual[block] == expected[block].astype(np.float32).astype(np.float64))
            | ~difference.wrong[block]
        ).all()
        and not (difference.wrong[block] & (np.abs(widened(expected[block])) <= 2**24)).any()
        for block in blocks(actual.shape)
    ):
        return Pattern(
            "through-float32",
            "every wrong integer is the expected one rounded to float32, exact only to 2**24",
            "the Vector and Scalar engines compute in float32; keep such integers out of them",
        )
    if actual.dtype != np.float32 or difference.count < ENOUGH_ELEMENTS:
        return None
    for name, spare_bits in (("bfloat16", 16), ("float16", 13)):
        rtol = 2.0 ** (spare_bits - 22)
        loose = Tolerance(rtol, rtol * difference.spread.root_mean_square, equal_nan=True)
        if all(
            not (actual[block].view(np.uint32) & (2**spare_bits - 1)).any()
            for block in blocks(actual.shape)
        ) and loose.holds(actual, expected):
            return Pattern(
                "narrow-precision",
                f"rounding: the output is float32, but has only the precision of {name}",
                f"look for a {name} tile on the way to the output, or compare at its tolerance",
            )
    return None


def find_rounding_noise(difference: Difference) -> Pattern | None:
    dtype = difference.actual.dtype
    if not is_float(dtype) or difference.not_finite:
        return None
    positions = np.concatenate([difference.worst, difference.sample])
    actual, expected = difference.values_at(positions)
    error = distance(actual, expected)
    excess = float((error / difference.limits_at(positions)).max())
    # A wide tolerance, narrowly missed, is no sign of rounding.
    scale = np.abs(widened(expected)) + _scale_at(difference, positions)
    share = min(_JUST_OVER * max(mantissa_step(dtype), _BFLOAT16_STEP), _LARGEST_ROUNDING)
    small = (error <= share * scale).all()
    advice = (
        "compute the reference from the same rounded inputs, and accumulate in float32; "
        "widen the tolerance only if the error is inherent"
    )
    if small and excess <= _JUST_OVER:
        finding = f"rounding noise just over the limit: no error is above {_up(excess)} times it"
        return Pattern("rounding-noise", finding, advice)
    last_bits = Tolerance(2 * mantissa_step(dtype), 0.0, equal_nan=True)
    if last_bits.holds(difference.actual, difference.expected):
        finding = f"rounding noise: the errors are in the last bits of {dtype_name(dtype)}"
        return Pattern("rounding-noise", finding, "the tolerance is tighter than the type allows")
    return None


def _scale_at(difference: Difference, positions: Array) -> Array | float:
    scales = difference.limits.scales
    return (
        scales.at(difference.index_of(positions)) if scales else difference.spread.root_mean_square
    )


def _up(ratio: float) -> str:
    return f"{math.ceil(ratio * 10) / 10:g}"
