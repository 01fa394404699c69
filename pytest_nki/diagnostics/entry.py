"""What the catalogue knows about one code."""

from dataclasses import dataclass, replace
from typing import Literal

from pytest_nki.core.diagnostic import Phase

AWS_DOCS = "https://awsdocs-neuron.readthedocs-hosted.com/en/latest/"
RUNTIME_TROUBLESHOOTING = AWS_DOCS + "neuron-runtime/nrt-troubleshoot.html"

Fault = Literal[
    "kernel",
    "set-up",
    "hardware",
    "kernel or set-up",
    "kernel or hardware",
    "kernel or compiler",
    "unknown",
    "none",
]


@dataclass(frozen=True)
class Entry:
    """``meaning`` and ``advice`` are clauses, to follow a code and ``help:`` in a report."""

    code: str
    fault: Fault
    meaning: str
    advice: str
    phase: Phase = "runtime"
    number: int | None = None
    url: str | None = None
    rule: str | None = None  # the code under which the emulator reports the same fault

    def for_code(self, code: str) -> "Entry":
        return replace(self, code=code)
