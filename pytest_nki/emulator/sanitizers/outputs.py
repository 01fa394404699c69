"""``unwritten-output``, and garbage that reaches an output."""

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.shadow import marks_of
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers import nans
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN, report_garbage
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core

_MOST_ORIGINS = 5


def check_output(core: Core, name: str, tensor: View) -> None:
    """Check a returned tensor, or an argument that the kernel wrote."""
    found = marks_of(tensor.storage.undefined, tensor)
    if not isinstance(found, int) or found:
        title = _title(name, tensor)
        marks = np.broadcast_to(found, tensor.shape)
        if (unwritten := marks == UNWRITTEN).any():
            _report_unwritten(core, tensor, title, unwritten)
        for _ in range(_MOST_ORIGINS):
            mark = int(marks.max())
            if mark <= UNWRITTEN:
                break
            garbage = marks == mark
            report_garbage(core, mark, "an output", f"{title} holds it in {_region(garbage)}")
            marks = np.where(garbage, 0, marks)
    if core.run.launch.options.fail_on_nan:
        nans.check_output(core, _title(name, tensor), tensor)


def _title(name: str, tensor: View) -> str:
    label = tensor.storage.label
    return f"{name}, {label}," if label.site else f"the argument {label}"


def _report_unwritten(core: Core, tensor: View, title: str, unwritten: Array) -> None:
    storage = tensor.storage
    notes = [f"it was last written at {storage.last_write}"] if storage.last_write else []
    slot, run = storage.slot, core.run
    data_decide = slot in run.written_dynamically or slot < run.slots_before_skipped_code
    if data_decide:
        notes.append("an indirect store or a dynamic loop writes it, so the data decide how much")
    report(
        "unwritten-output",
        f"{'part of an' if storage.last_write else 'an'} output is never written",
        "store every element; look for a loop that stops short of a ragged last tile"
        if storage.last_write
        else "store the result into it with nisa.dma_copy",
        evidence=[f"{title} is unwritten in {_region(unwritten)}"],
        notes=notes,
        severity="warning" if data_decide else "error",
        site=storage.label.site,
    )


def _region(mask: Array) -> str:
    """The smallest box around the elements, and how many they are."""
    bounds, box_size = [], 1
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        hit = np.flatnonzero(mask.any(axis=others))
        bounds.append(f"{hit[0]}:{hit[-1] + 1}")
        box_size *= int(hit[-1] + 1 - hit[0])
    count = np.count_nonzero(mask)
    share = f"{count:,} of {mask.size:,} elements"
    box = f"[{', '.join(bounds)}]"
    return f"{box}, {share}" if count == box_size else f"{share}, all within {box}"
