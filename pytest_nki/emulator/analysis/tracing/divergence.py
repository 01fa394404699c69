"""Finds the first step at which a run parts from a good one."""

import functools
from collections import Counter
from collections.abc import Mapping

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.traces import Budget, Divergence
from pytest_nki.emulator.analysis.tracing.counterparts import (
    Call,
    Digested,
    Write,
    line_digests,
    pair_calls,
)
from pytest_nki.emulator.analysis.tracing.likeness import differences, last_bits_of, relative_error
from pytest_nki.emulator.analysis.tracing.playback import values_written
from pytest_nki.emulator.analysis.tracing.provenance import feeders
from pytest_nki.emulator.analysis.tracing.tape import Place
from pytest_nki.emulator.machine.plans import Value

_MOST_COMPARED = 64  # steps, besides the first of each call
_ALL = np.ones((), bool)
_JUMP = 16  # times the noise so far


def first_divergence(
    run: Digested, good: Digested, budget: Budget, among: Mapping[str, Array] | None = None
) -> Divergence | None:
    """``among`` narrows the search to some elements of some outputs, if any of those differ."""
    differing = {
        name: mask
        for name, values in run.outputs.items()
        if (mask := differences(values, good.outputs.get(name))).any()
    }
    narrowed = {
        name: mask
        for name in differing
        if name in (among or {}) and among and (mask := differing[name] & among[name]).any()
    }
    if not differing and good.outputs.keys() - run.outputs.keys():
        differing = {name: np.ones(values.shape, bool) for name, values in run.outputs.items()}
    return _Search(run, good, budget).divergence(narrowed or differing) if differing else None


class _Search:
    def __init__(self, run: Digested, good: Digested, budget: Budget) -> None:
        self._run, self._good, self._budget = run, good, budget
        self._pairs = pair_calls(list(run.calls.values()), list(good.calls.values()))
        self._harmless: set[Write] = set()
        self._surplus = functools.cache(self._find_surplus)

    def divergence(self, differing: dict[str, Array]) -> Divergence | None:
        tape = self._run.tape
        wanted = [(tape.outputs[name], mask) for name, mask in differing.items()]
        left = self._left(wanted)
        if retiled := self._find_retiled(left):
            self._harmless = retiled
            left = self._left(wanted)
        if left:
            write = self._past_harmless_rounding(left, wanted)
        elif stores := _direct_sources(self._run, wanted, self._budget):
            write = min(stores)
        else:
            return None
        values = values_written(tape, [write], self._budget)[write]
        counterpart, good = self._counterpart(write), self._good.tape
        missing = self._missing(write, counterpart if left else None, differing)
        return Divergence(
            tape.facts(*write),
            values,
            counterpart and good.facts(*counterpart),
            counterpart and values_written(good, [counterpart], self._budget)[counterpart],
            missing and good.facts(*missing),
        )

    def _left(self, wanted: list[tuple[Place, Array]]) -> list[Write]:
        """The writes between the outputs and the values that the good run also made."""
        left: list[Write] = []

        def follow(number: int, at: Value, mask: Array) -> Array | None:
            if (number, at) not in self._run.digests:
                return mask
            if self._is_known((number, at)):
                return None
            left.append((number, at))
            return mask

        feeders(self._run.tape, wanted, self._budget, follow)
        return left[::-1]

    def _is_known(self, write: Write) -> bool:
        if write in self._harmless:
            return True
        if self._run.digests[write] not in self._good.made:
            return False
        # A load of the wrong block gives values that the good run made too, in another pass.
        call = self._run.call_at(write[0])
        if write not in self._surplus(call):
            return True
        other = self._counterpart(write)
        placed = self._has_same_targets(call)
        return other is not None and _token(self._run, write, placed) == _token(
            self._good, other, placed
        )

    def _find_surplus(self, call: Call) -> set[Write]:
        """The writes that a call makes more often than it did, in the place of others."""
        other = self._pairs.get(call)
        if other is None or other.shapes != call.shapes:
            return set()
        placed = self._has_same_targets(call)
        tokens = {write: _token(self._run, write, placed) for write in call.writes}
        ours = Counter(tokens.values())
        theirs = Counter(_token(self._good, write, placed) for write in other.writes)
        extra = ours - theirs if theirs - ours else Counter()
        return {write for write, token in tokens.items() if token in extra}

    def _has_same_targets(self, call: Call) -> bool:
        """Whether it writes to tensors of the same shape as before, so that offsets compare."""
        ours, theirs = (
            self._run.place(call.writes[0]),
            self._good.place(self._pairs[call].writes[0]),
        )
        return self._run.tape.labels[ours.slot].shape == self._good.tape.labels[theirs.slot].shape

    def _counterpart(self, write: Write) -> Write | None:
        """The same write of the same pass in the good run."""
        number, at = write
        tape, good = self._run.tape, self._good.tape
        event, other = tape.events[number], self._pairs.get(self._run.call_at(number))
        passes = good.executions.get((other.key, event.runner), []) if other else []
        if tape.ordinals[number] >= len(passes):
            return None
        theirs = good.events[passes[tape.ordinals[number]]]
        ours_at, theirs_at = ([place for place, _ in each.writes()] for each in (event, theirs))
        their_at = (
            theirs_at[ours_at.index(at)]
            if len(ours_at) == len(theirs_at)
            else good.main_write(theirs)
        )
        return None if their_at is None else (passes[tape.ordinals[number]], their_at)

    def _find_retiled(self, left: list[Write]) -> set[Write]:
        """Writes of another shape than before, all of whose rows or columns the call made then."""
        calls = {self._run.call_at(number) for number, _ in left}
        pairs = {
            c: self._pairs[c]
            for c in calls
            if c in self._pairs and self._pairs[c].shapes != c.shapes
        }
        if not pairs:
            return set()
        theirs = line_digests(self._good, list(pairs.values()), self._budget)
        ours = line_digests(self._run, list(pairs), self._budget)
        retiled = set()
        for call, other in pairs.items():
            known = (
                set(
                    np.concatenate(
                        [part for each in other.writes for part in theirs[each]]
                    ).tolist()
                )
                if other.writes
                else set()
            )
            retiled |= {
                write
                for write in call.writes
                if any(known.issuperset(part.tolist()) for part in ours[write])
            }
        return retiled

    def _past_harmless_rounding(
        self, left: list[Write], wanted: list[tuple[Place, Array]]
    ) -> Write:
        """The first write that differs, or a later one if the first differs only by rounding."""
        noisy = {write: error for write in left if (error := self._noise_of(write))}
        if not noisy:
            return left[0]
        self._harmless |= noisy.keys()
        beyond = self._left(wanted)
        firsts = {self._run.call_at(write[0]): write for write in reversed(beyond)}
        sample = sorted({*beyond[:_MOST_COMPARED], *firsts.values()})
        others = {write: self._counterpart(write) for write in sample}
        ours = values_written(self._run.tape, sample, self._budget)
        theirs = values_written(self._good.tape, list(filter(None, others.values())), self._budget)
        noise, unjudged = max(noisy.values()), None
        for write, other in others.items():
            if other is None or ours[write].shape != theirs[other].shape:
                unjudged = unjudged or write
                continue
            error = relative_error(ours[write], theirs[other])
            # A suspect whose values have no error must have put them in the wrong place.
            if not 0 < error <= max(last_bits_of(ours[write].dtype), _JUMP * noise):
                return unjudged or write
            noise, unjudged = max(noise, error), None
        return left[0]

    def _noise_of(self, write: Write) -> float:
        """How far its values are from those of the good run, if that is only in their last bits."""
        ours = self._run.samples[write]
        # Where one instruction became two, or two one, the counterpart is that of a neighbour.
        earlier = (each for each in self._run.writes_near(write[0]) if each < write)
        near = self._counterpart(write) or next(filter(None, map(self._counterpart, earlier)), None)
        others = (
            (self._good.samples[each] for each in self._good.writes_near(near[0])) if near else ()
        )
        errors = (relative_error(ours, each) for each in others if each.shape == ours.shape)
        error = min(errors, default=0.0)
        return error if error <= last_bits_of(ours.dtype) else 0.0

    def _missing(
        self, write: Write, counterpart: Write | None, differing: dict[str, Array]
    ) -> Write | None:
        """A step that fed the counterpart, or else the outputs, and that this run lacks."""
        run, good, budget = self._run, self._good, self._budget
        event = run.tape.events[write[0]]
        operands = [(place, _ALL) for place in event.reads()]
        given = {run.digests[each] for each in _direct_sources(run, operands, budget, write[0])}
        if counterpart:
            before = counterpart[0]
            wanted = [(place, _ALL) for place in good.tape.events[before].reads()]
        else:
            before = len(good.tape.events)
            outputs = [(good.tape.outputs.get(name), mask) for name, mask in differing.items()]
            wanted = [(at, mask) for at, mask in outputs if at and at.operand.shape == mask.shape]
        ours = {other: call for call, other in self._pairs.items()}
        lacking: list[Write] = []

        def follow(number: int, at: Value, mask: Array) -> Array | None:
            digest = good.digests.get((number, at))
            if digest is None:
                return mask
            if digest in given:
                return None
            theirs = good.call_at(number)
            is_shorter = theirs in ours and len(ours[theirs].writes) < len(theirs.writes)
            if theirs not in ours or (is_shorter and digest not in run.made):
                lacking.append((number, at))
                return None
            return None if digest in run.made else mask

        feeders(good.tape, wanted, budget, follow, before)
        # Prefer a call that was deleted to one that only lost a pass of its loop.
        return min(lacking, key=lambda each: (good.call_at(each[0]) in ours, each), default=None)


def _direct_sources(
    run: Digested, wanted: list[tuple[Place, Array]], budget: Budget, before: int | None = None
) -> list[Write]:
    """The writes that left these elements."""
    sources: list[Write] = []

    def follow(number: int, at: Value, mask: Array) -> Array | None:
        if (number, at) not in run.digests:
            return mask
        sources.append((number, at))
        return None

    feeders(run.tape, wanted, budget, follow, before)
    return sources


def _token(run: Digested, write: Write, placed: bool) -> object:
    """What was written and, if ``placed``, where."""
    if not placed:
        return run.digests[write]
    place = run.place(write)
    selectors = place.selector if isinstance(place.selector, tuple) else (place.selector,)
    chosen = hash(tuple(each.tobytes() for each in selectors if each is not None))
    return run.digests[write], place.offset, chosen
