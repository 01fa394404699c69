"""``fail_on_nan``: a NaN in an output fails the launch, at the line that first made one."""

from typing import Any

import numpy as np

from pytest_nki.core.text import plural
from pytest_nki.emulator.memory.shadow import marks_of
from pytest_nki.emulator.memory.storage import Label, Watcher
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core
from pytest_nki.emulator.state.sites import Site


class _FirstNan:
    def __init__(self) -> None:
        self.made: tuple[Site, str] | None = None
        self.copied: tuple[Site, str] | None = None


def watchers(core: Core, label: Label) -> tuple[Watcher, ...]:
    return (_note_nan,) if core.run.launch.options.fail_on_nan else ()


def _note_nan(core: Core, view: View, selector: Any) -> None:
    first = core.run.part(_FirstNan)
    if first.made or not view.dtype.is_float:
        return
    nans = np.isnan(view.array if selector is None else view.array[selector])
    if not (nans.any() and (nans & (marks_of(view.storage.undefined, view, selector) == 0)).any()):
        return
    _, instruction, *arguments = core.calls[-1]
    text = f"{instruction.name} wrote {plural(int(nans.sum()), 'NaN')} to {view.storage.label}"
    sources = [
        each
        for each in arguments
        if isinstance(each, View) and each.storage is not view.storage and _holds_nan(each)
    ]
    if not sources:
        first.made = core.site, f"{text}, the first that the kernel made"
    elif not first.copied:
        first.copied = core.site, f"{text}, from {sources[0].storage.label}, which came with NaN"


def _holds_nan(tensor: View) -> bool:
    tensor.storage.clear_stale()
    values = tensor.storage.memory if tensor.array is None else tensor.array
    return tensor.dtype.is_float and bool(np.isnan(values).any())


def check_output(core: Core, name: str, tensor: View) -> None:
    if not tensor.dtype.is_float or not (nans := np.isnan(tensor.array)).any():
        return
    first = core.run.part(_FirstNan)
    site, cause = first.made or first.copied or (tensor.storage.last_write or core.site, "")
    index = ", ".join(map(str, np.unravel_index(nans.argmax(), nans.shape)))
    found = f"{name} has {plural(int(nans.sum()), 'NaN')}, the first at [{index}]"
    report(
        "NRT_EXEC_COMPLETED_WITH_NUM_ERR",
        "the kernel produced NaN",
        "look for 0 * inf, inf - inf, or the root or logarithm of a negative number",
        evidence=[cause, found] if cause else [found],
        site=site,
    )
