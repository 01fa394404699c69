"""The lines behind a mismatch: the store, what feeds only wrong elements, and the first NaN."""

from collections.abc import Iterator

import numpy as np

from pytest_nki.backends.divergence_text import describe_step, quoted
from pytest_nki.core.dtypes import Array, is_float
from pytest_nki.core.text import plural
from pytest_nki.core.traces import NonFinite, StepFacts
from pytest_nki.regression.blame.case import Case

_MOST_LINES = 6
_NEIGHBOURS = 8  # along a row, or down a column


def store_of_worst(case: Case) -> StepFacts | None:
    worst = np.zeros(case.difference.wrong.shape, bool)
    worst.flat[case.difference.worst[0]] = True
    return case.rerun.recording.stored_by(case.output, case.in_output(worst), case.budget)


def describe_store(store: StepFacts | None) -> list[str]:
    if store is None:
        return ["stored: no instruction wrote the worst element"]
    return [f"stored: the worst element by {describe_step(store)}", *quoted(store)]


def feeders_of_wrong(case: Case) -> Iterator[str]:
    wrong = case.difference.wrong
    if wrong.all():
        return
    suspects = _lines_feeding(case, wrong)
    right, remark = ~wrong, ""
    found = suspects.keys() - _lines_feeding(case, right).keys()
    if not found and (lucky := right & _among_wrong(wrong)).any() and (right & ~lucky).any():
        found = suspects.keys() - _lines_feeding(case, right & ~lucky).keys()
        remark = f" (but for {np.count_nonzero(lucky):,} among the wrong, perhaps right by chance)"
    steps = [step for line, step in suspects.items() if line in found]
    if steps:
        subject = "this line feeds" if len(steps) == 1 else "these lines feed"
        yield f"suspect: {subject} wrong elements and none of the right ones{remark}"
        for step in steps[:_MOST_LINES]:
            yield f"  {step.location}  {step.location.text.strip() or step.instruction}"
        if len(steps) > _MOST_LINES:
            yield f"  and {plural(len(steps) - _MOST_LINES, 'later line')}"


def _lines_feeding(case: Case, mask: Array) -> dict[tuple[str, int], StepFacts]:
    steps = case.rerun.recording.lines_feeding(case.output, case.in_output(mask), case.budget)
    return {(step.location.path, step.location.line): step for step in steps}


def _among_wrong(wrong: Array) -> Array:
    """Elements in a short stretch of a row or of a column, most of which is wrong."""
    among = np.zeros(wrong.shape, bool)
    for axis in range(max(0, wrong.ndim - 2), wrong.ndim):
        starts = np.arange(0, wrong.shape[axis], _NEIGHBOURS)
        lengths = np.diff(starts, append=wrong.shape[axis])
        counts = np.add.reduceat(np.moveaxis(wrong, axis, -1), starts, axis=-1, dtype=np.uint8)
        among |= np.moveaxis((2 * counts >= lengths).repeat(lengths, axis=-1), -1, axis)
    return among


def origins_of_non_finite(case: Case) -> Iterator[str]:
    wrong, values = case.difference.wrong, case.emulated
    spoilt = wrong & ~np.isfinite(values) if is_float(values.dtype) else np.zeros((), bool)
    reached = bool(spoilt.any())
    mask = case.in_output(spoilt if reached else wrong)
    for found in case.rerun.recording.non_finite(case.output, mask, reached, case.budget):
        kind = "NaN" if found.value == "nan" else "infinity"
        yield f"first {kind}: {describe_step(found.step)}"
        yield from quoted(found.step)
        yield f"  it wrote {found.value} at {found.index} of {found.step.target}{_reason(found)}"


def _reason(found: NonFinite) -> str:
    if found.argument:
        return f", which it read from the argument `{found.argument}`"
    if found.overflowed:
        return f", as the value is beyond the range of {found.overflowed}"
    return ", from a constant" if found.is_constant else ""
