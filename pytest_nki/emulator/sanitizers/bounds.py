"""The report of an index outside its tensor."""

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.view import Resolved, View
from pytest_nki.emulator.state.findings import fault, rule
from pytest_nki.emulator.state.run import current_core


def report_outside(tensor: View, resolved: "Resolved", where: Array | None, verb: str) -> None:
    outside = np.broadcast_to(~resolved.valid, tensor.shape)
    if where is not None:
        outside = outside & where
    if not outside.any():
        return
    # Count each index once, however many elements it addresses.
    indices = resolved.indices
    indices = indices.reshape((1,) * (outside.ndim - indices.ndim) + indices.shape)
    shared_axes = tuple(axis for axis, size in enumerate(indices.shape) if size == 1)
    outside = np.asarray(outside.any(axis=shared_axes, keepdims=True))
    first = np.unravel_index(outside.argmax(), outside.shape)
    more = int(outside.sum()) - 1
    place = f" in partition {first[0]}" if resolved.indices.ndim else ""
    evidence = f"index {indices[first]}{place} is outside {tensor.storage.label}"
    limit = getattr(tensor.dynamic, "limit", 0)
    if 0 <= indices[first] < limit:
        evidence = (
            f"index {indices[first]}{place} takes the access pattern outside {tensor.storage.label}"
        )
    if more:
        evidence += "; 1 more index is too" if more == 1 else f"; {more:,} more indices are too"
    assert tensor.dynamic is not None
    if not tensor.dynamic.at_runtime:
        rule("static-oob", evidence, "mask the elements that lie past the end")
        return
    subject = "the indices were" if resolved.indices.ndim else "the index was"
    by_dma = current_core().engine == "dma"
    action = "read" if verb == "read" else "wrote"
    fault(
        "NRT_EXEC_OOB",
        f"an indirect {'DMA' if by_dma else 'access'} {action} outside its tensor",
        "clamp the indices" + (", or pass oob_mode=nisa.oob_mode.skip" if by_dma else ""),
        evidence=[evidence],
        notes=[f"{subject} last written at {resolved.written_at}"] if resolved.written_at else [],
    )
