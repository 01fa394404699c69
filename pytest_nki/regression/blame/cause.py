"""Tells rounding from logic, by comparing the unrounded run in the place of the real one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array, is_float
from pytest_nki.core.traces import Rounding
from pytest_nki.regression.blame.case import Case
from pytest_nki.regression.difference import Difference, evenly
from pytest_nki.regression.tolerance import blocks, distance, widened

_MOST_ROUNDINGS = 3
_COSTED_ELEMENTS = 64
_NEGLIGIBLE = 0.1  # of the largest rounding's error
_SAMPLE_SIZE = 4096
_CLEARLY = 4  # times as large


@dataclass(frozen=True)
class Cause:
    name: str  # "rounding", "logic" or "unclear"
    lines: list[str]
    is_of_narrow_types: bool = False


def find_cause(case: Case) -> Cause | None:
    """None if the emulator's own output passes, so that there is nothing to explain."""
    real = case.judged(case.emulated)
    if real is None:
        return None
    if not is_float(case.producer.output.dtype):
        return _of_integers(case, real)
    unrounded = case.rerun.recording.unrounded("float32", case.budget)
    values = _compared(case, unrounded.outputs[0])
    if _explains(case, real, values):
        line = f"cause: rounding. The logic is right: the unrounded run passes{_l2(case, values)}"
        return Cause("rounding", [line], is_of_narrow_types=True)
    if not real.not_finite:
        values = _compared(case, case.rerun.recording.unrounded("float64", case.budget).outputs[0])
        if _explains(case, real, values):
            line = "cause: rounding in float32 itself. The logic is right: in float64 it passes"
            return Cause("rounding", [line + _l2(case, values)])
    if unrounded.still_rounded:
        where = unrounded.still_rounded[0]
        return Cause("unclear", [f"cause: unclear, as {where} uses the bits of rounded floats"])
    if _is_beyond_rounding(case, real, values):
        line = "cause: logic, of the kernel or the reference: unrounded, it is still off"
        return Cause("logic", [line + _l2(case, values)])
    line = (
        f"cause: unclear. Unrounded, the output is still off{_l2(case, values)}, but not by much "
        "more than rounding moves it: the slip is that small, or the reference is rounded itself"
    )
    return Cause("unclear", [line])


def costly_roundings(case: Case) -> Iterator[str]:
    difference = case.difference
    sample = np.zeros(difference.wrong.shape, bool)
    sample.flat[np.concatenate([difference.worst, evenly(difference.sample, _COSTED_ELEMENTS)])] = (
        True
    )
    found = case.rerun.recording.roundings(case.output, case.in_output(sample), case.budget)
    costly = [each for each in found if each.error and each.error >= _NEGLIGIBLE * found[0].error]
    if costly:
        yield "  the roundings that cost most, with the error that each leaves in wrong elements:"
    for each in costly[:_MOST_ROUNDINGS]:
        yield f"    {each.error:<9.3g} {each.step.location}: {_described(each)}"
        if text := each.step.location.text.strip():
            yield f"    {'':<9} {each.step.location.line} | {text}"


def tolerance_that_passes(difference: Difference) -> Iterator[str]:
    if difference.not_finite:
        return
    scales = difference.limits.scales
    size = scales.typical if scales else difference.spread.root_mean_square or 1.0
    needed = 0.0
    for block in blocks(difference.wrong.shape):
        expected = difference.expected[block]
        shares = distance(difference.actual[block], expected) / (np.abs(widened(expected)) + size)
        needed = max(needed, float(shares[np.isfinite(shares)].max(initial=0.0)))
    yield f"  it would pass with rtol={_rounded_up(needed)}, atol={_rounded_up(needed * size)}"


def _of_integers(case: Case, real: Difference) -> Cause | None:
    """The cause for an integer output, which an unrounded run leaves as it was."""
    if np.abs(widened(real.values_at(real.sample)[1])).max() > 2**24:
        return None
    if found := case.rerun.recording.roundings(
        case.output, case.in_output(real.wrong), case.budget
    ):
        line = f"cause: unclear, as these integers depend on what {found[0].step.location} rounds"
        return Cause("unclear", [line])
    return Cause(
        "logic", ["cause: logic, of the kernel or the reference: no narrow float feeds it"]
    )


def _compared(case: Case, outputs: dict[str, Array]) -> Array:
    values = case.compared_part(outputs[case.output])
    assert values is not None
    return values


def _explains(case: Case, real: Difference, unrounded: Array) -> bool:
    """Whether unrounding passes and halves the error: passing alone may hide a small bug."""
    if case.judged(unrounded):
        return False
    index = real.index_of(real.sample)
    left = _size(unrounded[index], real.expected[index])
    return bool(real.not_finite) or 2 * left <= _size(real.actual[index], real.expected[index])


def _is_beyond_rounding(case: Case, real: Difference, unrounded: Array) -> bool:
    remaining = case.judged(unrounded) or real
    if remaining.not_finite or real.not_finite:
        return True
    index = real.index_of(np.concatenate([remaining.worst, remaining.sample]))
    # A few elements may be moved very little by chance, so others are measured too.
    anywhere = real.index_of(np.linspace(0, real.wrong.size - 1, _SAMPLE_SIZE).astype(np.intp))
    moved = max(_size(unrounded[each], real.actual[each]) for each in (index, anywhere))
    return _size(unrounded[index], real.expected[index]) > _CLEARLY * moved


def _size(values: Array, others: Array) -> float:
    """The root mean square of the finite differences."""
    gaps = distance(values, others)
    gaps = gaps[np.isfinite(gaps)]
    return math.sqrt(float(np.mean(gaps**2))) if gaps.size else 0.0


def _l2(case: Case, values: Array) -> str:
    expected, squares = case.difference.expected, 0.0
    for block in blocks(values.shape):
        gaps = distance(values[block], expected[block])[np.isfinite(widened(expected[block]))]
        squares += float(np.sum(gaps**2))
    norm = case.difference.spread.norm
    return (
        f" (relative L2 error {math.sqrt(squares) / norm:.2g})"
        if norm and math.isfinite(squares)
        else ""
    )


def _described(rounding: Rounding) -> str:
    if rounding.accumulates:
        return f"a {rounding.dtype} accumulator, {rounding.step.target}"
    return f"{rounding.step.instruction} rounds to {rounding.dtype} in {rounding.step.target}"


def _rounded_up(value: float) -> str:
    """The next larger number of two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1) if value else 0.0
    return f"{(math.floor(value / unit) + 1) * unit:.2g}" if unit else "0"
