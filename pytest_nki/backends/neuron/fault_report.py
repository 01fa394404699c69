"""Turns a failure in the runtime's process into a diagnostic, with its log and core dump."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_nki.backends.neuron import environment
from pytest_nki.backends.neuron.hardware import find_tool
from pytest_nki.backends.workers import failures
from pytest_nki.backends.workers.process import (
    Worker,
    WorkerCrashedError,
    WorkerError,
    WorkerRaisedError,
    last_lines,
)
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.launch import Launch
from pytest_nki.diagnostics import catalogue
from pytest_nki.diagnostics.core_dump import read_dump
from pytest_nki.diagnostics.log_reader import diagnose_failure, explain_text

DUMP_APPEARS_WITHIN_S = 2.0
DUMP_FINISHES_WITHIN_S = 20.0

_DUMP_IS_QUIET_S = 0.25
_FILES_LISTED = 6
_LOG_LINES_SHOWN = 4
_MAY_BE_THE_CORE = (
    "NRT_TIMEOUT",
    "NRT_EXEC_COMPLETED_WITH_ERR",
    "NRT_EXEC_HW_ERR_DMA_ABORT",
    "worker-crash",
)
_LOG_PREFIX = re.compile(r"^\S+ [0-9:.]+\s+[0-9]+:[0-9]+\s+")


@dataclass
class Fault:
    diagnostic: Diagnostic
    suspects_the_core: bool


def report_fault(
    error: WorkerError, worker: Worker, launch: Launch, variables: Mapping[str, str], step: str
) -> Fault:
    """Stops the worker, but keeps its lease, and moves what it left into the launch's folder."""
    answered = isinstance(error, WorkerRaisedError)
    executed = step != "describe"
    lateness = (
        _await_dump(worker.scratch / environment.DUMP_FOLDER_NAME) if answered and executed else ""
    )
    worker.stop(5.0 if answered else 0, keep_lease=True)
    output = worker.new_output()
    found = _diagnose(error, output, environment.execution_timeout(variables))
    entry = catalogue.lookup(found.code or "")
    suspect = executed and (
        found.code in _MAY_BE_THE_CORE
        or (entry is not None and entry.fault == "hardware")
        or explain_text(output).fault == "hardware"
    )
    if variables.get("NEURON_RT_ENABLE_DGE_NOTIFICATIONS") == "1" and found.number in (5, 1204):
        found.help.append("profiling can cause this: set NEURON_RT_ENABLE_DGE_NOTIFICATIONS=0")
    if found.number == 1003 and launch.device.generation == 2:
        found.notes.append("on Trn1 and Inf2 this flag can be left over from an earlier execution")
    try:
        folder = launch.folder()
        raised = error.raised.traceback if isinstance(error, WorkerRaisedError) else ""
        append_log(folder, output + raised)
        for left in worker.scratch.glob("input_dump_*"):
            shutil.move(left, folder / left.name)
        if where := variables.get(environment.DUMP_DIRECTORY):
            found.evidence.append(f"core dump: env= sends it to {where}")
        elif executed:
            found.evidence += _keep_dump(worker.scratch, folder, lateness)
    except Exception as problem:  # whatever it is, the fault matters more
        found.notes.append(f"the log and the core dump could not be kept: {problem}")
    return Fault(found, suspect)


def append_log(folder: Path, text: str) -> None:
    with (folder / "runtime.log").open("a", errors="backslashreplace") as log:
        log.write(text)


def timeless(lines: list[str]) -> list[str]:
    """Log lines without their time and pid, so that they read the same from every process."""
    return [" ".join(_LOG_PREFIX.sub("", line).split()) for line in lines]


def _diagnose(error: WorkerError, output: str, timeout: int) -> Diagnostic:
    if isinstance(error, WorkerCrashedError):
        return failures.crash("runtime's", error, output)
    if not isinstance(error, WorkerRaisedError):
        return Diagnostic.of(
            "NRT_TIMEOUT",
            f"the runtime {error}, although its own limit is {timeout} s, and was stopped",
            evidence=timeless(last_lines(output, _LOG_LINES_SHOWN)),
            help="look for a loop that never ends; if the kernel is only slow, raise --nki-timeout",
        )
    text = str(error.raised)
    found = diagnose_failure(text, output)
    if found is None:
        found = Diagnostic(None, text, evidence=timeless(last_lines(output, _LOG_LINES_SHOWN)))
    # The runtime started, so whatever the cause, it is this launch that failed.
    found.phase = "runtime"
    return found


def _listing(folder: Path) -> list[tuple[str, int]]:
    sizes = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                sizes.append(
                    (os.path.join(parent, name), os.lstat(os.path.join(parent, name)).st_size)
                )
    return sorted(sizes)


def _await_dump(folder: Path) -> str:
    """Wait until the dump has stopped growing. Says what was wrong with its timing, if anything."""
    has_tool = find_tool("neuron-dump") is not None
    began = changed = time.monotonic()
    seen = at_first = _listing(folder)
    if not seen and not has_tool:
        return "neuron-dump is not installed (it comes with aws-neuronx-tools)"
    while (now := time.monotonic()) - began < DUMP_FINISHES_WITHIN_S:
        if (listing := _listing(folder)) != seen:
            seen, changed = listing, now
        if seen and now - changed > _DUMP_IS_QUIET_S:
            return "" if seen == at_first else f"it came {changed - began:.1f} s late"
        if not seen and now - began > DUMP_APPEARS_WITHIN_S:
            return f"waited {DUMP_APPEARS_WITHIN_S:g} s for it"
        time.sleep(0.02)
    return f"it was still being written after {DUMP_FINISHES_WITHIN_S:g} s, and is incomplete"


def _keep_dump(scratch: Path, folder: Path, lateness: str) -> list[str]:
    # Each worker has its own folder and ends at its first fault, so this dump is this launch's.
    source, kept = scratch / environment.DUMP_FOLDER_NAME, folder / environment.DUMP_FOLDER_NAME
    if source.is_dir() and not source.is_symlink():
        shutil.move(source, kept)
    dump = read_dump(kept)
    lines = [f"core dump: {'; '.join(filter(None, [dump.summary, lateness]))}"]
    lines += [f"  {file}" for file in dump.files[:_FILES_LISTED]]
    if len(dump.files) > _FILES_LISTED:
        lines.append(f"  and {len(dump.files) - _FILES_LISTED} more")
    tail = [line for line in dump.log_tail.splitlines() if "nrt_infodump" not in line]
    if shown := timeless(last_lines("\n".join(tail), _LOG_LINES_SHOWN)):
        lines += ["its log ends:", *(f"  {line}" for line in shown)]
    return lines
