"""Which tests can catch each mutant, and what those tests lack if none does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from pytest_nki.core.mutants import Exposure, Sighting
from pytest_nki.plugin.mutation.trial import Trial, TrialResult

_EXPOSURES = get_args(Exposure)


@dataclass(frozen=True)
class SurveyedTest:
    trial: Trial
    usual: TrialResult  # on the unchanged kernel


@dataclass
class Mutant:
    sighting: Sighting  # the one that got furthest
    tests: list[SurveyedTest] = field(default_factory=list)  # in which it is active, cheapest first
    single_pass_loop: int | None = None  # the line of a loop around it that never ran twice


def mutants_of(tests: Sequence[SurveyedTest]) -> list[Mutant]:
    """In the order of their files and lines."""
    mutants: dict[tuple[str, str], Mutant] = {}
    for test in sorted(tests, key=lambda each: each.usual.seconds):
        for sighting in test.usual.sightings:
            mutant = mutants.setdefault((sighting.location.path, sighting.key), Mutant(sighting))
            if _EXPOSURES.index(sighting.exposure) > _EXPOSURES.index(mutant.sighting.exposure):
                mutant.sighting = sighting
            if sighting.exposure == "active":
                mutant.tests.append(test)
        test.usual.sightings = []
    found = sorted(mutants.values(), key=lambda each: _place(each.sighting))
    single_pass = {
        _place(each.sighting)
        for each in found
        if each.sighting.kind == "first-pass" and not each.tests
    }
    for mutant in found:
        path, loops = mutant.sighting.location.path, mutant.sighting.loops
        mutant.single_pass_loop = next((at for at in loops if (path, at) in single_pass), None)
    return found


def _place(sighting: Sighting) -> tuple[str, int]:
    return sighting.location.path, sighting.location.line


def likely_gap(mutant: Mutant, results: Sequence[TrialResult]) -> str:
    """Say why the mutant probably survived. ``results`` are those of its tests."""
    sighting, usual = mutant.sighting, [test.usual for test in mutant.tests]
    if sighting.exposure != "active":
        return sighting.idle_reason if sighting.exposure == "idle" else "no test runs this line"
    if all(each.faulted for each in usual):
        return "only tests that expect a fault run this line, and the fault is still there"
    # Compare only equal arguments: others may be newly random, or written by the mutant.
    comparable = [
        (before, after)
        for before, after in zip(usual, results, strict=True)
        if before.arguments_digest == after.arguments_digest
    ]
    gaps = []
    if any(before.outputs_digest != after.outputs_digest for before, after in comparable):
        gaps.append("the outputs changed, but no comparison is tight enough to notice")
    elif sighting.silent_reason:
        return sighting.silent_reason
    if mutant.single_pass_loop is not None:
        gaps.append(f"the loop at line {mutant.single_pass_loop} never ran twice")
    if constant := sorted(set.intersection(*(set(each.constant_inputs) for each in usual))):
        gaps.append(f"every test fills `{constant[0]}` with a single value")
    if not gaps and len(comparable) == len(usual):
        return "the outputs kept every bit: no test's input needs this, or the change is harmless"
    return "; ".join(gaps) or "no test's comparison depends on this"
