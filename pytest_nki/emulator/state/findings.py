"""How instructions and checks report. Findings are recorded, so a kernel cannot catch them away."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_nki.core.codes import SANITIZER_CODES
from pytest_nki.core.diagnostic import Diagnostic, Severity, SourceLine
from pytest_nki.core.errors import error_for
from pytest_nki.core.waivers import Waived, waives
from pytest_nki.emulator.state.history import freeze_history
from pytest_nki.emulator.state.run import Run, core_if_running, current_core
from pytest_nki.emulator.state.sites import OWN_FOLDER, Site

_MOST_CALLERS = 3
_MOST_FINDINGS = 200


class Stop(BaseException):
    """Unwinds a kernel that cannot go on. The reason is already among the findings."""


class _WaivedSites(dict[tuple[str, Site], None]):
    """The code and the site of each finding that a waiver kept quiet, in order."""


def rule(
    code: str, message: str, help: str = "", *, notes: Sequence[str] = (), legacy: bool = True
) -> None:
    """A rule is broken, but the instruction can go on, so repeats are counted and users may waive.

    ``legacy=False`` marks a rule that ``neuronxcc.nki`` does not have.
    """
    core = core_if_running()
    if legacy or core is None or not core.legacy:
        report(code, message, help, notes=notes)


def refuse(code: str, message: str, help: str = "", *, notes: Sequence[str] = ()) -> NoReturn:
    """A rule is broken and the instruction has no meaning. Ends the launch, even if waived."""
    __tracebackhide__ = True
    core = core_if_running()
    if core is not None and waives(core.run.allow, code, core.here().source):
        notes = [*notes, f"{code} is waived, but the emulator cannot continue past this line"]
    report(code, message, help, notes=notes, waivable=False)
    raise Stop(message)


def rule_or_refusal(can_go_on: bool, code: str, message: str, help: str = "") -> None:
    __tracebackhide__ = True
    if not can_go_on:
        refuse(code, message, help)
    rule(code, message, help)


def warn(code: str, message: str, help: str = "", *, notes: Sequence[str] = ()) -> None:
    report(code, message, help, notes=notes, severity="warning")


def fault(
    status: str,
    message: str,
    help: str = "",
    *,
    evidence: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> None:
    """The device would stop with this NRT status. The kernel goes on, in search of broken rules."""
    core = current_core()
    if core.rehearsing or core.run.launch.mode == "compile":
        return
    # Later faults at other lines may be mere consequences of the first.
    if not core.run.faulted or (status, "error", core.here()) in core.run.findings:
        report(status, message, help, evidence=evidence, notes=notes)
    core.run.faulted = True


def not_emulated(what: str, help: str = "") -> NoReturn:
    __tracebackhide__ = True
    help = help or "run this kernel with --nki-backend=neuron or --nki-backend=simulator"
    refuse("not-emulated", f"the emulator does not have {what}", help)


def report(
    code: str,
    message: str,
    help: str = "",
    *,
    evidence: Sequence[str] = (),
    notes: Sequence[str] = (),
    severity: Severity = "error",
    site: Site | None = None,
    waivable: bool = True,
) -> None:
    """Record a finding at ``site``, or else at the user's current line. One per code and line."""
    __tracebackhide__ = True
    core = core_if_running()
    if core is None:
        raise error_for([Diagnostic.of(code, message, help=help, notes=list(notes))])
    run = core.run
    run.reports += 1
    if core.draft is not None:
        core.draft.is_reusable = False  # so that every use is reported, at its own line
    if waivable and run.launch.mode == "compile" and code in SANITIZER_CODES:
        return
    where = site or core.here()
    if waivable and run.allow:
        waived = run.part(_WaivedSites)
        if (code, where) in waived or waives(run.allow, code, where.source):
            waived[code, where] = None
            return
    key = code, severity, where
    if key in run.findings:
        run.findings[key].count += 1
        return
    if _adds_nothing(run, code, severity):
        return
    notes = list(notes)
    stack = _kernel_stack() if site is None else []
    if stack:
        notes += caller_notes(stack)
        if run.lnc > 1:
            notes.append(f"on core {core.index}")
    run.findings[key] = Diagnostic.of(
        code,
        message,
        location=where.source if site or stack else None,
        evidence=list(evidence),
        notes=notes,
        help=help,
        severity=severity,
    )
    run.findings[key].ends_launch = not waivable
    if severity == "error":
        freeze_history(core)


def _adds_nothing(run: Run, code: str, severity: Severity) -> bool:
    errors = [each.code for each in run.findings.values() if each.severity == "error"]
    if code == "tile-shape" and "static-oob" in errors:
        return True  # the slice was clipped so that the kernel could go on
    return len(run.findings) >= _MOST_FINDINGS and (severity == "warning" or bool(errors))


def ranked_findings(run: Run) -> list[Diagnostic]:
    return sorted(run.findings.values(), key=importance)


def importance(finding: Diagnostic) -> tuple[bool, int, bool]:
    """The cause first. As on hardware, a broken rule anywhere outranks a runtime fault."""
    return (
        finding.severity != "error",
        ("setup", "compile", "runtime").index(finding.phase),
        finding.code == "unwritten-output",  # more often an effect than a cause
    )


def waived_findings(run: Run) -> list[Waived]:
    return [Waived(code, site.source) for code, site in run.part(_WaivedSites)] if run.allow else []


def caller_notes(lines: Sequence[SourceLine]) -> list[str]:
    """Notes that lead from a helper function back to the kernel, given the innermost line first."""
    callers = list(lines[1:])
    if len(callers) > _MOST_CALLERS:
        callers = [*callers[: _MOST_CALLERS - 1], callers[-1]]
    return [f"called from {line} in {line.function}" for line in callers]


def _kernel_stack() -> list[SourceLine]:
    lines = []
    frame = sys._getframe(1)
    while frame.f_back:
        code = frame.f_code
        if not code.co_filename.startswith(OWN_FOLDER):
            lines.append(SourceLine(code.co_filename, frame.f_lineno, code.co_name))
        elif code.co_name == "call_kernel":
            return lines
        frame = frame.f_back
    return []
