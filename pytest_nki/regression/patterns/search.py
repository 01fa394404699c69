"""Tries every pattern on a difference. Each is claimed only if the data fits it."""

from dataclasses import replace

from pytest_nki.regression.difference import Difference
from pytest_nki.regression.patterns import arithmetic, layout
from pytest_nki.regression.patterns.blanks import find_blank
from pytest_nki.regression.patterns.pattern import Pattern
from pytest_nki.regression.patterns.regions import find_region


def find_patterns(difference: Difference, lnc: int | None) -> list[Pattern]:
    """At most two: where the errors lie and what they are, with the more telling one first."""
    blank = find_blank(difference)
    if blank and blank.name == "all-zeros":
        return [blank]
    region = find_region(difference, lnc)
    where = [region.pattern] if region else []
    if region and region.pattern.name != "ragged-edge":
        where = [replace(region.pattern, suspects_the_store=True)]
    if blank:
        return [*where, blank]
    # Wrong values were computed and stored there, so nothing suggests a loop or a store.
    where = [each.once_stored() for each in where]
    if everywhere := _throughout(difference):
        return [everywhere, *where]
    if region and region.index:
        inside = _throughout(difference.within(region.index))
        # The positions in a finding about rows would count from the start of the region.
        if inside and not inside.name.startswith("rows-"):
            return [*where, Pattern(inside.name, f"there, {inside.finding}", inside.advice)]
    rest = (
        arithmetic.find_per_partition(difference)
        or arithmetic.find_lost_precision(difference)
        or arithmetic.find_rounding_noise(difference)
    )
    return [*where, rest] if rest else where


def _throughout(difference: Difference) -> Pattern | None:
    return (
        layout.find_transposed(difference.actual, difference.expected, difference.tolerance)
        or arithmetic.find_constant(difference)
        or layout.find_moved(difference)
    )
