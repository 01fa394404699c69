"""Patterns of right values in wrong places: transposed, shifted, repeated or reordered."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.regression.difference import PARTITIONS, Difference, evenly, touched_along
from pytest_nki.regression.patterns.pattern import ENOUGH_ELEMENTS, Pattern, slices_along
from pytest_nki.regression.tolerance import Tolerance

_SEARCH_RADIUS = 16_384  # how far from its place a row is looked for
_PROBES = 32  # elements that must match before a whole row is compared
_ROWS_TRACED = 32
_EXACTLY = Tolerance(0.0, 0.0)

_CHECK_THE_AXES = "check the order of the axes; nc_matmul computes stationary.T @ moving"


def find_transposed(actual: Array, expected: Array, tolerance: Tolerance) -> Pattern | None:
    """Also for arrays whose shapes differ."""
    if actual.size != expected.size or expected.ndim < 2 or expected.size < 4:
        return None
    for finding, left, right in _transpositions(actual, expected):
        if left.shape == right.shape and tolerance.holds(left, right):
            return Pattern("transposed", finding, _CHECK_THE_AXES)
    return None


def _transpositions(actual: Array, expected: Array) -> Iterator[tuple[str, Array, Array]]:
    ndim = expected.ndim
    for second in reversed(range(ndim)):
        for first in reversed(range(second)):
            axes = f" (axes {first} and {second} are swapped)" if ndim > 2 else ""
            yield f"the output is transposed{axes}", actual, expected.swapaxes(first, second)
    if actual.shape != expected.shape:
        return
    *outer, rows, columns = expected.shape
    swapped = expected.swapaxes(-1, -2)
    if rows != columns:
        finding = "the output is transposed, then laid out in the expected shape"
        yield finding, actual.reshape(swapped.shape), swapped
    if rows % PARTITIONS == columns % PARTITIONS == 0:
        tiled = (*outer, rows // PARTITIONS, PARTITIONS, columns // PARTITIONS, PARTITIONS)
        left, right = actual.reshape(tiled), expected.reshape(tiled)
        yield "each 128 x 128 tile is transposed in its place", left, right.swapaxes(-1, -3)
        finding = "the 128 x 128 tiles are in transposed order, but each is right in itself"
        yield finding, left, right.swapaxes(-2, -4)


def find_moved(difference: Difference) -> Pattern | None:
    if difference.count < ENOUGH_ELEMENTS:
        return None
    ndim = difference.wrong.ndim
    views = [
        _Rows(
            np.moveaxis(difference.actual, axis, 0),
            np.moveaxis(difference.expected, axis, 0),
            np.moveaxis(difference.wrong, axis, 0),
            difference=difference,
            noun=slices_along(axis, ndim),
        )
        for axis in range(ndim)
        if difference.wrong.shape[axis] > 1
    ]
    for search in (_Rows.periodic, _Rows.shifted, _Rows.traced):
        for view in views:
            if pattern := search(view):
                return pattern
    return None


@dataclass(frozen=True)
class _Rows:
    """The arrays with one axis moved to the front. Its slices are called rows here."""

    actual: Array
    expected: Array
    wrong: Array
    difference: Difference
    noun: str

    def periodic(self) -> Pattern | None:
        length = len(self.actual)
        for period in self._places(0, self.actual, _EXACTLY)[1:5]:
            if period > max(length // 2, PARTITIONS) or (period % PARTITIONS and length % period):
                continue
            if not _EXACTLY.holds(self.actual[period:], self.actual[:-period]):
                continue
            for start in self._places(0, self.expected, self._tolerance, most_rows=period)[:4]:
                source = self.expected[start : start + period]
                if (
                    len(source) == period
                    and source.size >= ENOUGH_ELEMENTS
                    and _is_varied(source)
                    and self._tolerance.holds(self.actual[:period], source)
                ):
                    return Pattern(
                        "rows-repeated",
                        f"{self.noun} are repeated: the expected {self.noun} "
                        f"{start}:{start + period} fill the whole output",
                        "check that the index of the load moves with the loop",
                    )
        return None

    def shifted(self) -> Pattern | None:
        length, rows = len(self.actual), self._wrong_rows()
        for row in dict.fromkeys(int(rows[len(rows) * third // 4]) for third in (2, 1, 3)):
            places = self._places(row, self.expected, self._tolerance)
            for shift in sorted((row - place for place in places if place != row), key=abs)[:4]:
                here = slice(max(shift, 0), length + min(shift, 0))
                there = slice(max(-shift, 0), length + min(-shift, 0))
                # The shift must account for the errors, not just leave them outside the overlap.
                explained = int(np.count_nonzero(self.wrong[here]))
                if (
                    2 * abs(shift) <= length
                    and explained >= max(ENOUGH_ELEMENTS, self.difference.count / 3)
                    and self._tolerance.holds(self.actual[here], self.expected[there])
                    and _is_varied(self.actual[here])
                    and not self._is_one_copy(here, there)
                ):
                    return Pattern(
                        "rows-shifted",
                        f"{self.noun} are shifted by {shift:+}: {self.noun} "
                        f"{here.start}:{here.stop} hold what is expected in "
                        f"{there.start}:{there.stop}",
                        "check the offsets of the load and of the store",
                    )
        return None

    def traced(self) -> Pattern | None:
        """Look for each wrong row, or a sample of them, among the expected rows."""
        rows, sources = self._wrong_rows(), {}
        for row in map(int, evenly(rows, _ROWS_TRACED)):
            # A short or plain row has a twin somewhere by chance.
            if np.count_nonzero(self.wrong[row]) < ENOUGH_ELEMENTS or not _is_varied(
                self.actual[row]
            ):
                return None
            places = self._places(row, self.expected, self._tolerance, most_rows=1)[:4]
            found = [
                at for at in places if self._tolerance.holds(self.actual[row], self.expected[at])
            ]
            if not found:
                return None
            sources[row] = found[0]
        repeated = all(
            len(self._places(row, self.actual, self._tolerance, 1)) > 1 for row in sources
        )
        examples = ", ".join(f"{row} holds {at}" for row, at in list(sources.items())[:3])
        checked = f"; {len(sources)} of {len(rows):,} traced" if len(sources) < len(rows) else ""
        return Pattern(
            "rows-repeated" if repeated else "rows-reordered",
            f"{self.noun} are {'repeated' if repeated else 'out of order'}: the wrong ones hold "
            f"what is expected in others ({examples}{checked})",
            "check the indices of the load and of the store",
        )

    @property
    def _tolerance(self) -> Tolerance:
        return self.difference.tolerance

    def _is_one_copy(self, here: slice, there: slice) -> bool:
        """One half that repeats the other, right half has not been shifted."""
        return bool(here.stop - here.start == abs(here.start - there.start)) and not (
            self.wrong[there].any()
        )

    def _wrong_rows(self) -> Array:
        touched = touched_along(self.wrong, 0)
        first = int(touched.argmax())
        # Bounded, since a long vector has as many rows as elements.
        return first + np.flatnonzero(touched[first : first + 2**20])

    def _places(
        self, row: int, among: Array, tolerance: Tolerance, most_rows: int = _PROBES
    ) -> list[int]:
        """Where in ``among`` some elements of this row, and of the next if it is short, recur."""
        length, width = len(among), among[0].size
        depth = min(-(-_PROBES // width), most_rows, length - row, max(1, length // 4))
        window = self.actual[row : row + depth]
        places = np.arange(
            max(0, row - _SEARCH_RADIUS), min(length - depth + 1, row + _SEARCH_RADIUS)
        )
        for position in np.linspace(0, window.size - 1, min(window.size, _PROBES)).astype(int):
            index = np.unravel_index(position, window.shape)
            candidates = among[(places + index[0], *index[1:])]
            places = places[
                tolerance.right(np.full_like(candidates, window[index], window.dtype), candidates)
            ]
            if not len(places):
                break
        return [int(place) for place in places]


def _is_varied(values: Array) -> bool:
    positions = np.linspace(0, values.size - 1, min(values.size, 256)).astype(int)
    return len(np.unique(values[np.unravel_index(positions, values.shape)].astype(float))) >= 4
