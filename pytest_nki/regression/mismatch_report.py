"""The text and the map that explain one mismatch."""

from pytest_nki.core.dtypes import Array
from pytest_nki.core.records import MismatchRecord
from pytest_nki.regression.tolerance import Spread, Tolerance


def describe_mismatch(
    label: str,
    actual: Array,
    expected: Array,
    tolerance: Tolerance,
    spread: Spread,
    lnc: int | None,
) -> MismatchRecord:
    if actual.shape != expected.shape:
        summary = f"{label} has shape {actual.shape}, but {expected.shape} is expected"
    else:
        wrong = int((~tolerance.right(actual.reshape(-1), expected.reshape(-1))).sum())
        summary = f"{label}: {wrong:,} of {actual.size:,} elements differ"
    report = f"{summary}\nactual:\n{actual}\nexpected:\n{expected}"
    return MismatchRecord(label, summary, report, list(actual.shape), [], [])
