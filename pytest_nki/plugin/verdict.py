"""Decides what a test's expectations make of the way that it ended."""

from dataclasses import dataclass
from typing import Literal

import pytest

from pytest_nki.core.errors import NkiError
from pytest_nki.plugin.item_state import ItemState


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["xfailed", "skipped", "failed"]
    reason: str


def judge(
    state: ItemState, raised: BaseException | None, error: NkiError | None, *, final: bool
) -> Verdict | None:
    """None leaves pytest's own outcome. ``final`` says that the test's body has ended."""
    expectations = state.expectations
    if not expectations or state.item.config.getoption("runxfail", False):
        return None
    if isinstance(raised, pytest.skip.Exception | pytest.xfail.Exception):
        return None
    for expectation in expectations:
        if error is not None and expectation.is_met_by(error):
            state.expectation_met = True
            return Verdict("xfailed", expectation.reason or error.diagnostics[0].headline)
    if raised is None and (state.expectation_met or not final):
        return None
    expected = " or ".join(map(str, expectations))
    if _may_stem_from_the_fault(state, raised, error) and not any(
        each.is_looked_for(state.runner, state.device) or (error is not None and each.names(error))
        for each in expectations
    ):
        return Verdict(
            "skipped", f"the {state.device.backend} back end does not look for {expected}"
        )
    return Verdict("failed", f"expected {expected}, but {_actual(state, raised, error)}")


def _may_stem_from_the_fault(
    state: ItemState, raised: BaseException | None, error: NkiError | None
) -> bool:
    """A fault that goes unseen may pass, give wrong outputs or surface as another fault."""
    if error is not None:
        return error.phase != "setup" and error.code != "kernel-exception"
    return raised is None or (isinstance(raised, AssertionError) and bool(state.launches))


def _actual(state: ItemState, raised: BaseException | None, error: NkiError | None) -> str:
    if error is not None:
        return f"got {error.diagnostics[0].headline}"
    if raised is not None:
        return f"got {type(raised).__name__}"
    if state.raised:
        return f"the test itself caught {state.raised[-1].error.code}"
    return "nothing failed" if state.launches else "no kernel was launched"
