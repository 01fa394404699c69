"""Plays a tape: computes each instruction's values again, without the kernel's own code."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.traces import Budget
from pytest_nki.emulator.analysis.tracing.tape import Event, Place, Tape
from pytest_nki.emulator.arithmetic.casts import cast
from pytest_nki.emulator.machine.access import converted, fitted
from pytest_nki.emulator.machine.flows import READ, WRITE
from pytest_nki.emulator.machine.plans import Value

Results = dict[Value, Any]  # of a write: what it stored, before the cast


class Playback:
    """Iterating gives each event's number and results, once it has been carried out.

    The results of reads are the memory itself, which the event may since have changed.
    """

    def __init__(self, tape: Tape, budget: Budget, only: Collection[int] | None = None) -> None:
        self.tape = tape
        self.bytes_held = tape.size
        self._budget = budget
        self._only = only
        self._memory: dict[int, Array] = {}

    def __iter__(self) -> Iterator[tuple[int, Results]]:
        ends = self.tape.last_uses
        for number, event in enumerate(self.tape.events):
            if self._only is None or number in self._only:
                self._budget.check(self.bytes_held)
                results = self.compute(event)
                self.before_writes(number, results)
                self.store(event, results)
                yield number, results
            for slot in ends.get(number, ()):
                self.forget(slot)

    def before_writes(self, number: int, results: Results) -> None:
        """A hook for subclasses, called while the event's operands still hold what it read."""

    def compute(self, event: Event) -> Results:
        recipe = event.recipe
        results = recipe.constants | event.held if event.held else dict(recipe.constants)
        for flow, function, result, inputs in recipe.played:
            if flow is READ:
                place = event.places.get(result)
                results[result] = self.read(place) if place else _nothing(event, result)
            elif flow is WRITE:
                results[result] = stored = results[inputs[0]]
                if result == recipe.accumulates and event.added_to:
                    results[result] = accumulated(stored, self.read(event.added_to))
            elif result not in results:
                results[result] = function(*map(results.__getitem__, inputs))
        return results

    def store(self, event: Event, results: Results) -> None:
        for at, place in event.writes():
            values = converted(np.asarray(results[at]), place.operand)
            place.put(self._view(place), fitted(values, place.operand) if values.ndim else values)

    def read(self, place: Place) -> Array:
        return place.take(self._view(place))

    def forget(self, slot: int) -> None:
        if slot in self._memory:
            self.bytes_held -= self._memory.pop(slot).nbytes

    def memory_of(self, slot: int) -> Array:
        memory = self._memory.get(slot)
        if memory is None:
            size = self.tape.bytes_of(slot)
            self.bytes_held += size
            self._budget.check(self.bytes_held)
            initial = self.tape.initial.get(slot)
            memory = np.zeros(size, np.uint8) if initial is None else initial.copy()
            self._memory[slot] = memory
        return memory

    def _view(self, place: Place) -> Array:
        return place.form.array_in(self.memory_of(place.slot), place.offset)


def accumulated(product: Array, held: Array) -> Array:
    if product.shape != held.shape and product.ndim:
        product = product.reshape(held.shape)
    total: Array = product + cast(held, product.dtype)
    return total


def _nothing(event: Event, at: Value) -> Array:
    """What a read gives that skips every element."""
    return np.zeros(event.recipe.shapes[at], event.recipe.dtypes[at])


def values_written(
    tape: Tape, wanted: Collection[tuple[int, int]], budget: Budget
) -> dict[tuple[int, int], Array]:
    """What each of these writes, given by event and place, left in its operand."""
    by_event: dict[int, list[int]] = {}
    for number, at in wanted:
        by_event.setdefault(number, []).append(at)
    found = {}
    playback = Playback(tape, budget)
    for number, _ in playback if by_event else ():
        for at in by_event.pop(number, ()):
            place = tape.events[number].places.get(Value(at))
            found[number, at] = values = playback.read(place).copy() if place else np.zeros(0)
            playback.bytes_held += values.nbytes
        if not by_event:
            break
    return found
