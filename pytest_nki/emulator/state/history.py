"""The last instructions of a launch, and the operands of the one that failed."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

from pytest_nki.emulator.state.log import TRAIL_LENGTH
from pytest_nki.emulator.state.run import Call, Core, Run
from pytest_nki.emulator.state.sites import Site

_LARGEST_OPERAND_BYTES = 32 * 2**20


def freeze_history(core: Core) -> None:
    """Keep what led to the first error, since the kernel may run on."""
    run = core.run
    if run.history_at_fault is not None:
        return
    run.history_at_fault = _recent_calls(run, last=core)
    if core.engine and core.calls:
        for name, operand in _arguments(core.calls[-1]).items():
            _keep_operand(run, name, operand)


def history_of(run: Run) -> Callable[[], list[str]]:
    calls = _recent_calls(run) if run.history_at_fault is None else run.history_at_fault
    return partial(_describe, calls, run.lnc)


def _describe(calls: list[tuple[int, Call | Site]], lnc: int) -> list[str]:
    lines = []
    for index, call in calls:
        core = f"core {index}: " if lnc > 1 else ""
        if isinstance(call, Site):
            lines.append(f"{core}{call}: {call.source.text.strip()}")
            continue
        site, instruction, *_ = call
        arguments = ", ".join(f"{name}={_shown(each)}" for name, each in _arguments(call).items())
        lines.append(f"{core}{site}: {instruction.name}({arguments})")
    return lines


def _recent_calls(run: Run, last: Core | None = None) -> list[tuple[int, Call | Site]]:
    recent: list[tuple[int, Call | Site]] = []
    for core in sorted(run.cores, key=lambda core: core is last):
        sites = core.log.recent_sites()
        if core.draft is not None:  # The instruction has no plan yet, so it is not in the log.
            sites.append(core.site)
        recent += [(core.index, site) for site in sites[-TRAIL_LENGTH : -len(core.calls)]]
        recent += [(core.index, call) for call in core.calls]
    return recent


def _arguments(call: Call) -> dict[str, Any]:
    """The call's arguments by name, without those left at their defaults."""
    _, instruction, *arguments = call
    pairs = zip(instruction.parameters, arguments, strict=True)
    return {each.name: value for each, value in pairs if value is not each.default}


def _keep_operand(run: Run, name: str, operand: Any) -> None:
    values = getattr(operand, "array", None)
    if values is not None and values.nbytes <= _LARGEST_OPERAND_BYTES:
        operand.storage.clear_stale()
        run.fault_operands[name] = values.copy()
    dynamic = getattr(operand, "dynamic", None)
    if dynamic is not None:
        _keep_operand(run, f"{name}_indices", dynamic.chosen_by)


def _shown(value: Any) -> str:
    if isinstance(value, Enum):
        return value.name
    text = getattr(value, "__name__", None) or repr(value)
    return text if len(text) <= 100 else text[:97] + "..."
