"""One pytest run, as every report sees it."""

from dataclasses import dataclass, field

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.mutants import MutantRecord
from pytest_nki.core.records import LaunchRecord, TestRecord

HARDWARE_BACKEND = "neuron"
FAILING = ("failed", "error")

_EXIT_MEANINGS = {
    2: "was interrupted",
    3: "ended with an internal error",
    4: "ended with a usage error",
    5: "collected no tests",
}


@dataclass
class RunRecord:
    exit_status: int | None  # pytest's; None: the run has not finished
    tests: list[TestRecord]
    host: str = ""
    started: str = ""
    duration_s: float = 0.0
    plugin_version: str = ""
    compile_only: bool = False
    launches: list[LaunchRecord] = field(default_factory=list)  # made outside any test
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # failures that belong to no kernel test
    mutants: list[MutantRecord] = field(default_factory=list)

    @property
    def label(self) -> str:
        devices = ", ".join(sorted({test.device for test in self.tests}))
        where = f"the run on {self.host}" if self.host else "the run"
        return f"{where} ({devices})" if devices else where

    def all_launches(self) -> list[LaunchRecord]:
        return [*self.launches, *(launch for test in self.tests for launch in test.launches)]

    def all_problems(self) -> list[str]:
        """Every reason, other than a failed kernel test, why this run is not a success."""
        status = self.exit_status
        if status is None:
            return [f"{self.label} did not finish, so its results are missing", *self.problems]
        explained = self.problems or any(test.outcome in FAILING for test in self.tests)
        if status == 0 or (status == 1 and explained):
            return self.problems
        meaning = _EXIT_MEANINGS.get(status, "failed")
        return [f"{self.label} {meaning} (exit status {status})", *self.problems]


def cause_of(test: TestRecord) -> Diagnostic | None:
    """The diagnostic that failed the test, as against one that the test caught."""
    is_known = test.cause in range(len(test.diagnostics))
    return test.diagnostics[test.cause or 0] if is_known else None


def reason_is_news(test: TestRecord) -> bool:
    """Whether the reason says more than the first line of a diagnostic or a mismatch does."""
    findings = [each.headline for each in test.diagnostics]
    findings += [each.report for each in test.mismatches]
    headlines = tuple(text.partition("\n")[0] for text in findings if text.strip())
    reason = test.reason.removeprefix("AssertionError: ")
    return bool(reason) and reason not in headlines
