"""Names and writes stored files, so that no reader, and no crash, ever sees half of one."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import setup_error

_LONGEST_NAME = 80


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write aside, then rename over ``path``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with aside.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))


def safe_name(text: str) -> str:
    """A short, portable file name. Different texts get different names, even ignoring case."""
    readable = re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:_LONGEST_NAME]
    if text and readable == text == text.lower():
        return readable
    digest = hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:8]
    return f"{readable}+{digest}"


def refuse_lfs_pointer(path: Path) -> None:
    """A checkout without Git LFS leaves a short text in place of each file that LFS stores."""
    with suppress(OSError), path.open("rb") as stream:
        if stream.read(64).startswith(b"version https://git-lfs"):
            raise setup_error(
                "bad-stored-file",
                f"cannot read {display_path(path)}: it is a Git LFS pointer",
                "fetch its data with `git lfs pull`",
            ) from None
