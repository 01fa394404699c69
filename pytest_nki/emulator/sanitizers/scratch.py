"""Trn1 and Inf2 have shared HBM only for a kernel's inputs and outputs.

Source: three projects' reports of "Shared memory is only supported on trn2".
"""

from collections.abc import Iterable
from typing import Any

from pytest_nki.emulator.memory.storage import SHARED_HBM, Label, Watcher
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core


class _ReadBack(set[int]):
    """The slots of the tensors in shared HBM that the kernel allocates and then reads."""


def watchers(core: Core, label: Label) -> tuple[Watcher, ...]:
    is_suspect = core.generation == 2 and label.buffer is SHARED_HBM and not core.legacy
    return (_note_read,) if is_suspect else ()


def _note_read(core: Core, view: View, selector: Any) -> None:
    core.part(_ReadBack).add(view.storage.slot)


def check_scratch(core: Core, returned: Iterable[View]) -> None:
    for slot in sorted(core.part(_ReadBack) - {each.storage.slot for each in returned}):
        label = core.run.labels[slot]
        report(
            "unsupported-on-device",
            f"{label} is in shared HBM and is not returned, but {core.device.name} has shared HBM "
            "only for inputs and outputs",
            "allocate scratch with buffer=nl.private_hbm",
            site=label.site,
        )
