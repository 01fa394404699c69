"""One more run of one test, and what came of it. Both cross between processes as plain data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from pytest_nki.core.mutants import Alteration, Catcher, Sighting


@dataclass(frozen=True)
class Trial:
    nodeid: str
    usual_outcome: str
    # A fixture that outlives this test launches a kernel, so none may be kept for the next trial.
    needs_fresh_fixtures: bool
    alteration: Alteration = field(default_factory=Alteration)


@dataclass
class TrialResult:
    outcome: str = "passed"
    seconds: float = 0.0
    catcher: Catcher | None = None  # the kind of exception that ended the test
    code: str | None = None
    obstacle: str = ""  # a problem of the set-up or the host, which says nothing of the kernel
    faulted: bool = False  # a launch failed, whatever the test made of that
    arguments_digest: int = 0
    outputs_digest: int = 0
    # Only from a trial of the unchanged kernel:
    constant_inputs: list[str] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)


RunTrial = Callable[[Trial], TrialResult]


class WorkerLostError(Exception):
    """The process that was to run a trial has ended."""


def outcome_after(report: pytest.TestReport, so_far: str) -> str:
    """A test's outcome, given one more of its reports."""
    if so_far == "failed" or report.failed:
        return "failed"
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "skipped" if report.skipped and so_far == "passed" else so_far
