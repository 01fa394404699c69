"""Makes a tape while a kernel runs."""

import copy
import functools
import operator
import sys
import weakref
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.nesting import named_leaves
from pytest_nki.core.ranks import argument_name
from pytest_nki.core.traces import Budget
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.analysis.tracing.collectives import Exchanges, Transfer
from pytest_nki.emulator.analysis.tracing.recipes import Recipe, copying
from pytest_nki.emulator.analysis.tracing.recording import Recording
from pytest_nki.emulator.analysis.tracing.tape import Bits, Event, Place, Tape
from pytest_nki.emulator.api.arguments import Arguments
from pytest_nki.emulator.machine.flows import EFFECT
from pytest_nki.emulator.machine.meetings import Collective
from pytest_nki.emulator.machine.plans import Plan, Value
from pytest_nki.emulator.memory.forms import form_of, whole_form
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.storage import SBUF, Label, Storage
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.run import Call, Core, Run, current_instruction
from pytest_nki.emulator.state.sites import OWN_FOLDER, Site
from pytest_nki.source.loop_variables import loop_variables_at

_EVENT_BYTES = 1000
_CHECK_EVERY = 256
_READ, _WRITTEN = False, True


class _Instruction:
    """What is known so far of one core's current instruction."""

    def __init__(self) -> None:
        self.located: dict[tuple[int, bool], Place | None] = {}  # by the identity of the operand
        # A legacy subscript reads its indices ahead of the instruction that uses them.
        self.indices: list[Place] = []
        self.indices_used = False
        self.results: list[Any] = []  # those that garbage changed
        self.frame: tuple[int, int] = (0, 0)  # identities of the last one's frame and code
        self.frame_offset = 0
        self.loop_variables: tuple[tuple[str, int], ...] = ()
        self.collective: tuple[Collective, Sequence[View]] | None = None


class Recorder:
    """One serves all the cores of a launch, which take turns, so the tape has one order."""

    def __init__(self, budget: Budget) -> None:
        self.tape = Tape()
        self._budget = budget
        self._recipes: dict[Plan, Recipe] = {}
        self._setters: dict[int, tuple[Register, int]] = {}  # by identity, with the event
        self._loop_variables: dict[Site, tuple[str, ...]] = {}
        self._latest: dict[Site, tuple[str, tuple[tuple[str, int], ...]]] = {}
        self._places: dict[int, Place] = {}  # the latest of each slot
        self._bound: dict[str, Any] = {}  # what each variable held when it was last seen
        self._messages: dict[int, Place] = {}  # by the identity of their values
        self._exchanges = Exchanges(self.tape)

    @classmethod
    def attach(cls, runs: Sequence[Run], budget: Budget) -> None:
        """The ranks come to share their slots and sites, which then mean the same on all."""
        recorder, first = cls(budget), runs[0]
        for run in runs:
            run.recorder, run.labels, run.sites = recorder, first.labels, first.sites
            for core in run.cores:
                core.observers += (recorder,)

    def holds(self, storage: Storage) -> None:
        """Record the values that a storage holds before any instruction writes it."""
        self.tape.initial[storage.slot] = storage.memory.copy()
        self.tape.size += storage.nbytes

    def located(
        self, core: Core, operand: View, found: tuple[View, Any, Array | None], written: bool
    ) -> None:
        view, selector, kept = found
        place = None
        if kept is None or kept.any():
            # A mask may be the memory of a tile itself.
            own = selector.copy() if isinstance(selector, np.ndarray) else selector
            kept = own if kept is selector else None if kept is None else kept.copy()
            place = Place(view.storage.slot, view.form, view.offset, operand.form, own, kept)
            self.tape.size += _bytes_in((own, kept))
        core.part(_Instruction).located[id(operand), written] = place

    def read_indices(self, core: Core, operand: View) -> None:
        current = core.part(_Instruction)
        if current.indices_used:
            current.indices, current.indices_used = [], False
        current.indices.append(current.located.pop((id(operand), _READ), None) or _plain(operand))

    def hid_garbage(self, core: Core, result: Any) -> None:
        core.part(_Instruction).results.append(result)

    def sent(self, core: Core, source: View, message: Array) -> None:
        """A message to the other core is a tile of its own, which the receipt reads."""
        slot, row_bytes = -1 - len(self.tape.labels), source.free_size * source.itemsize
        label = Label("", source.shape, source.dtype, SBUF, None, row_bytes)
        self.tape.labels[slot], form = label, whole_form(label)
        self._messages[id(message)] = target = Place(slot, form, 0, form)
        weakref.finalize(message, self._messages.pop, id(message))
        place = core.part(_Instruction).located.get((id(source), _READ)) or _plain(source)
        name = current_instruction()
        self._latest[core.site] = name, self._look_at_frames(core.site, core.part(_Instruction))
        self._copy(core, name, place, target)

    def brings(self, core: Core, collective: Collective, tensors: Sequence[View]) -> None:
        """The core has read its sources, and is about to meet the other ranks."""
        current = core.part(_Instruction)
        current.collective = collective, tensors
        places = _places(current, tensors, _READ)
        self._transfer(core, collective.name, self._exchanges.sending(core, collective, places))

    def _received(self, core: Core, current: _Instruction) -> bool:
        """Whether a collective has just ended that put something into its destinations."""
        if current.collective is None:
            return False
        (collective, tensors), current.collective = current.collective, None
        transfers = self._exchanges.receiving(core, collective, _places(current, tensors, _WRITTEN))
        self._transfer(core, collective.name, transfers)
        return bool(transfers)

    def _transfer(self, core: Core, name: str, transfers: Iterable[Transfer]) -> None:
        loop_variables = self._look_at_frames(core.site, core.part(_Instruction))
        for recipe, places in transfers:
            event = Event(recipe, core.site, core.index, name, places, rank=core.run.rank)
            event.loop_variables = loop_variables
            self.tape.events.append(event)
            self.tape.size += _EVENT_BYTES

    def aliased(self, core: Core, slots: tuple[int, int], bytes_of_each: tuple[Any, Any]) -> None:
        """The second tile reads bytes that the first wrote. Each has rows and columns of bytes."""
        labels = [core.run.labels[slot] for slot in slots]
        dtype = labels[0].dtype
        size = dtype.itemsize
        # Whole elements of one type stay floats, so that their rounding can be undone.
        if labels[1].dtype is not dtype or not all(
            np.array_equal(columns.ravel() % size, np.arange(columns.size) % size)
            and columns.size % size == 0
            for _, columns in bytes_of_each
        ):
            dtype, size = dtypes.uint8, 1
        places = []
        for slot, label, (rows, columns) in zip(slots, labels, bytes_of_each, strict=True):
            home, width = whole_form(label).home, label.row_bytes // size
            whole = form_of(home, 0, (label.shape[0], width), (width, 1), dtype)
            part = form_of(home, 0, (rows.size, columns.size // size), (width, 1), dtype)
            places.append(Place(slot, whole, 0, part, (rows, columns[:, ::size] // size)))
        self._copy(core, "", places[0], places[1])

    def before(self, core: Core, call: Call) -> None:
        pass

    def after(self, core: Core, plan: Plan, values: list[Any]) -> None:
        current = core.part(_Instruction)
        if not (core.rehearsing or self._received(core, current)):
            recipe = self._recipes.get(plan)
            if recipe is None:
                recipe = self._recipes[plan] = Recipe.of(plan, values, self._messages)
            self._record(core, plan, recipe, values, current)
        if current.located or current.results:
            current.located, current.results = {}, []
        if not len(self.tape.events) % _CHECK_EVERY:
            self._budget.check(self.tape.size)

    def finish(self, run: Run, returned: Any, arguments: Arguments) -> Recording:
        tape = self.tape
        own = "" if run.rank is None else f"[{run.rank}]"
        for name, leaf in named_leaves(returned, f"output{own}"):
            if isinstance(leaf, View):
                tape.outputs[name] = _plain(leaf)
        for name, argument in arguments.inputs.items():
            if argument.written:
                tape.outputs[f"{argument_name(name, run.rank)} (written)"] = _plain(argument.tensor)
        if not run.rank:
            tape.labels |= {slot: label for slot, label in enumerate(run.labels) if label}
            tape.sources = {site: site.source for site in {event.site for event in tape.events}}
            variable_of = functools.cache(operator.attrgetter("variable"))
            tape.names = {slot: variable_of(label) for slot, label in tape.labels.items()}
        self._bound.clear()
        return Recording(tape)

    def _record(
        self, core: Core, plan: Plan, recipe: Recipe, values: list[Any], current: _Instruction
    ) -> None:
        site = core.site
        places: dict[Value, Place] = {}
        if plan.engine or site not in self._latest:
            self._latest[site] = plan.name, self._look_at_frames(site, current)
        name, loop_variables = self._latest[site]
        event = Event(recipe, site, core.index, name, places, loop_variables=loop_variables)
        event.rank = core.run.rank
        for at, operand_at in recipe.views.items():
            operand, written = values[operand_at], at in recipe.writes
            place: Place | None = self._place_of(operand)
            if current.located:
                place = current.located.get((id(operand), written), place)
            if place is None:
                continue
            places[at] = place
            if operand.dynamic is not None:
                self._note_indices(event, at, operand, current)
            if at == recipe.accumulates:
                event.added_to = _added_to(core, operand, current)
        for at in recipe.receipts:
            places[at] = self._messages[id(values[at])]
        held = recipe.foreign + recipe.positions
        if current.results:
            changed = set(map(id, current.results))
            held += [each.result for each in recipe.played if id(values[each.result]) in changed]
        if held:
            event.held = {at: copy.copy(values[at]) for at in held}
            self.tape.size += _bytes_in(tuple(event.held.values()))
        if recipe.conditions:
            event.conditions = {at: Bits.of(values[at] != 0) for at in recipe.conditions}
            self.tape.size += _bytes_in(tuple(event.conditions.values()))
        uses_registers = plan.makes_garbage or not recipe.writes
        if (uses_registers and self._note_registers(event, plan, values)) or recipe.writes:
            self.tape.events.append(event)
            self.tape.size += _EVENT_BYTES

    def _note_indices(self, event: Event, at: Value, operand: View, current: _Instruction) -> None:
        assert operand.dynamic is not None
        source = operand.dynamic.chosen_by
        if isinstance(source, Register):
            self._use_register(event, source)
            return
        slot = source.storage.slot if isinstance(source, View) else None
        tiles = [each for each in current.indices if slot in (None, each.slot)]
        if tiles and operand.dynamic.at_runtime:
            event.indices = (event.indices or {}) | {at: tiles[-1:] if slot else tiles}
            current.indices_used = True

    def _note_registers(self, event: Event, plan: Plan, values: list[Any]) -> bool:
        """Record the registers that the event uses and sets. True if it sets one."""
        sets = False
        for flow, _, _, first, _, _ in plan.steps:
            if isinstance(register := values[first], Register):
                if flow is EFFECT:
                    self._setters[id(register)] = register, len(self.tape.events)
                    sets = True
                else:
                    self._use_register(event, register)
        return sets

    def _use_register(self, event: Event, register: Register) -> None:
        if id(register) in self._setters:
            event.registers = [*(event.registers or ()), self._setters[id(register)][1]]

    def _copy(self, core: Core, name: str, source: Place, target: Place) -> None:
        recipe = copying(name, source.operand.shape)
        places = {Value(0): source, Value(1): target}
        self.tape.events.append(
            Event(recipe, core.site, core.index, name, places, rank=core.run.rank)
        )
        self.tape.size += _EVENT_BYTES

    def _look_at_frames(self, site: Site, current: _Instruction) -> tuple[tuple[str, int], ...]:
        """Note which tiles the kernel's variables hold, and give its loops' variables."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not site.code:
            frame = frame.f_back
        if frame is None:
            return ()
        variables = frame.f_locals
        self._bind(variables)
        # The variables of the callers can have changed only if this is another call.
        if (id(frame), id(site.code)) != current.frame or frame.f_lasti <= current.frame_offset:
            caller = frame.f_back
            while caller and caller.f_code.co_name != "call_kernel":
                if not caller.f_code.co_filename.startswith(OWN_FOLDER):
                    self._bind(caller.f_locals)
                caller = caller.f_back
        current.frame, current.frame_offset = (id(frame), id(site.code)), frame.f_lasti
        names = self._loop_variables.get(site)
        if names is None:
            names = self._loop_variables[site] = loop_variables_at(site.code.co_filename, site.line)
        found = tuple(
            [(name, int(each)) for name in names if isinstance(each := variables.get(name), int)]
        )
        if found != current.loop_variables:
            current.loop_variables = found
        return current.loop_variables  # the events of one pass share it

    def _bind(self, variables: Any) -> None:
        bound, bindings = self._bound, self.tape.bindings
        for name, value in variables.items():
            if bound.get(name) is not value:
                bound[name] = value
                if issubclass(type(value), View) and value.array is not None:
                    bindings.setdefault(name, []).append(self._place_of(value))

    def _place_of(self, view: View) -> Place:
        """Uses of one tile share a place, since the garbage collector's work grows with objects."""
        slot = view.storage.slot
        place = self._places.get(slot)
        if place is None or place.form is not view.form or place.offset != view.offset:
            place = self._places[slot] = _plain(view)
        return place


def _plain(view: View) -> Place:
    return Place(view.storage.slot, view.form, view.offset, view.form)


def _places(current: _Instruction, views: Sequence[View], written: bool) -> list[Place]:
    return [current.located.get((id(view), written)) or _plain(view) for view in views]


def _added_to(core: Core, operand: View, current: _Instruction) -> Place | None:
    """A matmul that accumulates reads its destination just before it writes it."""
    if (id(operand), _READ) in current.located:
        return current.located[id(operand), _READ]
    slot = operand.storage.slot
    return _plain(operand) if core.triples[-5::3] == [slot, -slot] else None


def _bytes_in(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_bytes_in, value))
    return int(getattr(value, "nbytes", 0))
