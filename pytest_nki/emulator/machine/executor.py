"""The executor: it finds an instruction's plan, logs it, and carries out its steps."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache
from inspect import Parameter
from types import FrameType
from typing import Any

import numpy as np

from pytest_nki.core.device import DEVICES
from pytest_nki.core.launch import Launch
from pytest_nki.emulator.machine.access import store
from pytest_nki.emulator.machine.flows import EFFECT, READ, WRITE
from pytest_nki.emulator.machine.plans import Plan, Step, Value, as_operand, given
from pytest_nki.emulator.machine.routines import routine_of
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.log import BEGINS, CONTINUES
from pytest_nki.emulator.state.run import Core, core_if_running, current_core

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


class NkiInstruction:
    """What instructions return. The emulator keeps program order, which meets every dependency."""

    def __init__(self, dynamic_loops: int = 0) -> None:
        self._dynamic_loops = dynamic_loops

    def depends_on(self, *producers: "NkiInstruction") -> "NkiInstruction":
        # Source: this method's reference.
        if any(getattr(each, "_dynamic_loops", 0) > self._dynamic_loops for each in producers):
            rule(
                "unsupported-on-device",
                "an instruction outside a dynamic loop cannot depend on one inside it",
                "the loop may never run that instruction: depend on one that follows the loop",
            )
        return self


_handle_at = cache(NkiInstruction)
_HANDLE = _handle_at(0)
_tables: dict[Hashable, dict[Hashable, Plan]] = {}


def plans_for(launch: Launch) -> dict[Hashable, Plan]:
    """Launches share plans if they agree in all that a definition may ask of its core."""
    assert launch.kernel is not None
    language = launch.kernel.legacy, launch.settings.nki_version
    target = launch.device.name, language, launch.options.lnc, launch.mode == "compile"
    return _tables.setdefault(target, {}) if MOST_PLANS else {}


def issue(
    instruction: Instruction, key: Hashable, arguments: tuple[Any, ...], caller: FrameType
) -> Any:
    core = core_if_running() or current_core()
    site = core.recent_sites.get(caller.f_lasti)
    if site is None or site.code is not caller.f_code:
        site = core.run.site_of(caller)
    call = site, instruction, arguments
    if core.observers:
        for observer in core.observers:
            observer.before(core, call)
    core.site = site
    core.calls.append(call)
    plan = core.plans.get(key) or _new_plan(core, instruction, key, arguments)
    core.engine = plan.engine
    triples = core.triples
    if len(triples) > core.log.fold_at:
        core.log.fold()
    triples += (_rehearsed(plan) if core.rehearsing else plan, BEGINS, site)
    result = plan.perform(core, arguments)
    core.engine = ""
    if result is not None:
        return result
    return _handle_at(core.dynamic_loops) if core.dynamic_loops else _HANDLE


def issue_uncounted(
    instruction: Instruction, key: Hashable, arguments: tuple[Any, ...], caller: FrameType
) -> None:
    """Like ``issue``, for the rest of an instruction that began earlier, at ``core.site``."""
    core = current_core()
    plan = core.plans.get(key) or _new_plan(core, instruction, key, arguments)
    is_late = next(core.log.sites_backwards(), None) is not core.site
    core.triples.extend((plan, BEGINS if is_late else CONTINUES, core.site))
    plan.perform(core, arguments)
    core.engine = ""


def _new_plan(
    core: Core, instruction: Instruction, key: Hashable, arguments: tuple[Any, ...]
) -> Plan:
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
    plan.perform = routine_of(plan)
    if plan.is_reusable and key is not None and MOST_PLANS:
        if len(core.plans) >= MOST_PLANS:
            core.plans.clear()
        core.plans[key] = plan
    return plan


def _check_flags(instruction: Instruction, arguments: tuple[Any, ...]) -> None:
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


def _rehearsed(plan: Plan) -> Plan:
    """In a loop that runs no times, an instruction costs nothing."""
    return replace(plan, engine="", dma_bytes=None, matmul_operations=0, cost=None)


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
