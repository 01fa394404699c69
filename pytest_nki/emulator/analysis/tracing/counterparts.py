"""Pairs the calls of two versions of a kernel, by their values, their text and their order."""

import difflib
import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.traces import Budget
from pytest_nki.emulator.analysis.tracing.likeness import canonical
from pytest_nki.emulator.analysis.tracing.playback import Playback
from pytest_nki.emulator.analysis.tracing.tape import Place, Tape, call_of
from pytest_nki.emulator.machine.plans import Value

Write = tuple[int, Value]  # an event, and one of its writes

_SAMPLED = 64  # values of each write
_MOVED = 3.0  # the likeness that pairs two calls out of order
_MOST_PAIRS = 250_000  # of calls, to align by their scores


@dataclass(eq=False)
class Call:
    """One call in the source, with what it wrote in all its executions."""

    key: Any
    text: str
    writes: list[Write] = field(default_factory=list)
    digests: Counter[int] = field(default_factory=Counter)
    shapes: set[tuple[int, ...]] = field(default_factory=set)

    @property
    def instruction(self) -> str:
        return str(self.key[1])


class Digested:
    """A tape, with a digest of the values of each write."""

    def __init__(self, tape: Tape, budget: Budget) -> None:
        self.tape = tape
        self.digests: dict[Write, int] = {}
        self.samples: dict[Write, Array] = {}
        self.calls: dict[Any, Call] = {}  # in the order in which they first ran
        playback = Playback(tape, budget)
        for number, _ in playback:
            event = tape.events[number]
            if not event.instruction:
                continue
            if (key := call_of(event)) not in self.calls:
                self.calls[key] = Call(key, tape.sources[event.site].text.strip())
            call = self.calls[key]
            for at, place in event.writes():
                values = playback.read(place)
                self.digests[number, at] = digest = hash(canonical(values).tobytes())
                # The step is odd, so that the samples do not all fall in one column.
                self.samples[number, at] = values.flat[:: values.size // _SAMPLED | 1]
                call.writes.append((number, at))
                call.digests[digest] += 1
                call.shapes.add(place.operand.shape)
        self.made = set(self.digests.values())
        self.outputs = {name: playback.read(place) for name, place in tape.outputs.items()}

    def call_at(self, number: int) -> Call:
        return self.calls[call_of(self.tape.events[number])]

    def writes_near(self, number: int) -> list[Write]:
        """The writes of an event, and of the events just before and after it."""
        near = range(max(number - 1, 0), min(number + 2, len(self.tape.events)))
        writes = ((each, at) for each in near for at, _ in self.tape.events[each].writes())
        return [write for write in writes if write in self.digests]

    def place(self, write: Write) -> Place:
        return self.tape.events[write[0]].places[write[1]]


def line_digests(run: Digested, calls: list[Call], budget: Budget) -> dict[Write, list[Array]]:
    """For each write of the calls, a digest of each row, and one of each column."""
    wanted = {write for call in calls for write in call.writes}
    found = {}
    playback = Playback(run.tape, budget)
    for number, _ in playback:
        for at, place in run.tape.events[number].writes():
            if (number, at) in wanted:
                values = np.ascontiguousarray(canonical(playback.read(place)))
                bits = values.view(f"u{values.itemsize}").reshape(len(values), -1).astype(np.uint64)
                found[number, at] = [rows @ _weights(rows.shape[1]) for rows in (bits, bits.T)]
    return found


@functools.lru_cache(maxsize=64)
def _weights(count: int) -> Array:
    return np.random.default_rng(count).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def pair_calls(ours: list[Call], theirs: list[Call]) -> dict[Call, Call]:
    pairs: dict[Call, Call] = {}
    words, their_words = (
        [(each.instruction, each.text) for each in side] for side in (ours, theirs)
    )
    matcher = difflib.SequenceMatcher(None, words, their_words, autojunk=False)
    for kind, start, stop, their_start, their_stop in matcher.get_opcodes():
        gap, their_gap = ours[start:stop], theirs[their_start:their_stop]
        if kind == "equal":
            pairs.update(zip(gap, their_gap, strict=True))
        elif len(gap) * len(their_gap) <= _MOST_PAIRS:
            pairs |= _aligned(gap, their_gap)
    # Calls that are still unpaired may have moved, so pair them regardless of order.
    taken = set(pairs.values())
    free = [each for each in theirs if each not in taken]
    for call in ours:
        if call not in pairs and free:
            best = max(free, key=lambda other: _likeness(call, other))
            if _likeness(call, best) >= _MOVED:
                pairs[call] = best
                free.remove(best)
    return pairs


def _likeness(ours: Call, theirs: Call) -> float:
    same_instruction, same_shape = (
        ours.instruction == theirs.instruction,
        ours.shapes & theirs.shapes,
    )
    if not (same_instruction or same_shape):
        return 0.0
    shared = len(ours.digests.keys() & theirs.digests.keys())
    return (
        same_instruction
        + 0.5 * bool(same_shape)
        + 0.25 * (len(ours.writes) == len(theirs.writes))
        + 2.0 * (ours.text == theirs.text != "")
        + 2.0 * shared / max(1, min(len(ours.digests), len(theirs.digests)))
    )


def _aligned(ours: list[Call], theirs: list[Call]) -> dict[Call, Call]:
    """The pairs that keep both orders and are most alike altogether."""
    best = [[0.0] * (len(theirs) + 1) for _ in range(len(ours) + 1)]
    for row, call in enumerate(ours):
        for column, other in enumerate(theirs):
            paired = best[row][column] + _likeness(call, other)
            best[row + 1][column + 1] = max(paired, best[row][column + 1], best[row + 1][column])
    pairs, row, column = {}, len(ours), len(theirs)
    while row and column:
        if best[row][column] == best[row - 1][column]:
            row -= 1
        elif best[row][column] == best[row][column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            pairs[ours[row]] = theirs[column]
    return pairs
