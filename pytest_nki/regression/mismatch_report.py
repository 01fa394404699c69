"""The text and the record that explain one mismatch."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pytest_nki.core.dtypes import Array, describe_tensor, dtype_name, is_float
from pytest_nki.core.records import MismatchRecord
from pytest_nki.core.text import plural
from pytest_nki.regression.difference import Difference, measure, touched_along, ulps
from pytest_nki.regression.patterns.layout import find_transposed
from pytest_nki.regression.patterns.pattern import Pattern
from pytest_nki.regression.patterns.search import find_patterns
from pytest_nki.regression.tile_map import TileMap
from pytest_nki.regression.tolerance import Spread, Tolerance, distance, mantissa_step, widened

if TYPE_CHECKING:
    from pytest_nki.backends.producer import Producer
    from pytest_nki.regression.blame.inquiry import Blame

INDENT = "   "

_OF_ROUNDING = ("rounding-noise", "narrow-precision")
_SMALLEST_MAPPED = 16
_NEAR_ZERO = 16  # times smaller than the value at which rtol allows as much as atol


def describe_mismatch(
    label: str,
    actual: Array,
    expected: Array,
    tolerance: Tolerance,
    spread: Spread,
    lnc: int | None,
    producer: "Producer | None" = None,
) -> MismatchRecord:
    """Given the ``producer`` of the actual values, this traces its launch, which takes time."""
    if actual.shape != expected.shape:
        return _describe_shapes(label, actual, expected, tolerance.uniform)
    difference = measure(np.atleast_1d(actual), np.atleast_1d(expected), tolerance, spread)
    patterns = find_patterns(difference, lnc)
    blame = None
    if producer is not None:
        from pytest_nki.regression.blame.inquiry import find_blame

        blame = find_blame(difference, actual.shape, producer)
        patterns = _still_credible(patterns, blame)
    tile_map = TileMap.of(difference.wrong)
    counts = (
        f"{label}: {difference.count:,} of {plural(actual.size, 'element')} "
        f"{'differs' if difference.count == 1 else 'differ'} "
        f"({_percent(difference.count / actual.size)}) "
        f"in {describe_tensor(actual.shape, actual.dtype)}"
    )
    evidence = [_allowed(difference), *_error_sizes(difference), *_worst(difference, actual.ndim)]
    if actual.size >= _SMALLEST_MAPPED:
        evidence += tile_map.lines()
    return MismatchRecord(
        label,
        summary=f"{counts}; {patterns[0].finding}" if patterns else counts,
        report=_report(counts, patterns, evidence, blame),
        shape=list(actual.shape),
        heat_map=tile_map.shares,
        cell_shape=tile_map.cell_shape,
        pattern=patterns[0].name if patterns else None,
        share=difference.count / actual.size,
        not_finite=difference.not_finite,
        largest_error=difference.largest_error,
        relative_l2=difference.relative_l2,
        bounds=[_bounds(touched_along(difference.wrong, axis)) for axis in range(actual.ndim)],
        first_rows=tile_map.first_rows,
        cause=blame.cause if blame else None,
    )


def _still_credible(patterns: list[Pattern], blame: "Blame") -> list[Pattern]:
    """Drop what the trace contradicts, since a pattern is a guess from the output alone."""
    if blame.cause == "rounding":
        return [replace(each, advice="") for each in patterns if each.name in _OF_ROUNDING]
    if blame.cause == "logic":
        patterns = [each for each in patterns if each.name not in _OF_ROUNDING]
    if blame.is_stored:
        return [each.once_stored() for each in patterns]
    return patterns


def _bounds(touched: Array) -> list[int]:
    return [int(touched.argmax()), len(touched) - int(touched[::-1].argmax())]


def _describe_shapes(
    label: str, actual: Array, expected: Array, tolerance: Tolerance
) -> MismatchRecord:
    summary = f"{label}: the shape is {actual.shape}, but {expected.shape} is expected"
    pattern = None
    if actual.size == expected.size and tolerance.holds(actual.reshape(-1), expected.reshape(-1)):
        pattern = Pattern("reshaped", "the values agree, in row-major order", "reshape one side")
    pattern = pattern or find_transposed(actual, expected, tolerance)
    evidence = []
    if not pattern and _would_broadcast(actual.shape, expected.shape):
        evidence = ["help: nothing is broadcast for you; if you mean it, use numpy.broadcast_to"]
    report = _report(summary, [pattern] if pattern else [], evidence)
    name = pattern.name if pattern else None
    return MismatchRecord(label, summary, report, list(actual.shape), [], [], name)


def _would_broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return all(
        1 in sizes or sizes[0] == sizes[1] for sizes in zip(first[::-1], second[::-1], strict=False)
    )


def _report(
    headline: str, patterns: list[Pattern], evidence: list[str], blame: "Blame | None" = None
) -> str:
    lines = list(blame.divergence) if blame else []
    lines += [f"pattern: {pattern.finding}" for pattern in patterns]
    lines += blame.findings if blame else []
    lines += evidence
    lines += [f"help: {pattern.advice}" for pattern in patterns if pattern.advice]
    return "\n".join([headline, *(INDENT + line for line in lines)])


def _percent(share: float) -> str:
    if share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"


def _allowed(difference: Difference) -> str:
    rtol, atol = difference.tolerance.rtol, difference.tolerance.atol
    if not rtol and not atol:
        return "allowed: no difference (rtol=0, atol=0)"
    line = f"allowed: atol + rtol * |expected|, with rtol={rtol:.3g} and atol={atol:.3g}"
    if difference.limits.scales:
        line += " where values are of typical size"
    return line


def _error_sizes(difference: Difference) -> list[str]:
    lines, dtype = [], difference.actual.dtype
    actual, expected = difference.values_at(difference.sample)
    if difference.not_finite < difference.count:
        line = f"error: up to {difference.largest_error:.4g}"
        if difference.relative_l2 is not None:
            line += f"; relative L2 error {difference.relative_l2:.3g}"
        steps = _ulps_at(difference, difference.sample)
        if 2 * len(steps := steps[np.isfinite(steps)]) > len(actual):
            line += f"; typically {_steps(float(np.median(steps)))} ULPs of {dtype_name(dtype)}"
        lines.append(line)
    if difference.not_finite:
        line = f"NaN or infinity: in {difference.not_finite:,} of the wrong elements"
        if (np.isnan(actual.astype(float)) & np.isnan(expected.astype(float))).any():
            line += "; NaN equals NaN only with equal_nan=True"
        lines.append(line)
    return lines


def _ulps_at(difference: Difference, positions: Array) -> Array:
    """NaN near zero and for values far apart, where the count says only how dense floats are."""
    actual, expected = difference.values_at(positions)
    if not is_float(actual.dtype):
        return np.full(len(positions), np.nan)
    limits, ratio = difference.limits, widened(actual) / widened(expected)
    relative_limit = (limits.rtol or mantissa_step(actual.dtype)) * np.abs(widened(expected))
    near_zero = _NEAR_ZERO * relative_limit < limits.atol_at(difference.index_of(positions))
    meaningful = (ratio >= 0.5) & (ratio <= 2) & ~near_zero
    return np.where(meaningful, ulps(actual, expected, actual.dtype), np.nan)


def _worst(difference: Difference, ndim: int) -> list[str]:
    actual, expected = difference.values_at(difference.worst)
    indices = np.transpose(difference.index_of(difference.worst))
    columns = {
        "worst at": [str(index[:ndim].tolist()) for index in indices],
        "actual": _numbers(actual),
        "expected": _numbers(expected),
        "error": [f"{error:.4g}" for error in distance(actual, expected)],
        "allowed": [f"{limit:.4g}" for limit in difference.limits_at(difference.worst)],
    }
    if np.isfinite(steps := _ulps_at(difference, difference.worst)).any():
        columns["ULPs"] = [_steps(float(each)) for each in steps]
    table = [[title, *cells] for title, cells in columns.items()]
    widths = [max(map(len, column)) for column in table]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in zip(*table, strict=True)
    ]


def _numbers(values: Array) -> list[str]:
    """With enough digits to tell neighbours of the type apart."""
    if not is_float(values.dtype):
        return [str(value) for value in values.tolist()]
    digits = 2 + math.ceil(-math.log10(mantissa_step(values.dtype) / 2))
    return [str(value) if digits > 7 else f"{float(value):.{digits}g}" for value in values]


def _steps(count: float) -> str:
    if not math.isfinite(count):
        return "-"
    return f"{count:,.0f}" if 10 <= count < 1e10 else f"{count:.2g}"
