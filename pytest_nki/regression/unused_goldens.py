"""Finds goldens that no test reads any more. It only lists them, and errs towards silence."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nki.core.errors import NkiError
from pytest_nki.regression.stored_names import GOLDENS_FOLDER, golden_folder, split_golden_path


@dataclass
class FullRun:
    """What a run that left no test out has seen. Tests are named as in their goldens' files."""

    devices: tuple[str, ...]
    folders: list[Path]  # collected with all that is below them
    used: set[Path]  # shared goldens, also where a device has its own
    passed: dict[Path, set[str]] = field(default_factory=dict)  # by module
    unfinished: dict[Path, set[str]] = field(default_factory=dict)  # skipped, xfailed or failed


def find_unused(run: FullRun) -> list[Path]:
    modules = run.passed.keys() | run.unfinished.keys()
    unused = [path for module in modules for path in _unused_by(module, run)]
    for folder in {module.parent for module in modules} | set(run.folders):
        if any(folder.is_relative_to(top) for top in run.folders):
            unused += _orphans_in(folder)
    return sorted(unused)


def _unused_by(module: Path, run: FullRun) -> Iterator[Path]:
    passed, unfinished = run.passed.get(module, set()), run.unfinished.get(module, set())
    # A test that is skipped for want of parameters stands for all that it has elsewhere.
    families = tuple(name.partition("-NOTSET")[0] for name in unfinished if "-NOTSET" in name)
    for path in golden_folder(module).glob("*.npz"):
        test, shared, device = split_golden_path(path)
        if shared in run.used or test in unfinished or test.startswith(families):
            continue
        # A test that still exists may ask for this golden on another device.
        if test not in passed or (device or _maker_of(path)) in run.devices:
            yield path


def _maker_of(path: Path) -> str | None:
    from pytest_nki.regression.golden_files import read_golden

    try:
        return read_golden(path).origin.device
    except NkiError:
        return None


def _orphans_in(folder: Path) -> Iterator[Path]:
    """Goldens whose test file is gone."""
    store = folder / GOLDENS_FOLDER
    if not store.is_dir():
        return
    stems = {Path(name).stem for name in os.listdir(folder)}
    for of_module in store.iterdir():
        if of_module.name not in stems:
            yield from of_module.glob("*.npz")
