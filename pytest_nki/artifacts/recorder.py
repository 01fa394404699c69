"""Gathers one test's evidence in bounded memory, then keeps or discards it."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_nki.artifacts import kept_format
from pytest_nki.artifacts.inventory import files_below
from pytest_nki.artifacts.kept_format import KeptMismatch, Origin
from pytest_nki.artifacts.launch_slot import LaunchSlot
from pytest_nki.artifacts.outputs import (
    follow,
    origin_in_copy,
    origin_of_copy,
    origin_of_rows,
    origin_of_view,
    same_bits,
)
from pytest_nki.artifacts.run_folder import RunFolder
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import Array
from pytest_nki.core.launcher import Mismatch
from pytest_nki.core.text import plural

if TYPE_CHECKING:
    from pytest_nki.artifacts.writing import TestWriter

MAX_LAUNCHES = 32
MAX_MISMATCHES = 8
MAX_BYTES = 64 * 1024**2

_NAMED_CONTENTS = 4


class Recorder:
    def __init__(self, run: RunFolder, test_id: str, name: str) -> None:
        self._run = run
        self._test_id = test_id
        self._name = name
        self._folder: Path | None = None
        self._launch_folders: dict[int, Path] = {}
        self._slots: list[LaunchSlot] = []
        self._mismatches: list[tuple[KeptMismatch, Mismatch]] = []
        self._launch_count = 0
        self._mismatch_count = 0
        self._writer: TestWriter | None = None
        self.failed_in_own_code = False  # so a replay that passes does not show that it is mended

    @property
    def folder(self) -> Path:
        """The test's folder. Reading this reserves it, so that the name stays true."""
        __tracebackhide__ = True
        if self._folder is None:
            self._folder = self._run.new_test_folder(self._name, self._test_id)
        return self._folder

    @property
    def ran_out_of_room(self) -> bool:
        return self._writer is not None and bool(self._writer.left_out)

    @property
    def size(self) -> int:
        """The bytes of the launches' arrays that are in memory."""
        return sum(slot.size for slot in self._slots)

    def has_launch_with(self, fault: Diagnostic) -> bool:
        records = [slot.record for slot in self._slots if slot.record]
        return any(each is fault for record in records for each in record.diagnostics)

    def next_launch(self) -> LaunchSlot:
        self._make_room()
        self._launch_count += 1
        self._slots.append(LaunchSlot(self._launch_count, self._launch_folder))
        return self._slots[-1]

    def note_mismatch(self, mismatch: Mismatch) -> tuple[LaunchSlot, Origin] | None:
        """Gives the launch that made the compared array, if it is known, and the way to it."""
        self._mismatch_count += 1
        kept = KeptMismatch(
            self._mismatch_count,
            mismatch.record.label,
            mismatch.rtol,
            mismatch.atol,
            mismatch.equal_nan,
            self._origin_of(mismatch.actual),
        )
        copied = replace(mismatch, actual=mismatch.actual.copy(), expected=mismatch.expected.copy())
        # The latest stay: a test that shrinks its failure ends on the smallest one.
        self._mismatches = [*self._mismatches[1 - MAX_MISMATCHES :], (kept, copied)]
        for slot in self._slots:
            if kept.origin is not None and kept.origin.launch == slot.number:
                slot.is_evidence = True
                return slot, kept.origin
        return None

    def keep(self, report_text: str, *, failed: bool = True) -> Path:
        """Write the test's folder, or add to it. Raises ``artifacts-unwritable``."""
        __tracebackhide__ = True
        from pytest_nki.artifacts.writing import TestWriter

        slots, mismatches = self._slots, self._mismatches
        self._slots, self._mismatches = [], []
        self._writer = writer = self._writer or TestWriter(
            self.folder, self._test_id, self._run.arrays
        )
        with self._run.writing():
            try:
                writer.add(slots, mismatches)
                writer.finish(
                    report_text,
                    failed,
                    self.failed_in_own_code,
                    self._launch_count,
                    self._mismatch_count,
                )
            finally:
                writer.take_inventory(self._launch_folders.values())
        return self.folder

    def contents(self) -> str:
        """The files that back ends left in the test's folder, in a few words."""
        try:
            files = [file for path in self._launch_folders.values() for file in files_below(path)]
        except OSError:
            return ""
        names = list(dict.fromkeys(f.name for f in files if f.name not in kept_format.LAUNCH_FILES))
        names.sort(key=lambda name: not name.endswith((".neff", ".log")))
        more = len(names) - _NAMED_CONTENTS
        return ", ".join(names[:_NAMED_CONTENTS] + [plural(more, "other file")] * (more > 0))

    def discard(self) -> None:
        """Forget the test, and remove its folder unless it was kept."""
        self._slots, self._mismatches = [], []
        if self._folder is not None and self._writer is None:
            while self._launch_folders:
                shutil.rmtree(self._launch_folders.popitem()[1], ignore_errors=True)
            with contextlib.suppress(OSError):
                self._folder.rmdir()
            self._folder = None

    def _launch_folder(self, number: int) -> Path:
        __tracebackhide__ = True
        if number not in self._launch_folders:
            folder = self.folder / kept_format.launch_folder_name(number)
            with self._run.writing():
                folder.mkdir(parents=True, exist_ok=True)
            self._launch_folders[number] = folder
        return self._launch_folders[number]

    def _make_room(self) -> None:
        """Drop the oldest launches, clean ones first. The last one may yet be compared."""
        slots = self._slots
        while len(slots) > 1 and (
            len(slots) >= MAX_LAUNCHES or sum(slot.size for slot in slots[:-1]) > MAX_BYTES
        ):
            earlier = slots[:-1]
            slots.remove(next((slot for slot in earlier if not slot.is_evidence), earlier[0]))

    def _origin_of(self, actual: Array) -> Origin | None:
        for propose in (origin_of_view, origin_of_copy, origin_in_copy, origin_of_rows):
            for slot in reversed(self._slots):
                for name, output in slot.live_outputs.items():
                    origin = propose(actual, slot.number, name, output)
                    found = follow(origin, slot.outputs[name], actual) if origin else None
                    if found is not None and same_bits(found, actual):
                        return origin
        return None
