"""The last instructions of a launch, and the operands of the one that failed."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

from pytest_nki.emulator.state import Call, Core, Run, Site

_LARGEST_OPERAND_BYTES = 32 * 2**20


def freeze_history(core: Core) -> None:
    """Keep what led to the first error, since the kernel may run on."""
    run = core.run
    if run.history_at_fault is not None:
        return
    run.history_at_fault = _recent_calls(run, last=core)
    if core.engine and core.history:
        for name, operand in _arguments(core.history[-1]).items():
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
        site, definition, _, _ = call
        arguments = ", ".join(f"{name}={_shown(each)}" for name, each in _arguments(call).items())
        lines.append(f"{core}{site}: {definition.__name__}({arguments})")
    return lines


def _recent_calls(run: Run, last: Core | None = None) -> list[tuple[int, Call | Site]]:
    cores = sorted(run.cores, key=lambda core: core is last)
    recent: list[tuple[int, Call | Site]] = []
    for core in cores:
        earlier = list(core.trail)[: -len(core.history)]
        recent += [(core.index, site) for site in earlier]
        recent += [(core.index, call) for call in core.history]
    return recent


def _arguments(call: Call) -> dict[str, Any]:
    _, definition, args, kwargs = call
    return dict(zip(inspect.signature(definition).parameters, args, strict=False)) | kwargs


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
