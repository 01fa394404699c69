"""The questions that a traced launch answers. Arguments and answers are plain data and arrays."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.traces import Budget, Divergence, NonFinite, Rounding, StepFacts, Unrounded
from pytest_nki.emulator.analysis.tracing import rounding
from pytest_nki.emulator.analysis.tracing.counterparts import Digested
from pytest_nki.emulator.analysis.tracing.divergence import first_divergence
from pytest_nki.emulator.analysis.tracing.non_finite import first_non_finite
from pytest_nki.emulator.analysis.tracing.playback import Playback, values_written
from pytest_nki.emulator.analysis.tracing.provenance import feeders
from pytest_nki.emulator.analysis.tracing.tape import Place, Tape
from pytest_nki.emulator.machine.plans import Value
from pytest_nki.emulator.memory.forms import whole_form

_UNLIMITED = Budget()
_VARIANTS_AT_ONCE = 6

Method = TypeVar("Method", bound=Callable[..., Any])


def _quietly(method: Method) -> Method:
    """NaN and infinity are data here, as they are in a launch."""

    @functools.wraps(method)
    def quiet(*args: Any) -> Any:
        with np.errstate(all="ignore"):
            return method(*args)

    return cast(Method, quiet)


class Recording:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._digested: Digested | None = None

    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """What the kernel returned, in order, and then the arguments that it wrote."""
        return {name: place.operand.shape for name, place in self._tape.outputs.items()}

    def why(self, output: str, mask: Array, budget: Budget = _UNLIMITED) -> list[StepFacts]:
        """The steps that fed the marked elements, the last first."""
        found = feeders(self._tape, [(self._tape.outputs[output], mask)], budget)
        return [self._tape.facts(*each) for each in found.items() if self._is_step(each[0])]

    def lines_feeding(self, output: str, mask: Array, budget: Budget) -> list[StepFacts]:
        """Like ``why``, with only the earliest step of each call, and the earliest first."""
        found = feeders(self._tape, [(self._tape.outputs[output], mask)], budget)
        events = self._tape.events
        earliest = {events[each[0]].site: each for each in found.items() if self._is_step(each[0])}
        return [self._tape.facts(*each) for each in sorted(earliest.values())]

    def stored_by(self, output: str, mask: Array, budget: Budget) -> StepFacts | None:
        """The last step that wrote one of the marked elements."""
        stores: list[StepFacts] = []

        def note(number: int, at: Value, _: Array) -> None:
            stores.append(self._tape.facts(number, at))

        feeders(self._tape, [(self._tape.outputs[output], mask)], budget, note)
        return stores[0] if stores else None

    @_quietly
    def written_by(self, writes: list[tuple[int, int]]) -> list[Array]:
        found = values_written(self._tape, writes, _UNLIMITED)
        return [found[each] for each in writes]

    def variables(self) -> list[str]:
        """The names of the variables that hold a tile to which something was written."""
        slots = {place.slot for event in self._tape.events for _, place in event.writes()}
        tape = self._tape
        names = {tape.names[s] for s in slots if s > 0 and not tape.labels[s].is_accumulator}
        for name, places in self._tape.bindings.items():
            if any(place.slot in slots for place in places):
                names.add(name)
        return sorted(names - {""})

    @_quietly
    def values(self, variable: str) -> list[Array]:
        tiles = self._tiles_of(variable)
        playback, found = Playback(self._tape, _UNLIMITED), []
        for number, _ in playback:
            for _, place in self._tape.events[number].writes():
                for tile in tiles.get(place.slot, ()):
                    if _overlap(tile, place, playback.memory_of(place.slot)):
                        found.append(playback.read(tile).copy())
        return found

    @_quietly
    def unrounded(self, dtype: str = "float32", budget: Budget = _UNLIMITED) -> Unrounded:
        return rounding.unrounded(self._tape, budget, dtype=dtype)

    @_quietly
    def roundings(self, output: str, mask: Array, budget: Budget) -> list[Rounding]:
        """The roundings on the way to the marked elements, the most costly there first."""
        tape = self._tape
        only = feeders(tape, [(tape.outputs[output], mask)], budget)
        found = rounding.roundings(tape, budget, only)
        choices = [(), *([tape.events[each.step.number].site] for each in found)]
        results: list[Array] = []
        for start in range(0, len(choices), _VARIANTS_AT_ONCE):
            some = choices[start : start + _VARIANTS_AT_ONCE]
            variants = rounding.unrounded(tape, budget, some, only=only).outputs
            results += [each[output][mask].astype(np.float64) for each in variants]
        exact, *rounded = results
        errors = (
            np.nan_to_num(np.sqrt(np.mean((each - exact) ** 2)), nan=np.inf) for each in rounded
        )
        costed = [
            replace(each, error=float(error)) for each, error in zip(found, errors, strict=True)
        ]
        return sorted(costed, key=lambda each: -each.error)

    @_quietly
    def non_finite(
        self, output: str, mask: Array, reached_output: bool, budget: Budget
    ) -> list[NonFinite]:
        place = self._tape.outputs[output]
        return first_non_finite(self._tape, place, mask, budget, reached_output=reached_output)

    @_quietly
    def divergence(
        self,
        good: "Recording",
        among: Mapping[str, Array] | None = None,
        budget: Budget = _UNLIMITED,
    ) -> Divergence | None:
        return first_divergence(self._digest(budget), good._digest(budget), budget, among)

    def _digest(self, budget: Budget) -> Digested:
        self._digested = self._digested or Digested(self._tape, budget)
        return self._digested

    def _is_step(self, number: int) -> bool:
        return bool(self._tape.events[number].instruction)

    def _tiles_of(self, variable: str) -> dict[int, list[Place]]:
        tiles: dict[int, list[Place]] = {}
        for place in set(self._tape.bindings.get(variable, ())):
            tiles.setdefault(place.slot, []).append(place)
        # Tiles that no variable was seen to hold go by their name, or by the allocating line.
        is_bound = bool(tiles)
        for slot, label in self._tape.labels.items():
            if slot not in tiles and variable == (
                label.name if is_bound else self._tape.names[slot]
            ):
                tiles[slot] = [Place(slot, whole_form(label), 0, whole_form(label))]
        for places in tiles.values():
            places.sort(key=lambda each: (each.offset, each.form.shape))
        return tiles


def _overlap(tile: Place, written: Place, memory: Array) -> bool:
    one, other = (each.form.array_in(memory, each.offset) for each in (tile, written))
    return tile.form.whole or np.shares_memory(one, other)
