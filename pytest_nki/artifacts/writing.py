"""Writes a kept test folder."""

import contextlib
import functools
import json
import platform
import shutil
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path, PurePath

import pytest_nki
from pytest_nki.artifacts import kept_format
from pytest_nki.artifacts.array_store import ArrayStore, no_room
from pytest_nki.artifacts.inventory import files_below, write_inventory
from pytest_nki.artifacts.kept_format import KeptMismatch, KeptTest
from pytest_nki.artifacts.launch_slot import LaunchSlot
from pytest_nki.core.dtypes import Array
from pytest_nki.core.files import safe_name, write_text
from pytest_nki.core.launcher import Mismatch
from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.text import plural, printable
from pytest_nki.transport.packed import is_numeric


class TestWriter:
    """A test can fail more than once, in subtests or in its teardown, and adds to its folder."""

    __test__ = False

    def __init__(self, folder: Path, test_id: str, store: ArrayStore) -> None:
        self._store = store
        self.left_out: list[str] = []  # for want of room in the run's folder
        self._folder = folder
        self._test = KeptTest(test_id, False, _versions(), launches=[], mismatches=[])
        self._reports: list[str] = []
        self._sources: dict[str, str] = {}
        self._written: list[Path] = []
        self._other_bytes = 0

    def add(
        self, slots: Iterable[LaunchSlot], mismatches: Iterable[tuple[KeptMismatch, Mismatch]]
    ) -> None:
        for slot in slots:
            if slot.record:
                self._test.settings = self._test.settings or to_plain(slot.settings)
                self._add_launch(slot)
                self._test.launches.append(slot.record)
        for kept, mismatch in mismatches:
            path = self._folder / kept_format.mismatch_file_name(kept.number)
            compared = {"actual": mismatch.actual, "expected": mismatch.expected}
            kept.has_arrays = self._save({path: compared}, f"mismatch {kept.number}")
            self._test.mismatches.append(kept)

    def finish(
        self, report: str, failed: bool, in_own_code: bool, launch_count: int, mismatch_count: int
    ) -> None:
        test = self._test
        test.failed |= failed
        test.failed_in_own_code = in_own_code
        test.dropped_launches = launch_count - len(test.launches)
        test.dropped_mismatches = mismatch_count - len(test.mismatches)
        self._reports.append(report.rstrip())
        text = printable("\n\n".join([*self._reports, *_omissions(test, self.left_out)]))
        write_text(self._claim(kept_format.REPORT_FILE), text + "\n")
        # Last, since it marks the folder as whole.
        record = {"format": kept_format.FORMAT, "version": kept_format.VERSION} | to_plain(test)
        write_text(self._claim(kept_format.TEST_FILE), json.dumps(record, indent=1) + "\n")

    def take_inventory(self, launch_folders: Iterable[Path]) -> None:
        ours = list(dict.fromkeys([*self._written, *launch_folders]))
        write_inventory(self._folder, ours)
        others = {file for path in ours for file in files_below(path) if file.suffix != ".npz"}
        size = sum(file.lstat().st_size for file in others)
        self._store.take_room(size - self._other_bytes, regardless=True)
        self._other_bytes = size

    def _save(self, files: dict[Path, dict[str, Array]], whose: str) -> bool:
        numeric = {
            path: {name: array for name, array in arrays.items() if is_numeric(array.dtype)}
            for path, arrays in files.items()
        }
        if (written := self._store.save(numeric)) is None:
            self.left_out.append(whose)
            return False
        self._written += written
        return True

    def _claim(self, name: str) -> Path:
        self._written.append(self._folder / name)
        return self._written[-1]

    def _add_launch(self, slot: LaunchSlot) -> None:
        folder = self._claim(kept_format.launch_folder_name(slot.number))
        manifest = slot.manifest()
        arrays = {
            folder / kept_format.INPUTS_FILE: slot.inputs,
            folder / kept_format.OUTPUTS_FILE: slot.outputs,
        }
        if slot.operands:
            arrays[folder / kept_format.OPERANDS_FILE] = slot.operands
        if not self._save(arrays, f"launch {slot.number}") and slot.record:
            slot.record.not_replayable = f"its arrays were left out, as {no_room()}"
        folder.mkdir(exist_ok=True)
        if instructions := slot.history():
            text = printable("\n".join(instructions))
            write_text(folder / kept_format.INSTRUCTIONS_FILE, text + "\n")
        if slot.loaded_neff and slot.loaded_neff.is_file():
            shutil.copyfile(slot.loaded_neff, folder / kept_format.LOADED_NEFF_FILE)
        elif slot.neff and slot.neff.is_file() and not (folder / kept_format.NEFF_FILE).exists():
            shutil.copyfile(slot.neff, folder / kept_format.NEFF_FILE)
        if manifest:
            files = [self._add_source(**file) for file in manifest["files"]]
            write_text(folder / kept_format.CALL_FILE, json.dumps(manifest | {"files": files}))

    def _add_source(self, path: str, text: str) -> dict[str, str]:
        """A file's text moves out of the manifest, to where people can read it."""
        stem = _source_name(path, self._test.settings["root"])
        while self._sources.get(stem, text) != text:
            stem += "+"
        name = f"{kept_format.SOURCE_FOLDER}/{stem}{kept_format.SOURCE_SUFFIX}"
        if stem not in self._sources:
            self._sources[stem] = text
            write_text(self._claim(name), text)
        return {"path": path, "kept_as": name, "sha256": kept_format.source_checksum(text)}


def _source_name(path: str, root: str) -> str:
    original = PurePath(path)
    if root and original.is_relative_to(root) and ".." not in original.parts:
        return original.relative_to(root).as_posix()
    return f"{safe_name(str(original.parent)[-60:])}/{safe_name(original.name)}"


def _omissions(test: KeptTest, left_out: list[str]) -> list[str]:
    lines = [
        f"launch {launch.number} cannot be replayed: {launch.not_replayable}"
        for launch in test.launches
        if launch.not_replayable
    ]
    if test.dropped_launches:
        dropped = plural(test.dropped_launches, "earlier launch", "earlier launches")
        lines.append(f"not kept, to bound memory: {dropped}")
    if left_out:
        lines.append(f"not kept: the arrays of {', '.join(left_out)}, as {no_room()}")
    if test.dropped_mismatches:
        dropped = plural(test.dropped_mismatches, "earlier mismatch", "earlier mismatches")
        lines.append(f"not kept, to bound memory: {dropped}")
    return lines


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
