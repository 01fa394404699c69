"""Checks where reports are to go, and writes them there."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.files import write_text

# `--nki-json test_a.py` takes the test file for the report's name.
_SOURCE_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".ini", ".cfg")


def check_destinations(path_by_option: Mapping[str, Path | None]) -> None:
    """Refuse, before any work is done, a report that could not or should not be written."""
    option_by_target: dict[Path, str] = {}
    for option, path in path_by_option.items():
        if path is None:
            continue
        target = Path(os.path.realpath(path))
        if target in option_by_target:
            raise _refusal(option, path, f"{option_by_target[target]} names the same file")
        option_by_target[target] = option
        if target.suffix in _SOURCE_SUFFIXES:
            raise _refusal(option, path, "that is the name of a source file")
        try:
            if target.is_dir():
                raise _refusal(option, path, "it is a folder")
            if path.exists() and not target.is_file():
                raise _refusal(option, path, "it is not a regular file")
            nearest = next(folder for folder in target.parents if folder.exists())
            if not nearest.is_dir():
                raise _refusal(option, path, f"{nearest} is not a folder")
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise _refusal(option, path, error.strerror) from None


def write_report(option: str, path: Path, text: str) -> None:
    try:
        write_text(Path(os.path.realpath(path)), text)
    except OSError as error:
        raise _refusal(option, path, error.strerror) from None


def _refusal(option: str, path: Path, reason: str | None) -> NkiSetupError:
    return setup_error(
        "bad-setting",
        f"{option}: cannot write a report to {path}: {reason}",
        f"name a file in a folder that you can write to: {option}=FILE",
    )
