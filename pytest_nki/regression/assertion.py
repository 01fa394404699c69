"""``assert_close``: the comparison, joined to the running test."""

import warnings

from pytest_nki.core.errors import NkiWarning
from pytest_nki.core.launcher import current_launcher, noted
from pytest_nki.regression.comparison import Comparison, compare

_ONLY_VALUES_DIFFER = "_nki_only_values_differ"


def assert_close(
    actual: object,
    expected: object,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
) -> None:
    """Fail unless ``|actual - expected| <= atol + rtol * |expected|`` for every element.

    Both sides are arrays, CPU tensors or numbers, or tuples and dicts of them. ``rtol`` defaults
    by the dtype of ``actual``, and ``atol`` by ``rtol`` and the size of the expected values
    around each element. Integers are compared exactly, and nothing is broadcast.
    """
    __tracebackhide__ = True
    enforce(compare(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, lnc=last_lnc()))


def last_lnc() -> int | None:
    launcher = current_launcher()
    return launcher.last_lnc if launcher else None


def enforce(comparison: Comparison, footer: str = "") -> None:
    """Raise if the comparison failed, and tell the running test what it found."""
    __tracebackhide__ = True
    launcher = current_launcher()
    if comparison.passed:
        for warning in comparison.warnings:
            if launcher:
                launcher.warn(warning)
            else:
                warnings.warn(NkiWarning(warning), stacklevel=3)
        return
    from pytest_nki.regression.failure_text import failure_text

    failure = AssertionError(failure_text(comparison, footer, launcher))
    vars(failure)[_ONLY_VALUES_DIFFER] = not comparison.misfits
    raise noted(failure)


def is_mismatch_of_values(error: BaseException | None) -> bool:
    """Whether a comparison raised this, and the mismatches that it noted are all that it found."""
    return bool(getattr(error, _ONLY_VALUES_DIFFER, False))
