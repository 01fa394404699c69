"""Walks a tape backwards, from some elements to the instructions that fed them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.traces import Budget
from pytest_nki.emulator.analysis.tracing.tape import Event, Place, Tape
from pytest_nki.emulator.machine.flows import READ, WRITE, merged_to
from pytest_nki.emulator.machine.plans import Value

# Given an event's number, one of its writes and the elements of it that are wanted, gives those
# to follow further, or None to stop there.
Filter = Callable[[int, Value, Array], Array | None]


def feeders(
    tape: Tape,
    wanted: Iterable[tuple[Place, Array]],
    budget: Budget,
    follow: Filter | None = None,
    before: int | None = None,
) -> dict[int, Value | None]:
    """The events that fed the marked elements, the last first, each with a write that did."""
    walk = _Walk(tape, budget, follow)
    for place, mask in wanted:
        walk.want(place, mask)
    for number in reversed(range(len(tape.events) if before is None else before)):
        if not walk.masks and not walk.registers:
            break
        walk.visit(number)
    return walk.found


class _Walk:
    def __init__(self, tape: Tape, budget: Budget, follow: Filter | None) -> None:
        self._tape, self._budget, self._follow = tape, budget, follow
        self._bytes_held = tape.size
        self.masks: dict[int, Array] = {}  # by slot: the elements whose last writer is wanted
        self.registers: set[int] = set()  # events that set a register which is wanted
        self.found: dict[int, Value | None] = {}

    def visit(self, number: int) -> None:
        event = self._tape.events[number]
        marks: dict[Value, Array] = {}
        pending: dict[Value, Array] = {}
        for at, place in reversed(list(event.writes())):
            if place.slot in self.masks:
                if place.kept is not None and place.operand is place.form:
                    pending[at] = self._view(place._replace(selector=None, kept=None)).copy()
                mask = self._settle(place)
                if mask is not None and self._follow:
                    mask = self._follow(number, at, mask)
                if mask is not None:
                    marks[at] = mask
                    self.found[number] = at
        if number in self.registers:
            self.registers.remove(number)
            self.found[number] = None
            for at in event.recipe.reads:
                self._want_read(event, at, np.ones(event.recipe.shapes[at], bool))
        if marks or pending:
            self._budget.check(self._bytes_held)
            self._pull(number, event, marks, pending)
        if number in self.found:
            self.registers.update(event.registers or ())

    def want(self, place: Place, mask: Array) -> None:
        if place.slot not in self.masks:
            cells = self._tape.bytes_of(place.slot) // self._tape.grains[place.slot]
            self._bytes_held += cells
            self._budget.check(self._bytes_held)
            self.masks[place.slot] = np.zeros(cells, bool)
        mask = np.broadcast_to(mask, place.operand.shape)
        for view in self._views(place):
            if place.selector is None:
                # Unlike `|=`, this is right where a view has an element twice.
                np.copyto(view, True, where=mask)
            else:
                _mark_selected(
                    view, place.selector, mask if place.kept is None else mask[place.kept]
                )

    def _pull(
        self, number: int, event: Event, marks: dict[Value, Array], pending: dict[Value, Array]
    ) -> None:
        """Carry the marks of an event's writes to its reads."""
        recipe, shapes = event.recipe, event.recipe.shapes
        known = recipe.constants | (event.held or {})
        known |= {at: bits.mask() for at, bits in (event.conditions or {}).items()}

        def mark(at: Value, mask: Array | None) -> None:
            if mask is not None and at in shapes and at not in recipe.constants and mask.any():
                marks[at] = marks[at] | mask if at in marks else mask

        for flow, function, result, inputs in reversed(recipe.operations):
            mask = marks.get(result)
            if flow is WRITE:
                # A predicate also decides the elements that it leaves alone.
                if result in pending and inputs[1:] and inputs[1] in shapes:
                    mark(inputs[1], _unfitted(pending[result], shapes[inputs[1]]))
                if mask is not None:
                    mark(inputs[0], _unfitted(mask, shapes.get(inputs[0], ())))
                    self._want_indices(event, result, mask)
                    if result == recipe.accumulates and event.added_to:
                        self.want(event.added_to, mask)
            elif mask is None:
                continue
            elif flow is READ:
                self.found.setdefault(number, next(iter(pending), None))
                self._want_read(event, result, mask)
            else:
                sizes = [shapes.get(at, ()) for at in inputs]
                mask = np.broadcast_to(mask, shapes[result])
                pulled = flow.backward(function, sizes, [known.get(at) for at in inputs], mask)
                for at, each in zip(inputs, pulled, strict=True):
                    mark(at, each)

    def _want_read(self, event: Event, at: Value, mask: Array) -> None:
        if place := event.places.get(at):
            self.want(place, mask)
            self._want_indices(event, at, mask)

    def _want_indices(self, event: Event, at: Value, mask: Array) -> None:
        for place in (event.indices or {}).get(at, ()):
            shape = place.operand.shape
            mask = np.broadcast_to(mask, event.places[at].operand.shape)
            if shape[0] == len(mask) == place.operand.size:
                self.want(place, mask.reshape(len(mask), -1).any(axis=1).reshape(shape))
            else:
                self.want(place, np.ones((), bool))

    def _settle(self, place: Place) -> Array | None:
        """Return the marks on the written elements, and clear them: this write is their source."""
        mask = self._view(place)
        if not mask.any():
            return None
        if place.form.whole and place.selector is None:
            self._bytes_held -= self.masks.pop(place.slot).size
            return mask
        mask = mask.copy()
        for view in self._views(place):
            place.put(view, np.zeros((), bool))
        # Allocations are made in loops, and a finished one must not stay for the whole walk.
        if self.masks[place.slot].size <= 16 * mask.size and not self.masks[place.slot].any():
            self._bytes_held -= self.masks.pop(place.slot).size
        return mask

    def _view(self, place: Place) -> Array:
        first, *others = (place.take(view) for view in self._views(place))
        return np.logical_or.reduce([first, *others]) if others else first

    def _views(self, place: Place) -> list[Array]:
        """The place's marks: one view, or several if the storage is seen in a narrower type."""
        grain = self._tape.grains[place.slot]
        view = place.view_in(self.masks[place.slot], grain)
        return [view] if place.form.itemsize == grain else list(np.moveaxis(view, -1, 0))


def _mark_selected(view: Array, selector: Any, mask: Array) -> None:
    if isinstance(selector, tuple):
        view[tuple(np.broadcast_to(each, mask.shape)[mask] for each in selector)] = True
    elif selector.dtype == bool:
        view[selector] |= mask
    else:
        rows, *rest = np.nonzero(mask)
        view[(selector[rows], *rest)] = True


def _unfitted(mask: Array, shape: tuple[int, ...]) -> Array:
    """Undo what a write does to fit values of ``shape`` to its operand."""
    if mask.size == np.prod(shape):
        return mask.reshape(shape)
    return merged_to(mask, shape + (1,) * (mask.ndim - len(shape))).reshape(shape)
