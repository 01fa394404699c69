"""Plans: what an instruction does with operands of given forms.

An instruction's definition is run once for each signature. It checks the rules, and lists its
steps with the functions here. Its routine then carries out those steps on every call.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from operator import itemgetter
from typing import Any, NewType

from pytest_nki.emulator.machine.access import store
from pytest_nki.emulator.machine.costs import Cost, Formula
from pytest_nki.emulator.machine.flows import READ, SOURCE, UNMARKED, WRITE, Flow
from pytest_nki.emulator.memory.forms import Form, Formed
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.run import current_core

# The place of something among a routine's values: the call's arguments, and then a constant or a
# result for each step.
Value = NewType("Value", int)
ABSENT = Value(-1)  # the values end with None

# Its flow and function, its result, and its inputs: the first, the second and any others.
# A read has a view and a mask for inputs. A write has a view, the values and a mask.
Step = tuple[Flow, Any, Value, Value, Value, tuple[Value, ...]]


@dataclass(eq=False, slots=True)
class Plan:
    name: str
    engine: str  # empty: it is no instruction on a device
    parameters: int  # how many arguments come before `constants` among the values
    constants: list[Any] = field(default_factory=list)  # None in the place of each result
    steps: list[Step] = field(default_factory=list)
    reads: list[Form] = field(default_factory=list)
    writes: list[Form] = field(default_factory=list)
    unrounded: dict[Value, Any] = field(default_factory=dict)  # constants, before their cast
    returns: Value = ABSENT
    makes_garbage: bool = False
    dma_bytes: int | None = None  # as they are read; None: it is no transfer
    matmul_operations: int = 0  # multiply-accumulates
    cost: Formula | None = None  # None: isa.costs guesses one from the operands
    is_reusable: bool = True
    perform: Any = None  # the steps as one function: see machine.routines


class Operand(Formed):
    """A tensor argument as a definition sees it: a form, and a name for reports."""

    __slots__ = ("_view", "dynamic", "form", "live")

    def __init__(self, view: View, live: Value) -> None:
        self._view = view
        self.form = view.form
        self.dynamic = view.form.dynamic
        self.live = live  # the view itself, for a step

    @property
    def index(self) -> "Operand":
        """The tile that holds the indices of an indirect view."""
        assert self._view.dynamic is not None
        return Operand(self._view.dynamic.chosen_by, ABSENT)

    @property
    def label(self) -> str:
        return str(self._view.storage.label)

    def memory(self) -> tuple[object, int]:
        """Its storage and offset. No form holds those, so the plan serves this call alone."""
        draft().is_reusable = False
        return self._view.storage, self._view.offset

    def __repr__(self) -> str:
        return repr(self._view)


class RunTimeOperand:
    """A register, or another run-time value, as a definition sees it."""

    def __init__(self, value: RunTimeValue, live: Value) -> None:
        self._value = value
        self.kind = type(value)
        self.live = live

    def __repr__(self) -> str:
        return repr(self._value)


def as_operand(argument: Any, live: Value) -> Any:
    if isinstance(argument, View):
        return Operand(argument, live)
    if isinstance(argument, RunTimeValue):
        return RunTimeOperand(argument, live)
    if isinstance(argument, (list, tuple)) and holds_operand(argument):
        items = enumerate(argument)
        return [as_operand(each, step(UNMARKED, itemgetter(at), live)) for at, each in items]
    return argument


def holds_operand(argument: Any) -> bool:
    if isinstance(argument, (list, tuple)):
        return any(map(holds_operand, argument))
    return isinstance(argument, (View, RunTimeValue))


def draft() -> Plan:
    plan: Plan = current_core().draft
    return plan


def given(value: Any) -> Value:
    """A constant of the plan. Plans are kept, so it should be small."""
    plan = draft()
    plan.constants.append(value)
    return Value(plan.parameters + len(plan.constants) - 1)


def step(flow: Flow, function: Callable[..., Any] | None, *inputs: Value) -> Value:
    """The result of ``function``, which must change none of its inputs."""
    result, plan = given(None), draft()
    if not inputs:
        assert function is not None
        function, inputs = _ignoring_input(function), (ABSENT,)
    second = inputs[1] if len(inputs) > 1 else ABSENT
    plan.steps.append((flow, function, result, inputs[0], second, inputs[2:]))
    plan.makes_garbage |= flow is SOURCE
    return result


def _ignoring_input(function: Callable[[], Any]) -> Callable[[None], Any]:
    return lambda _: function()


def read(operand: Operand, where: Value | None = None) -> Value:
    """The operand's elements, in its shape and dtype. Those outside ``where`` are zeros.

    They may be the memory itself, so a plan computes every result before its first write.
    """
    draft().reads.append(operand.form)
    return step(READ, None, operand.live, ABSENT if where is None else where)


def write(
    operand: Operand, values: Value, where: Value | None = None, by: Callable[..., None] = store
) -> None:
    """Cast and store as many values as the operand has, or values that broadcast to it."""
    draft().writes.append(operand.form)
    step(WRITE, by, operand.live, values, ABSENT if where is None else where)


def returns(value: Value) -> None:
    draft().returns = value


def runs_on(engine: Enum | str) -> None:
    """Count the instruction under this engine. ``engine.unknown`` changes nothing."""
    name = engine if isinstance(engine, str) else engine.name
    if name != "unknown":
        draft().engine = name


def takes(formula: Callable[..., Cost], *arguments: Any) -> None:
    """Name the instruction's cost: a formula of ``isa.costs``, which gets each operand's form."""
    draft().cost = formula, tuple([getattr(each, "form", each) for each in arguments])


def count_dma(byte_count: int) -> None:
    draft().dma_bytes = byte_count


def count_matmul(multiply_accumulates: int) -> None:
    draft().matmul_operations = multiply_accumulates
