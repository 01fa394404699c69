"""``psum-accumulate``: adding to PSUM that no matmul started.

``storage.started`` marks the elements whose last writer was a matmul.
Source: ``nki.isa.nc_matmul``, "Accumulation mode".
"""

from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.shadow import marks_of
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core


def is_started(view: View) -> bool:
    """Whether it is known at a glance that a matmul wrote every element last."""
    started = view.storage.started
    if type(started) is not int:
        started = marks_of(started, view)
    return type(started) is int and started == 1


def adds_to(core: Core, view: View, selector: Any, explicit: bool) -> Array | bool:
    """The elements that a matmul adds to; it overwrites the others."""
    started = marks_of(view.storage.started, view, selector) != 0
    if started is True or (started is False and not explicit):
        return started
    if not explicit:
        return started if np.any(started) else False
    written = marks_of(view.storage.undefined, view, selector) != UNWRITTEN
    if not np.all(started | written):
        _report(core, view, "nothing has written", [])
    elif core.generation < 4 and not np.all(started):
        _report(
            core,
            view,
            "an instruction other than a matmul wrote last",
            [
                f"only NeuronCore-v4 can add to such values, and {core.device.name} is older",
                "AWS calls the result undefined, though devices have been seen to get it right "
                "on PSUM that was zeroed",
            ],
        )
    return written


def _report(core: Core, view: View, history: str, notes: list[str]) -> None:
    if core.rehearsing or core.run.faulted:
        return
    storage = view.storage
    if storage.last_write:
        notes.append(f"the tile was last written at {storage.last_write}")
    report(
        "psum-accumulate",
        f"accumulate=True adds to PSUM that {history}",
        "let the first matmul overwrite: pass accumulate=(i > 0), or leave accumulate out",
        evidence=[f"{storage.label} was allocated at {storage.label.site}"],
        notes=notes,
    )
