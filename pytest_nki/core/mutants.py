"""What passes between a mutation run and the emulator, and what is reported of each mutant."""

from dataclasses import dataclass, field
from typing import Literal

from pytest_nki.core.diagnostic import SourceLine

# How far a launch got with a mutation, from least to most. "idle": its line ran, but only in ways
# that the change leaves alone, as when a loop that it cuts short makes a single pass anyway.
Exposure = Literal["unreached", "idle", "active"]
Catcher = Literal["comparison", "sanitizer", "rule", "time limit", "expectation"]


@dataclass(frozen=True)
class Alteration:
    """What to do to a kernel for one launch. With no ``key``, only list its mutations."""

    path: str = ""
    key: str = ""
    time_limit: float | None = None


@dataclass(frozen=True)
class Sighting:
    """A mutation of code that a launch entered."""

    location: SourceLine  # its path is relative to the root folder, if it lies below it
    key: str
    kind: str
    change: str
    exposure: Exposure
    idle_reason: str = ""
    silent_reason: str = ""  # the likely reason, if it is active and the outputs stay the same
    loops: tuple[int, ...] = ()  # the lines of the loops around it, the innermost first


@dataclass
class MutantRecord:
    location: SourceLine
    change: str
    outcome: Literal["caught", "survived"]
    kind: str = ""
    gap: str = ""  # for a survivor: what the tests most likely lack
    caught_by: Catcher | None = None
    code: str | None = None  # of the launch error that caught it
    tests: list[str] = field(default_factory=list)  # those run on it; the last one caught it
