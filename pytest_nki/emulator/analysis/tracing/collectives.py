"""Puts a collective on a tape, so that its values can be followed from rank to rank.

Each member copies its sources into its rows of one tensor that exists only on the tape. Each
destination is then a rearrangement of that tensor, or a reduction of one.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.analysis.tracing.recipes import Operation, Recipe, copying
from pytest_nki.emulator.analysis.tracing.tape import Place, Tape
from pytest_nki.emulator.arithmetic.exchanges import reduced
from pytest_nki.emulator.machine.flows import MOVE, READ, WRITE, Reduce
from pytest_nki.emulator.machine.meetings import Collective, Delivery
from pytest_nki.emulator.machine.plans import Value
from pytest_nki.emulator.memory.forms import form_of, whole_form
from pytest_nki.emulator.memory.layout import row_major
from pytest_nki.emulator.memory.storage import PRIVATE_HBM, Label
from pytest_nki.emulator.state.run import Core

Transfer = tuple[Recipe, dict[Value, Place]]

_SOURCE, _TARGET, _MOVED, _REDUCED = map(Value, range(4))


class Exchanges:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._attended: Counter[object] = Counter()
        self._stacks: dict[object, Place] = {}

    def sending(
        self, core: Core, collective: Collective, places: list[Place]
    ) -> Iterator[Transfer]:
        """``places`` are those of the collective's tensors."""
        members, _ = collective.list_of[core.run.rank or 0]
        self._attended[core.run.rank, core.index, members] += 1
        for number, delivery in enumerate(collective.deliveries):
            sources = [places[each] for each in delivery.sources]
            stack = self._stack(core, members, number, sources)
            first_row = members.index(core.run.rank or 0) * len(sources)
            for row, source in enumerate(sources, first_row):
                shape = source.operand.shape
                form = form_of(stack.form.home, 0, shape, row_major(shape), stack.form.dtype)
                target = Place(stack.slot, form, row * math.prod(shape), form)
                yield (
                    copying(f"{collective.name} (sending)", shape),
                    {_SOURCE: source, _TARGET: target},
                )

    def receiving(self, core: Core, collective: Collective, places: list[Place]) -> list[Transfer]:
        """Empty if the rank is sent nothing."""
        members, _ = collective.list_of[core.run.rank or 0]
        transfers = []
        for number, delivery in enumerate(collective.deliveries):
            stack = self._stack(core, members, number, [places[each] for each in delivery.sources])
            place = members.index(core.run.rank or 0)
            if recipe := _recipe(collective.name, delivery, place, stack.form.shape):
                transfers.append((recipe, {_SOURCE: stack, _TARGET: places[delivery.destination]}))
        return transfers

    def _stack(self, core: Core, members: tuple[int, ...], number: int, own: list[Place]) -> Place:
        key = core.index, members, self._attended[core.run.rank, core.index, members], number
        if key not in self._stacks:
            form = own[0].operand
            shape = (len(members) * len(own), *form.shape)
            label = Label(
                "", shape, form.dtype, PRIVATE_HBM, None, math.prod(shape) * form.itemsize
            )
            slot = -1 - len(self._tape.labels)
            self._tape.labels[slot] = label
            self._stacks[key] = Place(slot, whole_form(label), 0, whole_form(label))
        return self._stacks[key]


def _recipe(name: str, delivery: Delivery, place: int, shape: tuple[int, ...]) -> Recipe | None:
    pick = partial(delivery.pick, place)
    picked = pick(np.broadcast_to(np.False_, shape))
    if picked is None:
        return None
    steps = [Operation(READ, id, _SOURCE, ()), Operation(MOVE, pick, _MOVED, (_SOURCE,))]
    shapes = {_SOURCE: shape, _MOVED: picked.shape}
    if delivery.ufunc is not None:
        steps.append(Operation(Reduce(), partial(_along_last, delivery.ufunc), _REDUCED, (_MOVED,)))
        shapes[_REDUCED] = picked.shape[:-1]
    steps.append(Operation(WRITE, id, _TARGET, (steps[-1].result,)))
    return Recipe(name, steps, [_SOURCE], [_TARGET], shapes=shapes, played=steps)


def _along_last(ufunc: np.ufunc, terms: Array) -> Array:
    return reduced(ufunc, list(np.moveaxis(terms, -1, 0)))
