"""Lists a runtime core dump. It was written after a fault, so no part of it is trusted."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal

from pytest_nki.core.text import byte_size, plural, printable

MOST_ENTRIES = 2000
DEEPEST_FOLDER = 4
MOST_LOGS = 64
TAIL_BYTES = 256 * 1024

FileKind = Literal["core state", "collectives state", "log", "other"]
FileState = Literal["ok", "empty", "cut short", "unreadable", "link", "not a file", "too deep"]

_CORE_STATE = re.compile(r"-nd([0-9]+)-(nc|cc-core-)([0-9]+)-pid-")
_REMARKS = {
    "link": "a link, not followed",
    "not a file": "not a regular file, left alone",
    "too deep": "a folder nested too deep, left alone",
}


@dataclass(frozen=True)
class DumpFile:
    name: str
    kind: FileKind
    state: FileState
    size: int = 0
    core: str | None = None

    def __str__(self) -> str:
        if self.state in _REMARKS:
            return printable(f"{self.name}: {_REMARKS[self.state]}")
        what = f"{self.kind} of {self.core}" if self.core else self.kind
        size = [byte_size(self.size)] if self.size else []
        state = [] if self.state == "ok" else [self.state]
        return printable(f"{self.name}: {', '.join([what, *size, *state])}")


@dataclass
class CoreDump:
    """``log_tail`` joins the ends of the log files; ``problems`` says what is missing or broken."""

    folder: Path
    files: list[DumpFile] = field(default_factory=list)
    log_tail: str = ""
    problems: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return "; ".join(([plural(len(self.files), "file")] if self.files else []) + self.problems)


def read_dump(folder: str | os.PathLike[str]) -> CoreDump:
    """Never raises: a broken or absent dump must not hide the error that caused it."""
    dump = CoreDump(Path(folder))
    try:
        entries = list(islice(_walk(dump.folder, DEEPEST_FOLDER), MOST_ENTRIES + 1))
    except FileNotFoundError:
        dump.problems.append("none was written")
        return dump
    except (OSError, ValueError) as error:
        dump.problems.append(f"the folder cannot be read: {getattr(error, 'strerror', error)}")
        return dump

    tails: list[str] = []
    logs = 0
    for path, state, size in sorted(entry for entry in entries[:MOST_ENTRIES] if entry):
        kind, core = _identify(path.name)
        logs += kind == "log" and state == "ok"
        if kind == "log" and state == "ok" and logs <= MOST_LOGS:
            tail, state = _read_tail(path)
            tails.append(tail)
        dump.files.append(DumpFile(str(path.relative_to(dump.folder)), kind, state, size, core))
    dump.log_tail = "\n".join(filter(None, tails))
    dump.problems += _problems(dump.files)
    if logs > MOST_LOGS:
        dump.problems.append(f"only the first {MOST_LOGS} logs were read")
    if len(entries) > MOST_ENTRIES:
        dump.problems.append(f"the listing stops at the limit of {MOST_ENTRIES:,} entries")
    return dump


def _walk(folder: Path, depth: int) -> Iterator[tuple[Path, FileState, int] | None]:
    """Yields None for each folder, so that folders count towards the limit too."""
    with os.scandir(folder) as listing:
        for entry in listing:
            path = Path(entry.path)
            try:
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    yield path, "ok" if status.st_size else "empty", status.st_size
                elif not stat.S_ISDIR(status.st_mode):
                    yield path, "link" if stat.S_ISLNK(status.st_mode) else "not a file", 0
                elif depth:
                    yield None
                    yield from _walk(path, depth - 1)
                else:
                    yield path, "too deep", 0
            except OSError:
                yield path, "unreadable", 0


def _identify(name: str) -> tuple[FileKind, str | None]:
    if name.endswith(".log") or name == "log-neuron-cc.txt":
        return "log", None
    if found := _CORE_STATE.search(name):
        if found[2] == "nc":
            return "core state", f"nd{found[1]}:nc{found[3]}"
        return "collectives state", f"nd{found[1]}:cc{found[3]}"
    return "other", None


def _read_tail(path: Path) -> tuple[str, FileState]:
    try:
        # The file may have become a link or a pipe since it was listed.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            start = max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES)
            file.seek(start)
            data = file.read(TAIL_BYTES)
    except OSError:
        return "", "unreadable"
    whole = data.endswith((b"\n", b"\n\0")) and (
        data.rfind(b"[ cut here ]") <= data.rfind(b"[ cut to here ]")
    )
    if start:
        data = data.partition(b"\n")[2] or data
    text = data.replace(b"\0", b"").decode("utf-8", "replace")
    return printable("\n".join(text.splitlines())), "ok" if whole else "cut short"


def _problems(files: list[DumpFile]) -> Iterator[str]:
    if not files:
        yield "the folder is empty"
        return
    for state in ("empty", "cut short", "unreadable"):
        if count := sum(file.state == state for file in files):
            yield f"{count:,} {state}"
    if count := sum(file.state in _REMARKS for file in files):
        yield f"{count:,} left alone"
    kinds = {file.kind for file in files if file.state not in _REMARKS}
    if "log" not in kinds:
        yield "no log"
    if "core state" not in kinds:
        yield "no core state"
