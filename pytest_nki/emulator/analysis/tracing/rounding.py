"""What a launch would have given, had it not rounded its floats to narrow types.

The real run is played beside it, and decides every integer, index and predicate.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, DType, is_float, is_packed
from pytest_nki.core.traces import Budget, Rounding, Unrounded
from pytest_nki.emulator.analysis.tracing.playback import Playback, Results
from pytest_nki.emulator.analysis.tracing.tape import Event, Place, Tape, call_of
from pytest_nki.emulator.arithmetic.casts import cast, to_float32
from pytest_nki.emulator.dtypes import float32, tfloat32
from pytest_nki.emulator.machine.access import converted, fitted
from pytest_nki.emulator.machine.flows import READ, WRITE
from pytest_nki.emulator.rules.engines import COMPARISONS
from pytest_nki.emulator.state.sites import Site

_PREDICATES = {operator.apply for operator in COMPARISONS}


class _Variant:
    """A run in which only the calls at ``kept`` round. It holds what differs from the real one."""

    def __init__(self, real: "_Together", dtype: DType, kept: Collection[Site]) -> None:
        self._real, self._dtype, self._kept = real, dtype, kept
        self.twins: dict[int, tuple[Array, DType]] = {}  # by slot, with the dtype they stand for

    def carry_out(self, event: Event, real: Results) -> None:
        recipe, rounds = event.recipe, event.site in self._kept
        wide = {} if rounds else {at: self._wide(each) for at, each in recipe.unrounded.items()}
        for flow, function, result, inputs in recipe.played:
            if flow is READ:
                place = event.places.get(result)
                if place and (values := self.read(place, event.site)) is not None:
                    wide[result] = values
            elif flow is WRITE:
                wide[result] = wide.get(inputs[0], real[inputs[0]])
                if result == recipe.accumulates and event.added_to:
                    wide[result] = self._accumulated(wide[result], event.added_to, event.site)
            elif _is_floats(real[result]) and function not in _PREDICATES:
                if event.held and result in event.held:
                    continue
                given = [wide.get(at, real[at]) for at in inputs]
                if _is_cast(function) and _is_floats(given[0]):
                    wide[result] = self._wide(function(*given) if rounds else given[0])
                elif self._dtype != np.float32 or any(at in wide for at in inputs):
                    wide[result] = function(*map(self._wide, given))
        # An instruction reads before it writes, and a result may be a twin itself.
        writes = [
            (place, wide[at])
            for at, place in event.writes()
            if place.slot in self.twins
            or wide[at] is not real[at]
            or _is_converted(real[at], place)
        ]
        for place, values in writes if len(writes) == 1 else [(p, v.copy()) for p, v in writes]:
            self._write(place, np.asarray(values), event.site, rounds)

    def read(self, place: Place, site: Site | None = None) -> Array | None:
        twin, dtype = self.twins.get(place.slot, (None, None))
        if twin is None:
            return None
        if dtype != place.form.numpy_dtype:
            self._real.note_lost(site)
            return None
        return place.take(place.view_in(twin, place.form.itemsize))

    def _accumulated(self, product: Array, place: Place, site: Site) -> Array:
        held = self.read(place, site)
        held = self._wide(self._real.read(place)) if held is None else held
        total: Array = self._wide(product).reshape(held.shape) + held
        return total

    def _write(self, place: Place, values: Array, site: Site, rounds: bool) -> None:
        form, real = place.operand, self._real
        twin, dtype = self.twins.get(place.slot, (None, None))
        if twin is not None and dtype != form.numpy_dtype:
            real.note_lost(site)
            self.forget(place.slot)
            twin = None
        if not is_float(form.numpy_dtype):
            return
        if rounds:
            values = converted(self._wide(values).astype(np.float32), form).astype(form.numpy_dtype)
        values = self._wide(values if is_float(values.dtype) else to_float32(values))
        if twin is None:
            twin = self._new_twin(place)
        place.put(
            place.view_in(twin, form.itemsize), fitted(values, form) if values.ndim else values
        )

    def _new_twin(self, place: Place) -> Array:
        form = place.form
        count = self._real.tape.bytes_of(place.slot) // form.itemsize
        self._real.bytes_held += count * self._dtype.itemsize
        if form.whole and place.selector is None:
            twin = np.empty(count, self._dtype)
        else:
            twin = self._real.elements_of(place, count).astype(self._dtype)
        self.twins[place.slot] = twin, form.numpy_dtype
        return twin

    def forget(self, slot: int) -> None:
        if slot in self.twins:
            self._real.bytes_held -= self.twins.pop(slot)[0].nbytes

    def _wide(self, values: Any) -> Any:
        if not _is_floats(values) or values.dtype == self._dtype:
            return values
        return (
            values
            if values.dtype == np.float64
            else to_float32(values).astype(self._dtype, copy=False)
        )


class _Together(Playback):
    def __init__(
        self,
        tape: Tape,
        budget: Budget,
        only: Collection[int] | None,
        dtype: DType,
        choices: Sequence[Collection[Site]],
    ) -> None:
        super().__init__(tape, budget, only)
        self.variants = [_Variant(self, dtype, kept) for kept in choices]
        self.lost: dict[Site, None] = {}

    def before_writes(self, number: int, results: Results) -> None:
        event = self.tape.events[number]
        if any(is_packed(place.operand.numpy_dtype) for _, place in event.writes()) and any(
            _is_floats(results.get(at)) for at in event.recipe.reads
        ):
            self.note_lost(event.site)
        for variant in self.variants:
            variant.carry_out(event, results)

    def forget(self, slot: int) -> None:
        super().forget(slot)
        for variant in self.variants:
            variant.forget(slot)

    def elements_of(self, place: Place, count: int) -> Array:
        return np.ndarray(count, place.form.numpy_dtype, self.memory_of(place.slot))

    def note_lost(self, site: Site | None) -> None:
        if site is not None:
            self.lost[site] = None


def unrounded(
    tape: Tape,
    budget: Budget,
    choices: Sequence[Collection[Site]] = ((),),
    dtype: Any = np.float32,
    only: Collection[int] | None = None,
) -> Unrounded:
    """The outputs, once for each choice of the calls that still round."""
    together = _Together(tape, budget, only, np.dtype(dtype), choices)
    for _ in together:
        pass
    found = Unrounded([], [tape.sources[site] for site in together.lost])
    for variant in together.variants:
        outputs = {}
        for name, place in tape.outputs.items():
            values = variant.read(place)
            if values is None:
                values = together.read(place)
            outputs[name] = np.array(values, dtype if is_float(values.dtype) else values.dtype)
        found.outputs.append(outputs)
    return found


def roundings(tape: Tape, budget: Budget, only: Collection[int]) -> list[Rounding]:
    """The calls that lose digits in the real run."""
    found: dict[Site, Rounding] = {}
    playback = Playback(tape, budget, only)
    for number, results in playback:
        event = tape.events[number]
        for at, place in event.writes():
            dtype = place.operand.dtype
            if event.site in found or not dtype.is_float or dtype is float32 or dtype.is_packed:
                continue
            if _loses_digits(event, results, results[at], playback.read(place), place):
                reads_itself = any(each.slot == place.slot for each in event.reads())
                accumulates = reads_itself and _is_rewritten(tape, number, place)
                found[event.site] = Rounding(tape.facts(number, at), dtype.name, accumulates)
    return list(found.values())


def _loses_digits(event: Event, results: Results, given: Array, held: Array, place: Place) -> bool:
    pairs = [
        (each, event.recipe.constants[at])
        for at, each in event.recipe.unrounded.items()
        if at in event.recipe.constants
    ]
    pairs += [
        (results[each.inputs[0]], results[each.result])
        for each in event.recipe.played
        if each.function is not to_float32 and _is_cast(each.function)
    ]
    if given.dtype != held.dtype or place.operand.itemsize == 4:
        given = np.broadcast_to(fitted(given, place.operand) if given.ndim else given, held.shape)
        pairs.append((given, held) if place.kept is None else (given[place.kept], held[place.kept]))
    return any(
        not np.array_equal(to_float32(before), to_float32(after), equal_nan=True)
        for before, after in pairs
    )


def _is_rewritten(tape: Tape, number: int, place: Place) -> bool:
    """Whether another pass of the same call writes the same elements."""
    event = tape.events[number]
    passes = tape.executions[call_of(event), event.runner]
    return any(
        each[:3] == place[:3]
        for other in passes
        if other != number
        for _, each in tape.events[other].writes()
    )


def _is_converted(values: Array, place: Place) -> bool:
    return bool(values.dtype != place.operand.numpy_dtype) or place.operand.dtype is tfloat32


def _is_floats(values: Any) -> bool:
    return isinstance(values, np.ndarray | np.generic) and is_float(values.dtype)


def _is_cast(function: Any) -> bool:
    return function is to_float32 or (isinstance(function, partial) and function.func is cast)
