"""Diagnostics for a worker that crashed, and for an exception out of AWS's front end."""

import re

from pytest_nki.backends.workers.process import WorkerCrashedError, last_lines
from pytest_nki.backends.workers.serving import Raised
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.diagnostics.log_reader import diagnose_failure

_COMPILER_CODE = re.compile(r"\[(NCC_[A-Z]{4}[0-9]{3})\]")


def crash(role: str, ending: WorkerCrashedError, output: str, fault: str = "") -> Diagnostic:
    advice = "run the test again; if it recurs, send AWS the kept folder"
    if ending.was_killed:
        advice = "the usual cause is a host out of memory: see dmesg, and run fewer workers"
    found = Diagnostic.of(
        "worker-crash", f"the {role} process {ending}", evidence=last_lines(output), help=advice
    )
    found.fault = fault
    return found


def refusal(raised: Raised, output: str) -> list[Diagnostic]:
    """Why the kernel's own code, or the SDK that traced and compiled it, raised."""
    if raised.diagnostics:
        return raised.diagnostics
    if raised.own_frames and not raised.by_sdk:
        coded = _COMPILER_CODE.search(raised.text)
        found = Diagnostic.of(coded[1] if coded else "kernel-exception", str(raised))
    else:
        headline, *rest = str(raised).strip().splitlines()
        unread = Diagnostic(None, headline, "compile", evidence=last_lines("\n".join(rest)))
        found = diagnose_failure(str(raised), output) or unread
    if raised.own_frames:
        *callers, innermost = raised.own_frames
        found.location = found.location or innermost
        found.notes += [f"called from {frame} in {frame.function}" for frame in callers[:-4:-1]]
    return [found]
