"""Hardware names a status but no line. The emulator, given the same inputs, may find it."""

from dataclasses import replace
from typing import Any

import numpy as np

from pytest_nki.backends.protocol import Backend
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError
from pytest_nki.core.launch import Launch, LaunchResult, Mode
from pytest_nki.core.nesting import map_leaves

_NAN = "NRT_EXEC_COMPLETED_WITH_NUM_ERR"
_LOCATABLE_CODES = frozenset({"NRT_EXEC_OOB", "NRT_TIMEOUT", _NAN})

# The device's own limit would stop the far slower emulator long before the fault.
_REPLAY_SECONDS = 120.0
_HANG_REPLAY_SECONDS = 10.0


def with_own_inputs(launch: Launch) -> Launch:
    """The launch with copies of its tensors, safe from the kernel and from the test."""
    copies: dict[int, Any] = {}  # an array passed twice stays one array

    def copy(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and id(leaf) not in copies:
            copies[id(leaf)] = leaf.copy()
        return copies.get(id(leaf), leaf)

    args, kwargs = map_leaves((launch.args, launch.kwargs), copy)
    return replace(launch, args=args, kwargs=kwargs)


def emulate(
    emulator: Backend, launch: Launch, seconds: float = _REPLAY_SECONDS, mode: Mode = "run"
) -> tuple[Launch, LaunchResult]:
    """Run a copy of the launch. The copy is returned too, for the arguments that it wrote."""
    twin = replace(
        with_own_inputs(launch),
        device=replace(launch.device, backend=emulator.name),
        options=replace(launch.options, timeout=seconds),
        mode=mode,
        compiled=None,
    )
    try:
        return twin, emulator.run(twin)
    except NkiError as error:
        return twin, LaunchResult(diagnostics=error.diagnostics)


def can_locate(fault: Diagnostic) -> bool:
    return fault.code in _LOCATABLE_CODES and fault.fault != "hardware"


def locate_fault(emulator: Backend, launch: Launch, result: LaunchResult) -> None:
    """Add what a replay shows to the result's cause, or say that it showed nothing."""
    fault = result.errors[0]
    if fault.code == _NAN:
        launch = replace(launch, options=replace(launch.options, fail_on_nan=True))
    hang = fault.code == "NRT_TIMEOUT"
    _, replayed = emulate(emulator, launch, _HANG_REPLAY_SECONDS if hang else _REPLAY_SECONDS)
    same = next((each for each in replayed.errors if each.code == fault.code), None)
    if same is None:
        fault.notes.append(_not_reproduced(replayed.errors))
        fault.ran_on += "; replaying on the emulator did not reproduce it"
        return
    fault.location = same.location
    if hang:
        fault.notes.append(
            f"the emulator was still at this line after {_HANG_REPLAY_SECONDS:g} s; "
            "it is far slower than a device, so that alone proves no endless loop"
        )
    else:
        fault.message = same.message
        fault.evidence[:0] = same.evidence
        fault.notes[:0] = same.notes
        fault.help = same.help or fault.help
        fault.count = same.count
    fault.ran_on += "; line found by replaying on the emulator"
    result.history, result.fault_operands = replayed.history, replayed.fault_operands


def _not_reproduced(errors: list[Diagnostic]) -> str:
    if not errors:
        return "the same inputs ran clean on the emulator, so the kernel line is unknown"
    where = f" at {errors[0].location}" if errors[0].location else ""
    return f"on the emulator the same inputs stopped{where} with {errors[0].headline}"
