"""An exception from a kernel's own code, as a diagnostic."""

import re
from dataclasses import replace
from types import FrameType, TracebackType

from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.errors import NkiError
from pytest_nki.core.user_code import is_users_file, package_of
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.machine.watchdog import TimeUp
from pytest_nki.emulator.state.findings import caller_notes
from pytest_nki.emulator.state.sites import OWN_FOLDER

_COMPILER_CODE = re.compile(r"\[(NCC_[A-Z0-9]+)\]")


def diagnose(error: BaseException, time_limit: float | None) -> list[Diagnostic]:
    """Also cuts the traceback down to the kernel's frames, so that a debugger lands in them."""
    raised_in = _entries(error)[-1].tb_frame.f_code if error.__traceback__ else None
    lines = trim_traceback(error)
    location, notes = (lines[0] if lines else None), caller_notes(lines)
    if isinstance(error, NkiError):
        return [
            replace(each, location=each.location or location, notes=each.notes + notes)
            for each in error.diagnostics
        ]
    code, help = "kernel-exception", ""
    message = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    if isinstance(error, TimeUp):
        code, message = "NRT_TIMEOUT", f"the kernel ran past the limit of {time_limit or 0:g} s"
        help = "look for a loop that never ends; the emulator is far slower than a device"
    elif isinstance(error, MemoryError):
        code, help = "host-memory", "test a smaller shape on the emulator"
    elif isinstance(error, KeyError) and error.args and isinstance(error.args[0], NkiType):
        help = "the emulator's dtypes hash as NumPy's do: look one up by its name with str(dtype)"
    elif found := _COMPILER_CODE.search(str(error)):
        code = found.group(1)
    elif (
        raised_in
        and raised_in.co_filename.startswith(OWN_FOLDER)
        and not isinstance(error, TypeError)
    ):
        notes.append(f"the emulator raised it, in {raised_in.co_name}: check the operands")
    return [Diagnostic.of(code, message, location=location, notes=notes, help=help)]


def trim_traceback(error: BaseException) -> list[SourceLine]:
    """Keep the user's frames alone, and return their lines, the innermost first."""
    kept: TracebackType | None = None
    lines = []
    for entry in reversed(_entries(error)):
        code = entry.tb_frame.f_code
        if is_users_file(code.co_filename) and not _is_generated(entry.tb_frame):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno or 0)
            lines.append(SourceLine.read(code.co_filename, entry.tb_lineno or 0, code.co_name))
    error.__traceback__ = kept
    return lines


def _is_generated(frame: FrameType) -> bool:
    """A method that Python wrote for a dataclass of ours, or a named tuple. It has no file."""
    owners = ("pytest_nki", "namedtuple_")
    return frame.f_code.co_filename == "<string>" and package_of(frame).startswith(owners)


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries
