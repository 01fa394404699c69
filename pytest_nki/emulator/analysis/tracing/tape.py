"""A tape: every instruction of a launch, with enough to compute it again and to trace it back.

It holds no tile's values. Those come from playing it again, so its size follows the number of
instructions and not the size of their tiles.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.dtypes import Array, describe_tensor
from pytest_nki.core.traces import StepFacts
from pytest_nki.emulator.analysis.tracing.recipes import Recipe
from pytest_nki.emulator.machine.plans import Value
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.memory.storage import Label
from pytest_nki.emulator.state.sites import Site


class Place(NamedTuple):
    """The elements that an operand really touched: ``view[selector]`` of a plain view."""

    slot: int
    form: Form  # of the plain view
    offset: int
    operand: Form
    selector: Any = None
    kept: Array | None = None  # which elements or rows of the operand those are; None: all

    def view_in(self, cells: Array, cell_bytes: int) -> Array:
        """The plain view of an array that has one cell for each ``cell_bytes`` of the storage."""
        form, size = self.form, cells.itemsize
        strides = [stride // cell_bytes * size for stride in form.byte_strides]
        start = self.offset * form.itemsize // cell_bytes * size
        if form.itemsize == cell_bytes:
            return np.ndarray(form.shape, cells.dtype, cells, start, strides)
        shape = (*form.shape, form.itemsize // cell_bytes)
        return np.ndarray(shape, cells.dtype, cells, start, (*strides, size))

    def take(self, view: Array) -> Array:
        """In the operand's shape, with zeros for the elements that it skipped."""
        if self.selector is None:
            return view
        taken: Array = view[self.selector]
        if self.kept is None:
            return taken
        full = np.zeros(self.operand.shape, view.dtype)
        full[self.kept] = taken
        return full

    def put(self, view: Array, values: Array) -> None:
        if self.kept is not None:
            values = np.broadcast_to(values, self.operand.shape)[self.kept]
        view[... if self.selector is None else self.selector] = values


class Bits(NamedTuple):
    """A mask, in an eighth of the room."""

    packed: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, mask: Array) -> "Bits":
        return cls(np.packbits(mask, axis=None), np.shape(mask))

    def mask(self) -> Array:
        return (
            np.unpackbits(self.packed, count=math.prod(self.shape)).view(bool).reshape(self.shape)
        )


@dataclass(slots=True)
class Event:
    recipe: Recipe
    site: Site
    core: int
    instruction: str  # empty: a movement of data that the kernel did not ask for by itself
    places: dict[Value, Place]  # of each read and write; absent if it skipped every element
    # These are rare, and so None rather than empty.
    held: dict[Value, Any] | None = None  # results that cannot be computed again, and positions
    conditions: dict[Value, Bits] | None = None
    added_to: Place | None = None  # what a matmul accumulated onto
    indices: dict[Value, list[Place]] | None = None  # the tiles that chose the addresses
    registers: list[int] | None = None  # the events that set the registers that it used
    loop_variables: tuple[tuple[str, int], ...] = ()
    rank: int | None = None  # None in a plain launch

    @property
    def runner(self) -> tuple[int | None, int]:
        """The rank and the core that ran this event."""
        return self.rank, self.core

    def writes(self) -> Iterator[tuple[Value, Place]]:
        return ((at, self.places[at]) for at in self.recipe.writes if at in self.places)

    def reads(self) -> Iterator[Place]:
        yield from (self.places[at] for at in self.recipe.reads if at in self.places)
        if self.added_to:
            yield self.added_to
        for places in (self.indices or {}).values():
            yield from places


@dataclass(eq=False)
class Tape:
    events: list[Event] = field(default_factory=list)
    labels: dict[int, Label] = field(default_factory=dict)  # by slot
    initial: dict[int, Array] = field(default_factory=dict)  # of arguments and constants
    outputs: dict[str, Place] = field(default_factory=dict)
    bindings: dict[str, list[Place]] = field(default_factory=dict)  # by the kernel's variables
    # Read while the kernel's source is at hand, which for a rebuilt kernel is not for long.
    sources: dict[Site, SourceLine] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)  # by slot, as `Label.variable` gives them
    size: int = 0  # in bytes, roughly

    def bytes_of(self, slot: int) -> int:
        label = self.labels[slot]
        return math.prod(label.shape) * label.dtype.itemsize

    @cached_property
    def grains(self) -> dict[int, int]:
        """For each slot, the narrowest elements in which anything sees it."""
        grains = {slot: label.dtype.itemsize for slot, label in self.labels.items()}
        touched = (place for event in self.events for place in event.places.values())
        for place in (*touched, *self.outputs.values()):
            if place.form.itemsize < grains[place.slot]:
                grains[place.slot] = place.form.itemsize
        return grains

    @cached_property
    def last_uses(self) -> dict[int, list[int]]:
        """By event, the slots that nothing needs after it."""
        last: dict[int, int] = {}
        for number, event in enumerate(self.events):
            for place in (*event.places.values(), *event.reads()):
                last[place.slot] = number
        for place in self.outputs.values():
            last.pop(place.slot, None)
        by_event: dict[int, list[int]] = {}
        for slot, number in last.items():
            by_event.setdefault(number, []).append(slot)
        return by_event

    @cached_property
    def executions(self) -> dict[tuple[Any, Any], list[int]]:
        """The events of each call on each core."""
        found: dict[tuple[Any, Any], list[int]] = {}
        for number, event in enumerate(self.events):
            if event.instruction:
                found.setdefault((call_of(event), event.runner), []).append(number)
        return found

    @cached_property
    def ordinals(self) -> list[int]:
        """For each event, how often its call had run on its core before."""
        seen: Counter[object] = Counter()
        ordinals = []
        for event in self.events:
            key = call_of(event), event.runner
            ordinals.append(seen[key])
            seen[key] += 1
        return ordinals

    def main_write(self, event: Event) -> Value | None:
        """The write that a user means by an instruction's result."""
        writes = sorted(event.writes(), key=lambda each: self.labels[each[1].slot].is_accumulator)
        return writes[0][0] if writes else None

    def facts(self, number: int, write: int | None = None) -> StepFacts:
        event = self.events[number]
        if write is None or self.labels[event.places[Value(write)].slot].is_accumulator:
            write = self.main_write(event)
        target = ""
        if write is not None:
            place = event.places[Value(write)]
            written = describe_tensor(place.operand.shape, place.operand.numpy_dtype)
            target = f"`{name}` ({written})" if (name := self.names[place.slot]) else written
        return StepFacts(
            number,
            -1 if write is None else write,
            event.instruction,
            self.sources[event.site],
            event.core,
            target,
            self.ordinals[number] + 1,
            len(self.executions[call_of(event), event.runner]),
            dict(event.loop_variables),
            event.rank,
        )


def call_of(event: Event) -> tuple[Site, str]:
    """One call in the kernel can stand for several instructions."""
    return event.site, event.recipe.name
