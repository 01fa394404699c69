"""Patterns of output that holds no result: never written, or zero."""

from collections.abc import Callable

import numpy as np

from pytest_nki.core.dtypes import Array, is_float
from pytest_nki.regression.difference import Difference
from pytest_nki.regression.patterns.pattern import ENOUGH_ELEMENTS, NEVER_WRITTEN, Pattern
from pytest_nki.regression.tolerance import blocks

_CHECK_THE_STORE = "check that the result is stored to this tensor, and that the store covers it"


def find_blank(difference: Difference) -> Pattern | None:
    actual = difference.actual
    if actual.size == 1:
        return None
    if not any(actual[block].astype(bool).any() for block in blocks(actual.shape)):
        return Pattern(
            "all-zeros", "the output is all zeros", _CHECK_THE_STORE, suspects_the_store=True
        )
    if difference.count < ENOUGH_ELEMENTS and difference.count < actual.size:
        return None
    subject = "the output" if difference.count == actual.size else "every wrong element"
    if is_float(actual.dtype) and _every_wrong_element(difference, np.isnan):
        return Pattern(
            "never-written",
            f"{subject} is NaN{NEVER_WRITTEN}",
            f"{_CHECK_THE_STORE}; if it does, nki_options(fail_on_nan=True) finds where NaN arises",
            suspects_the_store=True,
        )
    if actual.dtype != bool and _every_wrong_element(difference, lambda values: values == 0):
        finding = f"every wrong element is zero{NEVER_WRITTEN}"
        return Pattern("never-written", finding, _CHECK_THE_STORE, suspects_the_store=True)
    return None


def _every_wrong_element(difference: Difference, test: Callable[[Array], Array]) -> bool:
    return all(
        (test(difference.actual[block]) | ~difference.wrong[block]).all()
        for block in blocks(difference.wrong.shape)
    )
