"""What every kind of pattern shares."""

from dataclasses import dataclass

# Fewer wrong elements than this fit almost any story.
ENOUGH_ELEMENTS = 8


@dataclass(frozen=True)
class Pattern:
    name: str  # stable, for the JSON report
    finding: str  # what the data shows
    advice: str  # where such a bug usually is, if the data points anywhere


def slices_along(axis: int, ndim: int) -> str:
    """What to call the slices of an array along one axis."""
    if ndim == 1:
        return "elements"
    if ndim == 2:
        return "columns" if axis else "rows"
    return f"axis-{axis} slices"
