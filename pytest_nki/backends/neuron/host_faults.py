"""Tells a compile that the host broke from one in which the compiler refused the kernel."""

import re
from collections.abc import Callable

from pytest_nki.backends.workers.serving import Raised
from pytest_nki.core.diagnostic import Diagnostic, phase_of

# What the system says through any program: the pattern, our code, the cause and the remedy.
_SYMPTOMS = (
    (
        r"No space left on device|Disk quota exceeded|Read-only file system",
        "artifacts-unwritable",
        "the compiler could not write its files",
        "free space in the temporary and artifacts folders, or point TMPDIR at a larger disk",
    ),
    (
        r"Cannot allocate memory|\bMemoryError\b|std::bad_alloc",
        "host-memory",
        "the host ran out of memory during the compile",
        "compile fewer kernels at once, or add memory or swap",
    ),
    (
        r"error while loading shared libraries|(?<!libnrt\.so\.1): cannot open shared object file"
        r"|version `GLIBC\S+ not found",
        "backend-unavailable",
        "the compiler cannot load a shared library",
        "install the system package that has it; `pytest-nki doctor` checks the compiler",
    ),
    (
        r"(?:exit code|exit status|failed with) 12[67]\b",
        "backend-unavailable",
        "the compiler, or a program that it needs, could not be started",
        "reinstall neuronx-cc; `pytest-nki doctor` checks the compiler",
    ),
    (
        # A signal shows as a negative status, or as 128 more than its number, which the compiler
        # also prints as a code: [F139].
        r"(?:exit code|exit status|failed with) (?:-[0-9]+|129|1[3-5][0-9])\b|\[F1[3-5][0-9]\]"
        r"|died with <Signals|Segmentation fault|core dumped|Fatal Python error",
        "worker-crash",
        "the compiler crashed, or was killed",
        "look for the cause in dmesg; if it recurs, send AWS the kept folder",
    ),
)


def blame_host(
    found: Diagnostic, raised: Raised, output: str, compiles_anything: Callable[[], bool]
) -> None:
    """Mark ``found`` as the host's fault, unless the compiler gave a verdict on the kernel."""
    from_kernel_code = raised.own_frames and not raised.by_sdk
    if from_kernel_code or raised.diagnostics or found.fault == "kernel":
        return
    text = f"{raised}\n{output}"
    for pattern, code, cause, advice in _SYMPTOMS:
        if seen := re.search(rf"^.*(?:{pattern}).*$", text, re.MULTILINE):
            _reword(found, code, cause, advice, seen[0].strip())
            return
    if found.blames_host:
        return
    advice = "check the compiler's flags; `pytest-nki doctor` checks the compiler"
    if raised.from_system:
        _reword(found, "backend-unavailable", "the SDK failed on this host", advice, str(raised))
    elif found.code is None and not raised.own_frames and not compiles_anything():
        cause = "the compiler fails here even on a kernel that only copies its input"
        _reword(found, "backend-unavailable", cause, advice, str(raised))


def _reword(found: Diagnostic, code: str, cause: str, advice: str, line: str) -> None:
    """Blame the host. A code that the compiler gave stays, so that a marker can name it."""
    if not any(line[:400] in each for each in found.evidence):
        found.evidence.insert(0, f"log: {line[:400]}")
    if found.blames_host:
        return
    found.fault = "host"
    found.notes = [note for note in found.notes if not note.startswith("likely at fault")]
    found.help = [advice]
    if found.code is None:
        found.code, found.phase, found.message = code, phase_of(code), cause
    else:
        found.notes.insert(0, cause)
