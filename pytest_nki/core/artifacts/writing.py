"""Writes a kept test folder."""

import contextlib
import functools
import json
import platform
import shutil
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

import pytest_nki
from pytest_nki.core.array_files import save_arrays
from pytest_nki.core.artifacts import kept_format
from pytest_nki.core.artifacts.kept_format import KeptMismatch, KeptTest
from pytest_nki.core.artifacts.launch_slot import LaunchSlot
from pytest_nki.core.dtypes import Array
from pytest_nki.core.files import safe_name, write_text
from pytest_nki.core.launcher import Mismatch
from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.text import plural, printable
from pytest_nki.core.transport.packed import is_numeric

Mismatches = Sequence[tuple[KeptMismatch, Mismatch]]


def describe_test(
    test_id: str, failed: bool, slots: Sequence[LaunchSlot], mismatches: Mismatches
) -> KeptTest:
    settings: dict[str, Any] = next(
        (to_plain(slot.settings) for slot in slots if slot.settings), {}
    )
    return KeptTest(
        test_id,
        failed,
        root=settings.get("root", ""),
        settings=settings,
        versions=_versions(),
        launches=[slot.record for slot in slots if slot.record],
        mismatches=[kept for kept, _ in mismatches],
    )


def write_kept_test(
    folder: Path, test: KeptTest, report: str, slots: Sequence[LaunchSlot], mismatches: Mismatches
) -> Iterator[Path]:
    """Yield each path as it is written. ``test.json`` comes last: it marks the folder as whole."""
    yield _write(folder / kept_format.REPORT_FILE, printable(report.rstrip() + _omissions(test)))
    sources: dict[str, str] = {}
    for slot in slots:
        if slot.record:
            launch_folder = folder / kept_format.launch_folder_name(slot.number)
            yield launch_folder
            _write_launch(launch_folder, slot)
            if slot.manifest:
                call = _with_source_names(slot.manifest, test.root, sources)
                _write(launch_folder / kept_format.CALL_FILE, json.dumps(call))
    for name, text in sources.items():
        path = folder / kept_format.SOURCE_FOLDER / name
        write_text(path, text)
        yield path
    for kept, mismatch in mismatches:
        path = folder / kept_format.mismatch_file_name(kept.number)
        _save(path, {"actual": mismatch.actual, "expected": mismatch.expected})
        yield path
    header = {"format": kept_format.FORMAT, "version": kept_format.VERSION}
    yield _write(folder / kept_format.TEST_FILE, json.dumps(header | to_plain(test), indent=1))


def _write(path: Path, text: str) -> Path:
    write_text(path, text + "\n")
    return path


def _save(path: Path, arrays: dict[str, Array]) -> None:
    save_arrays(path, {name: array for name, array in arrays.items() if is_numeric(array.dtype)})


def _write_launch(folder: Path, slot: LaunchSlot) -> None:
    _save(folder / kept_format.INPUTS_FILE, slot.inputs)
    _save(folder / kept_format.OUTPUTS_FILE, slot.outputs)
    if slot.operands:
        _save(folder / kept_format.OPERANDS_FILE, slot.operands)
    if instructions := slot.history():
        _write(folder / kept_format.INSTRUCTIONS_FILE, printable("\n".join(instructions)))
    if slot.loaded_neff and slot.loaded_neff.is_file():
        shutil.copyfile(slot.loaded_neff, folder / kept_format.LOADED_NEFF_FILE)


def _with_source_names(
    manifest: dict[str, Any], root: str, sources: dict[str, str]
) -> dict[str, Any]:
    """Move each file's text out of the manifest and into ``sources``, where people can read it."""
    files = []
    for file in manifest["files"]:
        name = _source_name(file["path"], root)
        while sources.setdefault(name + kept_format.SOURCE_SUFFIX, file["text"]) != file["text"]:
            name += "+"
        files.append({"path": file["path"], "kept_as": name + kept_format.SOURCE_SUFFIX})
    return manifest | {"files": files}


def _source_name(path: str, root: str) -> str:
    original = PurePath(path)
    if root and original.is_relative_to(root) and ".." not in original.parts:
        return original.relative_to(root).as_posix()
    return f"{safe_name(str(original.parent)[-60:])}/{safe_name(original.name)}"


def _omissions(test: KeptTest) -> str:
    lines = [
        f"launch {launch.number} cannot be replayed: {launch.not_replayable}"
        for launch in test.launches
        if launch.not_replayable
    ]
    if test.dropped_launches:
        dropped = plural(test.dropped_launches, "earlier launch", "earlier launches")
        lines.append(f"not kept, to bound memory: {dropped}")
    if test.dropped_mismatches:
        dropped = plural(test.dropped_mismatches, "earlier mismatch", "earlier mismatches")
        lines.append(f"not kept, to bound memory: {dropped}")
    return "".join(f"\n\n{line}" for line in lines)


@functools.cache
def _versions() -> dict[str, str]:
    versions = {
        "pytest-nki": pytest_nki.__version__,
        "python": platform.python_version(),
        "host": f"{platform.system()} {platform.machine()}",
    }
    for name in ("numpy", "ml_dtypes", "pytest"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
