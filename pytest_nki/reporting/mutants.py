"""What every report says of a mutation run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.mutants import Catcher, MutantRecord
from pytest_nki.core.text import plural
from pytest_nki.reporting.run_record import RunRecord
from pytest_nki.reporting.terminal import Line, plain_line

# The score always shows the first two. An error ends a launch before its test compares anything.
_CAUGHT_BY: dict[Catcher, str] = {
    "comparison": "by a comparison",
    "sanitizer": "only by a sanitizer",
    "rule": "as not a valid kernel",
    "time limit": "by the time limit",
    "expectation": "by an expected fault that went away",
}

ChangesByGap = dict[str, list[str]]


def mutants_in(runs: Sequence[RunRecord]) -> list[MutantRecord]:
    """Each mutant once. One that any of the runs caught counts as caught."""
    merged: dict[tuple[SourceLine, str, int], MutantRecord] = {}
    for run in runs:
        seen: Counter[tuple[SourceLine, str]] = Counter()  # a line can have the same change twice
        for mutant in run.mutants:
            seen[mutant.location, mutant.change] += 1
            key = mutant.location, mutant.change, seen[mutant.location, mutant.change]
            if key not in merged or merged[key].outcome == "survived":
                merged[key] = mutant
    return list(merged.values())


def score(mutants: Sequence[MutantRecord]) -> str:
    counts = Counter(each.caught_by for each in mutants if each.outcome == "caught")
    ways = [
        f"{counts[catcher]:,} {words}"
        for catcher, words in _CAUGHT_BY.items()
        if counts[catcher] or catcher in ("comparison", "sanitizer")
    ]
    survived = len(mutants) - counts.total()
    return (
        f"{plural(len(mutants), 'mutant')} on the emulator: {survived:,} survived, "
        f"{counts.total():,} caught ({', '.join(ways)})"
    )


def survivors_by_line(mutants: Sequence[MutantRecord]) -> dict[SourceLine, ChangesByGap]:
    lines: dict[SourceLine, ChangesByGap] = {}
    for mutant in sorted(mutants, key=lambda each: (each.location.path, each.location.line)):
        if mutant.outcome == "survived":
            lines.setdefault(mutant.location, {}).setdefault(mutant.gap, []).append(mutant.change)
    return lines


def survivor_texts(changes_by_gap: ChangesByGap) -> Iterator[str]:
    for gap, changes in changes_by_gap.items():
        yield from (f"survived: {change}" for change in changes)
        yield f"  likely gap: {gap}"


def mutant_lines(
    mutants: Sequence[MutantRecord], limit: int | None, how_to_see_all: str
) -> Iterator[Line]:
    """For a terminal: the survivors on the first ``limit`` source lines, and then the score."""
    by_line = list(survivors_by_line(mutants).items())
    for where, changes_by_gap in by_line[:limit]:
        yield plain_line(f"{where} in {where.function}", "bold")
        yield plain_line(f"   {where.line} | {where.text.strip()}")
        yield from (plain_line(f"   {text}") for text in survivor_texts(changes_by_gap))
    if limit is not None and (rest := by_line[limit:]):
        yield plain_line(f"... and survivors on {plural(len(rest), 'more line')}; {how_to_see_all}")
    yield plain_line(score(mutants), "yellow" if by_line else "green")
