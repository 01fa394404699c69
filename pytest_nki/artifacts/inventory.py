"""Lists the files that we wrote in a folder, so that pruning deletes those and no others."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_nki.core.files import write_text

_NAME = ".written.json"


def files_below(path: Path) -> Iterator[Path]:
    """``path`` if it is a file, else every file below it. Links are listed, never followed."""
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from files_below(child)
    elif os.path.lexists(path):
        yield path


def write_inventory(folder: Path, ours: Iterable[Path]) -> None:
    files = (file for path in ours for file in files_below(path))
    stamps = {file.relative_to(folder).as_posix(): _stamp(file) for file in files}
    write_text(folder / _NAME, json.dumps(stamps))


def remove_inventoried(folder: Path) -> None:
    """Delete the listed files that nobody has changed, then the folders that this empties."""
    try:
        stamps = json.loads((folder / _NAME).read_bytes())
    except (OSError, ValueError):
        return
    if not isinstance(stamps, dict):
        return
    for file in files_below(folder):
        if stamps.get(file.relative_to(folder).as_posix()) == _stamp(file):
            file.unlink()
    (folder / _NAME).unlink()
    for parent, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(parent)


def _stamp(file: Path) -> list[int]:
    status = file.lstat()
    return [status.st_size, status.st_mtime_ns]
