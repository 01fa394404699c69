"""The table of plans, and how a call that is not in it gets its plan."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np

from pytest_nki.core.device import DEVICES
from pytest_nki.core.launch import Launch
from pytest_nki.emulator.machine.access import store
from pytest_nki.emulator.machine.flows import EFFECT, READ, WRITE
from pytest_nki.emulator.machine.plans import Plan, Step, Value, as_operand, given
from pytest_nki.emulator.machine.routines import Routine, routine_of
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import Call, Core, current_core

MOST_PLANS = 2**13  # for each target; 0 switches the table off
_ZERO = np.zeros((), np.float32)

__tracebackhide__ = True


@dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    name: str
    engine: str  # the usual one
    since: int  # the first generation of NeuronCore that has it
    parameters: tuple[Parameter, ...]
    definition: Callable[..., None]


_tables: dict[Hashable, dict[Hashable, Any]] = {}


def plans_for(launch: Launch) -> dict[Hashable, Any]:
    """Launches share plans if they agree in all that a definition may ask of its core."""
    assert launch.kernel is not None
    language = launch.kernel.legacy, launch.settings.nki_version
    target = launch.device.name, language, launch.options.lnc, launch.mode == "compile"
    return _tables.setdefault(target, {}) if MOST_PLANS else {}


def planned(core: Core, key: Hashable, call: Call) -> Routine:
    """The routine for a call whose key is not in the table, or is None."""
    if not call[1].engine:
        return _new_routine(core, key, call)
    core.site = call[0]
    core.calls.append(call)  # The rules name it, and if they refuse it, it is the last.
    routine = _new_routine(core, key, call)
    core.calls.pop()
    return routine


def remember(core: Core, key: Hashable, entry: Any) -> None:
    if key is not None and MOST_PLANS:
        if len(core.plans) >= MOST_PLANS:
            core.plans.clear()
        core.plans[key] = entry


def _new_routine(core: Core, key: Hashable, call: Call) -> Routine:
    _, instruction, *arguments = call
    core.draft = plan = Plan(instruction.name, instruction.engine, len(arguments))
    core.engine = instruction.engine
    try:
        if core.generation < instruction.since:
            needs_generation(instruction.since, instruction.name)
        operands = {
            parameter.name: as_operand(argument, Value(place))
            for place, (parameter, argument) in enumerate(
                zip(instruction.parameters, arguments, strict=True)
            )
        }
        _check_flags(instruction, arguments)
        instruction.definition(**operands)
        if core.skips_arithmetic:
            _drop_arithmetic(plan)
    finally:
        core.draft = None
    plan.constants.append(None)
    plan.perform = routine = routine_of(plan, is_counted=bool(instruction.engine))
    if plan.is_reusable:
        remember(core, key, routine)
    return routine


def _check_flags(instruction: Instruction, arguments: list[Any]) -> None:
    """Python would take a tile or a register for true, whatever it holds."""
    for parameter, argument in zip(instruction.parameters, arguments, strict=True):
        is_flag = parameter.annotation is bool or parameter.name == "accumulate"
        if is_flag and isinstance(argument, (View, RunTimeValue)):
            refuse(
                "kernel-exception",
                f"`{parameter.name}` of {instruction.name} must be True or False at compile time, "
                f"but it is {argument!r}",
                "to treat the first pass of a dynamic loop apart, issue it before the loop",
            )


def _drop_arithmetic(plan: Plan) -> None:
    """Write zeros in the place of floats. Integers may be indices, so they are still computed."""
    if not plan.writes or not all(each.dtype.is_float for each in plan.writes):
        return
    zero, needed = given(_ZERO), set()
    kept: list[Step] = []
    for flow, function, result, first, second, others in reversed(plan.steps):
        if flow is WRITE:
            function, second = store, zero
        if flow is READ or flow is WRITE or result in needed or flow is EFFECT:
            kept.append((flow, function, result, first, second, others))
            needed |= {first, second, *others}
    plan.steps = kept[::-1]


def needs_generation(generation: int, feature: str) -> None:
    core = current_core()
    if core.generation < generation:
        devices = [name for name, each in DEVICES.items() if each.generation >= generation]
        rule(
            "unsupported-on-device",
            f"{feature} needs NeuronCore-v{generation}, "
            f"and {core.device.name} has NeuronCore-v{core.generation}",
            f"mark the test @nki_devices({', '.join(map(repr, devices))}), "
            "or branch on nisa.get_nc_version()",
        )
