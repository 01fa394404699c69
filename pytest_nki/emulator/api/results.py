"""What a kernel returns, as arrays."""

from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.nesting import map_leaves, named_leaves
from pytest_nki.emulator.api.profiler import check_regions_closed
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.isa.scalars import check_not_accessed_as_scalar
from pytest_nki.emulator.machine.access import load
from pytest_nki.emulator.memory.storage import SHARED_HBM, Storage
from pytest_nki.emulator.state.findings import refuse, report
from pytest_nki.emulator.state.run import Core
from pytest_nki.emulator.state.versions import holds


def returned_tensors(core: Core, returned: Any) -> list[NkiTensor]:
    """The tensors in a return value, in order, once they are fit to be outputs."""
    check_regions_closed(core)
    tensors: list[NkiTensor] = []
    span = releases.OUTPUT_NEEDS_SHARED_HBM
    for _, tensor in named_leaves(returned):
        if isinstance(tensor, np.ndarray):
            refuse("wrong-buffer", "the kernel returns a NumPy array, not a tensor in shared HBM")
        if not isinstance(tensor, NkiTensor):
            continue
        if tensor.dynamic is not None:
            refuse("wrong-buffer", "the kernel returns an indirect view, not a tensor")
        if not tensor.storage.nbytes:
            load(core, tensor)  # reports why it has no memory
        tensor.storage.clear_stale()
        tensors.append(tensor)
        check_not_accessed_as_scalar(core, tensor)
        # Source: the NKI migration guide, "Output tensors must use nl.shared_hbm".
        is_private = tensor.buffer is not SHARED_HBM and not core.legacy
        if tensor.on_chip or (is_private and holds(span)):
            report(
                "wrong-buffer",
                f"the kernel returns {tensor.storage.label}, which is in {tensor.buffer.name}",
                "allocate outputs with buffer=nl.shared_hbm, and store into them",
                notes=[] if tensor.on_chip else [f"an output in nl.hbm is refused {span}"],
                severity="warning" if core.legacy else "error",
                site=tensor.storage.label.site,
            )
    if not tensors and core.calls and not core.legacy:
        # Source: two public reports that the compiler refuses this. AWS's docs do not say so.
        report(
            "unwritten-output",
            "the kernel returns no tensor, which the compiler is reported to refuse",
            "return the output, or the argument that the kernel writes",
            severity="warning",
            site=core.site,
        )
    return tensors


def as_arrays(returned: Any) -> Any:
    handed_out: set[Storage] = set()

    def array_of(tensor: Any) -> Any:
        if not isinstance(tensor, NkiTensor):
            return tensor
        storage, array = tensor.storage, tensor.array
        own = storage.label.site is not None and storage not in handed_out
        handed_out.add(storage)
        return array if own and tensor.form.whole and array.flags.c_contiguous else array.copy()

    return map_leaves(returned, array_of)
