"""A timeline by kernel line: the sums, and the slices that a picture shows."""

import numpy as np

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.dtypes import Array
from pytest_nki.core.estimate import ENGINES, Lane, LineTime
from pytest_nki.emulator.analysis.timeline.placement import Timeline

_SLICES = 180


class Lines:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        stream = timeline.stream
        self._orders = {
            (core, engine): timeline.on(core, engine)
            for core in range(stream.cores)
            for engine in range(len(ENGINES))
        }
        sources: dict[SourceLine, int] = {}
        line_of_site = [sources.setdefault(site.source, len(sources)) for site in stream.sites]
        self.sources = list(sources)
        self.line = np.array(line_of_site, np.int64)[stream.site]  # for each instruction

        waited = np.zeros(len(self.line))
        for order in self._orders.values():
            ends = timeline.start[order] + timeline.duration[order]
            waited[order] = timeline.start[order] - np.concatenate([[0], ends])[:-1]
        timed = np.flatnonzero(timeline.engine >= 0)
        key = self.line[timed] * len(ENGINES) + timeline.engine[timed]
        counts, busy = np.bincount(key), np.bincount(key, timeline.duration[timed])
        waits = np.bincount(key, waited[timed])
        ranked = [each for each in np.argsort(-busy, kind="stable").tolist() if counts[each]]
        self.by_line = tuple(
            LineTime(
                self.sources[each // len(ENGINES)],
                ENGINES[each % len(ENGINES)],
                int(counts[each]),
                in_microseconds(busy[each]),
                in_microseconds(waits[each]),
            )
            for each in ranked
        )
        self._rank = np.zeros(len(counts), np.int64)
        self._rank[ranked] = range(len(ranked))

    def busy_us(self) -> tuple[dict[str, float], ...]:
        duration = self._timeline.duration
        return tuple(
            {
                name: in_microseconds(duration[self._orders[core, engine]].sum())
                for engine, name in enumerate(ENGINES)
            }
            for core in range(self._timeline.stream.cores)
        )

    def lanes(self) -> list[Lane]:
        used = {engine for (_, engine), order in self._orders.items() if len(order)}
        return [
            Lane(core, ENGINES[engine], *self._slices(order, engine))
            for (core, engine), order in self._orders.items()
            if engine in used
        ]

    def _slices(self, order: Array, engine: int) -> tuple[list[int], list[int]]:
        if not len(order):
            return [0] * _SLICES, [-1] * _SLICES
        timeline = self._timeline
        start, duration = timeline.start[order], timeline.duration[order]
        done = np.cumsum(duration)
        edges = np.linspace(0, timeline.span, _SLICES + 1)
        times = np.column_stack([start, start + duration]).ravel()
        worked = np.interp(edges, times, np.column_stack([done - duration, done]).ravel())
        percent = np.ceil(np.round(100 * np.diff(worked) / edges[1], 3)).astype(np.int64)
        # The instruction that is running when half of the slice's work is done.
        middle = np.searchsorted(done, (worked[:-1] + worked[1:]) / 2).clip(max=len(order) - 1)
        lines = self._rank[self.line[order[middle]] * len(ENGINES) + engine]
        return percent.tolist(), np.where(percent > 0, lines, -1).tolist()


def in_microseconds(ns: float) -> float:
    return round(float(ns) / 1000, 6)
