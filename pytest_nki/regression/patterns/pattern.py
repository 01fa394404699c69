"""What every kind of pattern shares."""

from dataclasses import dataclass

# Fewer wrong elements than this fit almost any story.
ENOUGH_ELEMENTS = 8
NEVER_WRITTEN = ", as if it was never written"


@dataclass(frozen=True)
class Pattern:
    name: str  # stable, for the JSON report
    finding: str  # what the data shows
    advice: str  # where such a bug usually is, if the data points anywhere
    suspects_the_store: bool = False

    def once_stored(self) -> "Pattern":
        """The pattern without its guess of a missing store, for elements known to be written."""
        if not self.suspects_the_store:
            return self
        return Pattern(self.name, self.finding.removesuffix(NEVER_WRITTEN), "")


def slices_along(axis: int, ndim: int) -> str:
    """What to call the slices of an array along one axis."""
    if ndim == 1:
        return "elements"
    if ndim == 2:
        return "columns" if axis else "rows"
    return f"axis-{axis} slices"
