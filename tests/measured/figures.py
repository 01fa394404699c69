"""Scores estimates against device times."""

import statistics
from dataclasses import dataclass
from itertools import permutations

from tests.measured.rows import Row

CLEAR_GAP = 1.1


@dataclass(frozen=True)
class Result:
    row: Row
    estimate_us: float | None  # None: the emulator cannot run it
    spills: bool = False
    problem: str = ""

    @property
    def ratio(self):
        return self.estimate_us / self.row.microseconds

    def __str__(self):
        if self.estimate_us is None:
            return f"{self.row.id:58} {self.row.microseconds:10,.1f}  none: {self.problem}"
        note = "  lower bound" if self.spills else ""
        note += "  (order only)" if self.row.use != "time" else ""
        times = f"{self.row.microseconds:10,.1f} {self.estimate_us:10,.1f} {self.ratio:6.2f}"
        return f"{self.row.id:58} {times}{note}"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None  # None: the table has no such rows
    basis: str
    least: float = 0.0
    most: float = 1.0

    @property
    def holds(self):
        return self.value is None or self.least <= self.value <= self.most

    def __str__(self):
        if self.value is None:
            return f"{self.name}: no rows"
        target = f"at least {self.least:.0%}" if self.least else f"at most {self.most:.0%}"
        verdict = "" if self.holds else ", MISSED"
        return f"{self.name}: {self.value:.1%} ({self.basis}; target {target}{verdict})"


def figures_of(results):
    results = [each for each in results if each.estimate_us is not None]
    timed = [each for each in results if each.row.use == "time"]
    current = [each for each in timed if each.row.api == "current" and not each.spills]
    legacy = [each for each in timed if each.row.api == "legacy"]
    # Every current-API row is a matmul, and its family is the blockings of that matmul.
    blockings = [
        slow.estimate_us > fast.estimate_us
        for slow, fast in _pairs(current)
        if slow.row.microseconds >= CLEAR_GAP * fast.row.microseconds
    ]
    return [
        _median_error("current API, no spill: median error", current, 0.10),
        _share("current API, no spill: within 2x", map(_is_within_twofold, current), 1.0),
        _median_error("legacy API: median error", legacy, 0.25),
        _share("legacy API: within 2x", map(_is_within_twofold, legacy), 0.9),
        _share("predicted gaps of 10% or more: right order", _predicted_gaps(results), 0.9),
        _share("the same, among rows whose times hold", _predicted_gaps(timed), 0.9),
        _share("matmul blockings 10% or more apart on the device: right order", blockings, 0.8),
    ]


def _pairs(results):
    return [(a, b) for a, b in permutations(results, 2) if a.row.family == b.row.family]


def _predicted_gaps(results):
    return [
        slow.row.microseconds > fast.row.microseconds
        for slow, fast in _pairs(results)
        if slow.estimate_us >= CLEAR_GAP * fast.estimate_us
    ]


def _is_within_twofold(result):
    return 0.5 <= result.ratio <= 2


def _median_error(name, results, most):
    errors = [abs(each.ratio - 1) for each in results]
    median = statistics.median(errors) if errors else None
    return Figure(name, median, f"{len(errors)} kernels", most=most)


def _share(name, verdicts, least):
    verdicts = list(verdicts)
    share = sum(verdicts) / len(verdicts) if verdicts else None
    return Figure(name, share, f"{sum(verdicts)} of {len(verdicts)}", least=least)
