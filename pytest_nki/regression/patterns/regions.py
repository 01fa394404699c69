"""Patterns in where the wrong elements lie: a tile, the ragged edge, or one core's share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.regression.difference import PARTITIONS, Difference, touched_along
from pytest_nki.regression.patterns.pattern import Pattern, slices_along

# Along the last axis, kernels also tile by a PSUM bank and its multiples.
_FREE_TILES = (PARTITIONS, 256, 512, 1024, 2048)
# Part of a wrong region may be right by chance: the zeros of a ReLU, say.
_LEAST_DENSITY = 0.25
# The odds that scattered errors would all fall inside the region.
_MOST_CHANCE = 1e-6


@dataclass(frozen=True)
class Region:
    pattern: Pattern
    index: tuple[slice, ...] | None  # the wrong part, if it is one box


def find_region(difference: Difference, lnc: int | None) -> Region | None:
    wrong = difference.wrong
    finder = _Finder(difference, [touched_along(wrong, axis) for axis in range(wrong.ndim)])
    by_core = [] if lnc == 1 else list(finder.core_shares())
    by_tile = [*finder.ragged_edges(), *finder.single_tiles()]
    if by_core and by_tile and lnc is None:
        # With two tiles, one tile and one half are the same thing.
        tile, core = by_tile[0].pattern, by_core[0].pattern
        finding = f"{tile.finding}; at LNC 2, that is one core's half wrong"
        return Region(
            Pattern(tile.name, finding, f"{tile.advice}; {core.advice}"), by_tile[0].index
        )
    if by_core and by_tile:
        tile, core = by_tile[0].pattern, by_core[0].pattern
        finding = f"{core.finding}; put another way, {tile.finding}"
        return Region(
            Pattern(core.name, finding, f"{core.advice}; {tile.advice}"), by_core[0].index
        )
    return next(iter(by_tile + by_core), None) or next(finder.lone_tiles(), None)


@dataclass(frozen=True)
class _Finder:
    difference: Difference
    touched: list[Array]  # for each axis, which of its slices hold a wrong element

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.difference.wrong.shape)

    def ragged_edges(self) -> Iterator[Region]:
        advice = "check the size and the bounds of the last, partial tile"
        edges = [
            (axis, length - length % tile, tile)
            for axis, length in enumerate(self.shape)
            for tile in self._tile_sizes(axis)
            if length % tile
        ]
        for axis, start, tile in edges:
            if self._fills(axis, start, self.shape[axis]):
                finding = (
                    f"only the ragged edge is wrong: {self._span(axis, start, self.shape[axis])}, "
                    f"after the last whole tile of {tile}"
                )
                yield Region(Pattern("ragged-edge", finding, advice), self._box(axis, start, None))
        for first, first_start, _ in edges:
            for second, second_start, _ in edges:
                if first < second and self._all_but(
                    {first: (0, first_start), second: (0, second_start)}
                ):
                    finding = (
                        "only the ragged edges are wrong: "
                        f"{self._span(first, first_start, self.shape[first])} and "
                        f"{self._span(second, second_start, self.shape[second])}"
                    )
                    yield Region(Pattern("ragged-edge", finding, advice), None)

    def single_tiles(self) -> Iterator[Region]:
        advice = "check that the loop covers every tile, and that each pass stores to its own"
        for which in ("first", "last"):
            tiles = [
                (axis, (0, tile) if which == "first" else ((length - 1) // tile * tile, length))
                for axis, length in enumerate(self.shape)
                for tile in self._tile_sizes(axis)
            ]
            name, finding = f"{which}-tile-only", f"only the {which} tile is right: "
            for axis, (start, stop) in tiles:
                rest = (stop, self.shape[axis]) if which == "first" else (0, start)
                if self._fills(axis, *rest):
                    pattern = Pattern(name, finding + self._span(axis, start, stop), advice)
                    yield Region(pattern, self._box(axis, *rest))
            for first, first_span in tiles:
                for second, second_span in tiles:
                    if first < second and self._all_but({first: first_span, second: second_span}):
                        where = (
                            f"{self._span(first, *first_span)}, {self._span(second, *second_span)}"
                        )
                        yield Region(Pattern(name, finding + where, advice), None)

    def lone_tiles(self) -> Iterator[Region]:
        advice = "check the bounds of the loop, and whatever is special about that pass"
        for axis, touched in enumerate(self.touched):
            for tile in self._tile_sizes(axis):
                start = int(touched.argmax()) // tile * tile
                stop = min(start + tile, self.shape[axis])
                if self._fills(axis, start, stop):
                    finding = f"only one tile is wrong: {self._span(axis, start, stop)}"
                    yield Region(Pattern("one-tile", finding, advice), self._box(axis, start, stop))

    def core_shares(self) -> Iterator[Region]:
        advice = "check how the work is split by nl.program_id, and that both cores store theirs"
        for axis, length in enumerate(self.shape):
            if length % 2:
                continue
            for start, stop in ((0, length // 2), (length // 2, length)):
                if self._fills(axis, start, stop):
                    finding = f"one core's half is wrong: {self._span(axis, start, stop)}"
                    yield Region(
                        Pattern("core-half", finding, advice), self._box(axis, start, stop)
                    )
            for tile in self._tile_sizes(axis):
                if length <= 2 * tile:
                    continue
                odd = np.arange(length) // tile % 2 == 1
                for parity, share in (("odd", odd), ("even", ~odd)):
                    if self._matches(axis, share):
                        noun = slices_along(axis, len(self.shape))
                        finding = f"one core's half is wrong: the {parity} tiles of {tile} {noun}"
                        yield Region(Pattern("core-half", finding, advice), None)

    def _tile_sizes(self, axis: int) -> list[int]:
        sizes = _FREE_TILES if axis == len(self.shape) - 1 else (PARTITIONS,)
        return [size for size in sizes if size < self.shape[axis]]

    def _fills(self, axis: int, start: int, stop: int) -> bool:
        inside = np.zeros(self.shape[axis], bool)
        inside[start:stop] = True
        return self._matches(axis, inside)

    def _matches(self, axis: int, inside: Array) -> bool:
        """Whether the wrong elements all lie in these slices, and reach nearly all of them."""
        touched, slices = self.touched[axis], int(np.count_nonzero(inside))
        if (touched & ~inside).any():
            return False
        thin = self.difference.wrong.size < 8 * self.shape[axis]
        reach = _LEAST_DENSITY if thin else 0.9
        # A thin slice may be right by chance, but then not a long run of them at either end.
        reached = np.flatnonzero(touched[inside])
        return (
            len(reached) >= reach * slices
            and max(reached[0], slices - 1 - reached[-1]) <= min(16, slices // 4)
            and self._is_convincing(slices / self.shape[axis])
        )

    def _all_but(self, right: dict[int, tuple[int, int]]) -> bool:
        """Whether one corner is right, and the parts beside it on both axes are wrong."""
        wrong = self.difference.wrong
        corner = [slice(*right.get(axis, (None,))) for axis in range(wrong.ndim)]
        if wrong[tuple(corner)].any():
            return False
        for axis, (start, stop) in right.items():
            beside = corner.copy()
            beside[axis] = slice(stop, None) if start == 0 else slice(0, start)
            if touched_along(wrong[tuple(beside)], axis).mean() < 0.9:
                return False
        return self._is_convincing(1 - wrong[tuple(corner)].size / wrong.size)

    def _is_convincing(self, share: float) -> bool:
        count, size = self.difference.count, self.difference.wrong.size
        dense = count >= _LEAST_DENSITY * share * size
        # Scattered errors, as many as these, would have left the rest of the array untouched.
        log_chance = _log_choose(round(share * size), count) - _log_choose(size, count)
        return dense and log_chance < math.log(_MOST_CHANCE)

    def _box(self, axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
        return (*[slice(None)] * axis, slice(start, stop))

    def _span(self, axis: int, start: int, stop: int) -> str:
        return f"{slices_along(axis, len(self.shape))} {start}:{stop}"


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
