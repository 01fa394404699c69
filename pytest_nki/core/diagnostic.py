"""The one record of a failure or warning, and its plain text."""

import linecache
import os
from dataclasses import dataclass, field
from typing import Literal

from pytest_nki.core.codes import COMPILE_CODES, SETUP_CODES
from pytest_nki.core.status import NrtStatus
from pytest_nki.core.text import printable, ranks_in_words

Phase = Literal["setup", "compile", "runtime"]
Severity = Literal["error", "warning"]

_FAULTS_OF_THE_HOST = ("host", "set-up", "hardware")
_HOST_CODES = ("artifacts-unwritable", "backend-unavailable", "compile-timeout", "host-memory")


def display_path(path: str | os.PathLike[str]) -> str:
    """The path as a user would type it: relative if it lies below the working folder."""
    name = os.fspath(path)
    try:
        return name.removeprefix(os.path.join(os.getcwd(), ""))
    except OSError:
        return name


@dataclass(frozen=True)
class SourceLine:
    path: str
    line: int
    function: str = ""
    text: str = ""

    @classmethod
    def read(cls, path: str, line: int, function: str = "") -> "SourceLine":
        return cls(path, line, function, linecache.getline(path, line).rstrip())

    def __str__(self) -> str:
        return f"{display_path(self.path)}:{self.line}"


@dataclass
class Diagnostic:
    """What went wrong, where, the evidence and what to do. Provisional."""

    code: str | None
    message: str
    phase: Phase = "runtime"
    severity: Severity = "error"
    number: int | None = None
    location: SourceLine | None = None
    evidence: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    help: list[str] = field(default_factory=list)
    count: int = 1
    fault: str = ""  # whose it is, where that is known: "kernel", "hardware", "host", ...
    ran_on: str = ""
    kept: str = ""
    replay: str = ""
    ends_launch: bool = False  # nothing can run past it, so a waiver does not help
    underlying: str = ""  # the status that the log's wording stands for, if it is not `code`
    ranks: list[int] = field(default_factory=list)  # that it happened on, if there are several

    @classmethod
    def of(
        cls,
        code: str,
        message: str,
        *,
        location: SourceLine | None = None,
        evidence: list[str] | None = None,
        notes: list[str] | None = None,
        help: str = "",
        severity: Severity = "error",
    ) -> "Diagnostic":
        """Build one for a code of ours or an NRT status, which implies its phase and number."""
        status = NrtStatus.__members__.get(code)
        return cls(
            code,
            message,
            phase=phase_of(code),
            severity=severity,
            number=None if status is None else int(status),
            location=location,
            evidence=evidence or [],
            notes=notes or [],
            help=[help] if help else [],
        )

    @property
    def blames_host(self) -> bool:
        """Whether the host, its SDK or its device failed, which says nothing of the kernel."""
        return self.fault in _FAULTS_OF_THE_HOST or self.code in _HOST_CODES

    @property
    def headline(self) -> str:
        label = self.code or f"{self.phase} {self.severity}"
        if self.number is not None:
            label += f" ({self.number})"
        return f"{label}: {self.message}"

    def __str__(self) -> str:
        lines = [self.headline]
        if where := self.location:
            lines.append(f"  --> {where}" + (f" in {where.function}" if where.function else ""))
            if where.text:
                lines.append(f"   {where.line} | {where.text}")
        details = [f"on {ranks_in_words(self.ranks)}"] * bool(self.ranks) + self.evidence
        if self.count > 1:
            details.append(f"this happened {self.count:,} times; the first is shown")
        details += [f"note: {note}" for note in self.notes]
        details += [f"help: {advice}" for advice in self.help]
        trailer = {"ran on:": self.ran_on, "kept:  ": self.kept, "replay:": self.replay}
        details += [f"{label} {value}" for label, value in trailer.items() if value]
        lines += ["   " + detail.replace("\n", "\n     ") for detail in details]
        return printable("\n".join(lines))


def phase_of(code: str) -> Phase:
    if code in SETUP_CODES:
        return "setup"
    return "compile" if code in COMPILE_CODES or code.startswith("NCC_") else "runtime"
