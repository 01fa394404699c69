"""Stash keys, apart from what they hold so that testing for them imports nothing."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_nki.plugin.item_state import ItemState
    from pytest_nki.plugin.outcomes import PhaseOutcome
    from pytest_nki.plugin.run_state import RunState

RUN: "pytest.StashKey[RunState]" = pytest.StashKey()
CURRENT_ITEM: "pytest.StashKey[pytest.Item]" = pytest.StashKey()
TEST: "pytest.StashKey[ItemState]" = pytest.StashKey()
PHASE: "pytest.StashKey[PhaseOutcome]" = pytest.StashKey()
IN_CALL: "pytest.StashKey[bool]" = pytest.StashKey()
