"""Compares outputs with what was expected. A difference is a result here, not an exception."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import Array, DType, dtype_name, is_packed
from pytest_nki.core.launcher import Mismatch, current_launcher
from pytest_nki.core.records import MismatchRecord
from pytest_nki.core.text import printable
from pytest_nki.regression.pairing import ArrayPair, Misfit, pair_up
from pytest_nki.regression.tolerance import (
    Spread,
    Tolerance,
    checked_tolerance,
    mantissa_step,
)

if TYPE_CHECKING:
    from pytest_nki.backends.producer import Producer

# Expected values closer together than this are one value, as far as float32 sums can tell.
_SAME_VALUE = 1e-6


@dataclass
class Comparison:
    misfits: list[Misfit] = field(default_factory=list)
    mismatches: list[Mismatch] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.misfits and not self.mismatches

    @property
    def report(self) -> str:
        parts = [f"{misfit.label}: {misfit.message}" for misfit in self.misfits]
        parts += [mismatch.record.report for mismatch in self.mismatches]
        return printable("\n\n".join(parts))


def compare(
    actual: object,
    expected: object,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    label: str = "output",
    lnc: int | None = None,
) -> Comparison:
    """Raises only for what is no output or tolerance. ``lnc``, if known, sharpens the patterns."""
    __tracebackhide__ = True
    if actual is None:
        message = "got None; if the kernel writes to an argument, compare that argument"
        return Comparison([Misfit(label, message)])
    return compare_pairs(pair_up(actual, expected, label), rtol, atol, equal_nan, lnc)


def compare_pairs(
    pairs: Iterable[ArrayPair | Misfit],
    rtol: float | None,
    atol: float | None,
    equal_nan: bool,
    lnc: int | None,
) -> Comparison:
    __tracebackhide__ = True
    rtol, atol = checked_tolerance("rtol", rtol), checked_tolerance("atol", atol)
    result = Comparison()
    elements = 0
    with np.errstate(all="ignore"):
        for pair in pairs:
            if isinstance(pair, Misfit):
                result.misfits.append(pair)
            else:
                elements += pair.actual.size
                _compare_pair(pair, rtol, atol, equal_nan, lnc, result)
    if result.passed and not elements:
        result.warnings.append(_weak_check("the output is empty, so nothing was compared"))
    return result


def _compare_pair(
    pair: ArrayPair,
    rtol: float | None,
    atol: float | None,
    equal_nan: bool,
    lnc: int | None,
    result: Comparison,
) -> None:
    actual, expected = pair.actual, pair.expected
    if is_packed(actual.dtype) or is_packed(expected.dtype):
        if actual.dtype != expected.dtype:
            names = f"got {dtype_name(actual.dtype)}, but expected {dtype_name(expected.dtype)}"
            result.misfits.append(Misfit(pair.label, f"{names}; packed types compare bit for bit"))
            return
        actual, expected, rtol, atol = _bits(actual), _bits(expected), 0.0, 0.0
    spread = Spread.of(expected)
    tolerance = Tolerance.of(actual.dtype, spread, rtol, atol, equal_nan)

    def meets(limits: Tolerance) -> bool:
        return actual.shape == expected.shape and limits.holds(
            np.atleast_1d(actual), np.atleast_1d(expected), finite=spread.all_finite
        )

    if not (passed := meets(tolerance)):
        tolerance = tolerance.scaled_to(expected)
        passed = tolerance.scales is not None and meets(tolerance)
    if passed:
        if not spread.all_finite and not spread.root_mean_square and np.isnan(expected).all():
            result.warnings.append(
                _weak_check(
                    f"{pair.label} is NaN throughout, so no value was compared",
                    help="look for NaN in the inputs, or for what makes it in the kernel",
                )
            )
        elif impostor := _passing_impostor(spread, tolerance, actual.dtype):
            result.warnings.append(
                _weak_check(
                    f"{impostor} would have passed as {pair.label} too",
                    f"rtol={tolerance.rtol:.3g} and atol={tolerance.atol:.3g}, while the expected "
                    f"values lie between {spread.low:.6g} and {spread.high:.6g}",
                    "tighten the tolerance, or choose inputs whose outputs vary more",
                )
            )
        return
    if (launcher := current_launcher()) and launcher.settings.alteration is not None:
        # Nobody reads the report of a mutant, and it can cost more than the test.
        result.misfits.append(Misfit(pair.label, "it differs"))
        return
    # Most comparisons pass, and never load the code that explains a failure.
    from pytest_nki.regression.mismatch_report import describe_mismatch

    record = describe_mismatch(pair.label, actual, expected, tolerance, spread, lnc)
    result.mismatches.append(Mismatch(actual, expected, tolerance.rtol, atol, equal_nan, record))


def traced(mismatch: Mismatch, producer: "Producer", lnc: int | None) -> MismatchRecord:
    """The mismatch's record, with what a trace of its launch adds."""
    from pytest_nki.regression.mismatch_report import describe_mismatch

    actual, expected = mismatch.actual, mismatch.expected
    with np.errstate(all="ignore"):
        spread = Spread.of(expected)
        tolerance = Tolerance.of(
            actual.dtype, spread, mismatch.rtol, mismatch.atol, mismatch.equal_nan
        ).scaled_to(expected)
        label = mismatch.record.label
        return describe_mismatch(label, actual, expected, tolerance, spread, lnc, producer)


def _bits(packed: Array) -> Array:
    bits: Array = packed[dtype_name(packed.dtype)]
    return bits


def _passing_impostor(spread: Spread, tolerance: Tolerance, dtype: DType) -> str | None:
    """An output that ignores its inputs and still passes, unless just that is expected."""
    largest = max(abs(spread.low), abs(spread.high))
    if not spread.all_finite or not largest:
        return None
    rtol, atol = tolerance.rtol, tolerance.atol
    if largest <= atol + rtol * largest:
        return "an all-zero output"
    at_least = spread.high - atol - rtol * abs(spread.high)
    at_most = spread.low + atol + rtol * abs(spread.low)
    if at_least > at_most:
        return None
    if spread.high - spread.low <= largest * max(mantissa_step(dtype), _SAME_VALUE):
        return None
    return f"a constant output of {(at_least + at_most) / 2:.6g}"


def _weak_check(message: str, evidence: str = "", help: str = "") -> Diagnostic:
    return Diagnostic.of(
        "weak-check",
        message,
        evidence=[evidence] if evidence else [],
        help=help,
        severity="warning",
    )
