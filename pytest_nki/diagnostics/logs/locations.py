"""Finds the user's file and line in the text around a failure. It opens no file."""

import re

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.text import printable
from pytest_nki.core.user_code import is_users_file
from pytest_nki.diagnostics.logs.lines import Line, quotable, tidy, without_prefix

EXCEPTION = re.compile(r"[\w.]{0,200}(?:Error|Exception)(?::|$)")

_FRAME = re.compile(r'File "([^"]{1,600})", line (\d{1,9})(?:, in (\S{1,200}))?')
_PYTEST_FRAME = re.compile(r"(\S{1,600}\.py):(\d{1,9}): in (\S{1,200})")
_PYTEST_CRASH_LINE = re.compile(r"(\S{1,600}\.py):(\d{1,9}): \w{1,200}")
_OWN_LOCATION = re.compile(r"--> (.{1,600}?):(\d{1,9})(?: in (\S{1,200}))?")
_ABOVE_CARET = re.compile(r"(?:.*during tracing:? ?)?(.{1,600}\.py):(\d{1,9}):")
_QUOTED_REFERENCE = re.compile(r'"([^"]{1,600}\.py)"(?::|, line )(\d{1,9})()')
_REFERENCE = re.compile(
    r"""(?<![^\s("'\[<=])([^\s("'\[<=]{1,600}\.py)[:(](\d{1,9})(?::\d+)?(?:: (.+))?"""
)
_ENDS_DIAGNOSTIC = re.compile(r"Traceback|- \[x|[-_=]{5}|20\d\d-|.*Warning:")
_MOST_CONTINUATION_LINES = 8


def continuation(line: Line) -> list[str]:
    """The lines that go on with a compiler's message."""
    rows = []
    for row in filter(None, line.following[:_MOST_CONTINUATION_LINES]):
        if _ENDS_DIAGNOSTIC.match(row):
            break
        rows.append(row)
    return rows


def caret_location(line: Line) -> SourceLine | None:
    """The ``file.py:17:`` and the source that stand above a ``^-- message``."""
    rows = [row.strip() for row in line.preceding if row.strip()][-2:]
    if "^--" not in line.head + line.tail or len(rows) < 2:
        return None
    if found := _ABOVE_CARET.fullmatch(rows[0]):
        return SourceLine(printable(found[1]), int(found[2]), text=quotable(rows[1]))
    return None


def named_location(line: Line) -> SourceLine | None:
    """A ``file.py:17`` in a compiler's message, or in the notes below it."""
    for row in [without_prefix(line.head + line.tail), *continuation(line)]:
        for found in (*_QUOTED_REFERENCE.finditer(row), *_REFERENCE.finditer(row)):
            if is_users_file(found[1]):
                source = found[3] if row.startswith("note:") and found[3] else ""
                return SourceLine(printable(found[1]), int(found[2]), text=quotable(source))
    return None


def reported_location(line: Line) -> SourceLine | None:
    """The kernel line that one of our own reports names below its headline."""
    rows = [row.strip() for row in line.following if row.strip()]
    if not (rows and (found := _OWN_LOCATION.fullmatch(rows[0]))):
        return None
    # The rows have lost the line's number, which looks like the prefix of a Compose service.
    source = re.search(rf"(?<!\d){found[2]} \| (.*)", tidy(line.after[:2000]))
    text = quotable(source[1]) if source else ""
    return SourceLine(printable(found[1]), int(found[2]), printable(found[3] or ""), text)


def pytest_location(line: Line) -> SourceLine | None:
    """pytest's long tracebacks name the line below the exception."""
    if not re.search(r"(?:^| )E ", line.head):
        return None
    for row in line.following:
        if found := _PYTEST_CRASH_LINE.fullmatch(row.rstrip()):
            return (
                SourceLine(printable(found[1]), int(found[2])) if is_users_file(found[1]) else None
            )
        if row.startswith(("___", "---", "===")):
            break
    return None


def traceback_location(line: Line) -> SourceLine | None:
    """The user's innermost frame in the traceback that this line ends."""
    if line.runtime_function:
        return None
    rows = line.preceding
    exceptions = bool(EXCEPTION.match(without_prefix(line.head + line.tail)))
    in_frames = False
    for index in reversed(range(len(rows))):
        row = rows[index]
        frame = _FRAME.match(row) or _PYTEST_FRAME.match(row)
        if frame and not exceptions:
            return None
        if frame and is_users_file(frame[1]):
            source = rows[index + 1] if index + 1 < len(rows) else ""
            if _FRAME.match(source) or EXCEPTION.match(source):
                source = ""
            function = printable(frame[3] or "")
            return SourceLine(printable(frame[1]), int(frame[2]), function, quotable(source))
        in_frames = in_frames or bool(frame)
        is_another_exception = EXCEPTION.match(row) and exceptions
        too_far = not in_frames and len(rows) - index > 2 * _MOST_CONTINUATION_LINES
        if is_another_exception or too_far or row.startswith(("Traceback", "___")):
            return None
        exceptions = exceptions or bool(EXCEPTION.match(row))
    return None
