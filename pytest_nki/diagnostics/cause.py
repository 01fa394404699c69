"""A kind of failure that a log shows by its wording, with or without a code."""

from dataclasses import dataclass
from enum import IntEnum

from pytest_nki.core.diagnostic import Phase
from pytest_nki.diagnostics.entry import Fault

ANY_COMPILER_CODE = ("*",)


class Rank(IntEnum):
    """How much a line explains. Of related lines, the lowest rank is the root cause."""

    HARDWARE = 0
    CAUSE = 1
    SYMPTOM = 2  # has causes of its own, which the log may show
    WRAPPER = 3  # says only that something failed


@dataclass(frozen=True)
class Cause:
    """``phrases`` match in any case and spacing; ``…`` starts a regular expression to follow.

    ``codes`` are those that AWS's tools report with it, and ``implies`` stands in if the log has
    none. ``details`` turn what the log says near the phrase into sentences.
    """

    phrases: tuple[str, ...]
    phase: Phase
    fault: Fault
    meaning: str
    advice: str
    codes: tuple[str, ...] = ()
    implies: str | None = None
    rank: Rank = Rank.CAUSE
    details: tuple[tuple[str, str], ...] = ()
    needs_code: bool = False  # other programs use these words too
    needs_nki: bool = False  # the same, for words that come with no code
    is_generic: bool = False  # a code on the same line says more
    rule: str | None = None  # the code under which the emulator reports the same fault
    quotes_log: bool = False  # the tool's own words make the best headline
