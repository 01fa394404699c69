"""``assert_close``: the comparison, joined to the running test."""

import warnings

from pytest_nki.core.errors import NkiWarning
from pytest_nki.core.launcher import current_launcher
from pytest_nki.regression.comparison import compare


def assert_close(
    actual: object,
    expected: object,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
) -> None:
    """Fail unless ``|actual - expected| <= atol + rtol * |expected|`` for every element."""
    __tracebackhide__ = True
    launcher = current_launcher()
    comparison = compare(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan)
    if not comparison.passed:
        if launcher:
            for mismatch in comparison.mismatches:
                launcher.note_mismatch(mismatch)
        raise AssertionError(comparison.report)
    for warning in comparison.warnings:
        if launcher:
            launcher.warn(warning)
        else:
            warnings.warn(NkiWarning(warning), stacklevel=2)
