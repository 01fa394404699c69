"""``sbuf-overflow``, ``psum-overflow``, and tensors too large for HBM or for this host.

These are errors only where no allocator could succeed. Source of the sizes: the architecture
guides of each device.
"""

import os
import weakref
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pytest_nki.core.device import HBM_BYTES
from pytest_nki.core.dtypes import Array
from pytest_nki.core.text import byte_size
from pytest_nki.emulator.memory.storage import (
    PARTITIONS,
    SBUF,
    Label,
    MemoryRegion,
    Watcher,
    partitions_taken,
)
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import refuse, rule, rule_or_refusal
from pytest_nki.emulator.state.run import Core

# No instruction has more operands, so smaller tiles cannot overflow together.
_MOST_OPERANDS = 8
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def capacity_of(core: Core, buffer: MemoryRegion) -> int:
    if buffer is not SBUF:
        return core.device.psum_bytes
    # The legacy compiler's messages count the whole partition.
    return core.device.sbuf_bytes if core.legacy else core.device.usable_sbuf_bytes


def quadrant_share(label: Label) -> float:
    """Tiles of up to 32 or 64 partitions can be stacked in the same columns."""
    return partitions_taken(label.shape[0]) / PARTITIONS


def check_tile(core: Core, label: Label) -> tuple[Watcher, ...]:
    """Check one tile, and return the checks that its accesses need."""
    if label.shape[0] > PARTITIONS:
        rule(
            "tile-shape",
            f"{label} has {label.shape[0]:,} partitions, but {label.buffer.name} has {PARTITIONS}",
            "dimension 0 of a tile is its partitions: loop over tiles of nl.tile_size.pmax rows",
        )
    capacity = capacity_of(core, label.buffer)
    if label.row_bytes > capacity:
        fits_host = label.row_bytes * label.shape[0] < host_limit()
        rule_or_refusal(
            fits_host,
            f"{label.buffer.name}-overflow",
            f"{label} needs {label.row_bytes:,} bytes of each partition, but "
            f"{label.buffer.name} has {capacity:,} on {core.device.name}",
            "split the free dimension into smaller tiles",
        )
        return ()
    if label.shape[0] > PARTITIONS:
        _check_host(label, label.row_bytes * label.shape[0])
    return (_check_operands,) if label.row_bytes * _MOST_OPERANDS > capacity else ()


class _LastChecked:
    call: object = None


def _check_operands(core: Core, view: View, selector: Any) -> None:
    checked = core.part(_LastChecked)
    if checked.call is core.calls[-1]:
        return
    checked.call = _, instruction, *arguments = core.calls[-1]
    storages = {
        each.storage: None
        for argument in arguments
        for each in (argument if isinstance(argument, (list, tuple)) else (argument,))
        if isinstance(each, View) and each.on_chip and each.form.home.placed_at is None
    }
    for buffer in {storage.label.buffer for storage in storages}:
        labels = [storage.label for storage in storages if storage.label.buffer is buffer]
        needed = sum(label.row_bytes * quadrant_share(label) for label in labels)
        if needed > (capacity := capacity_of(core, buffer)) and len(labels) > 1:
            rule(
                f"{buffer.name}-overflow",
                f"the operands of {instruction.name} need {needed:,.0f} bytes of each "
                f"partition at once, but {buffer.name} has {capacity:,} on {core.device.name}",
                "split the free dimension into smaller tiles",
                notes=[f"{each} takes {each.row_bytes:,}, from {each.site}" for each in labels],
                legacy=False,  # its results are temporaries here, but may be in place on a device
            )


class _HbmInUse:
    def __init__(self) -> None:
        self.arguments = 0
        self.allocated = 0

    def release(self, byte_count: int) -> None:
        self.allocated -= byte_count


def reserve_argument(core: Core, label: Label) -> None:
    in_use = core.run.part(_HbmInUse)
    _check_device(core, label, in_use.arguments + label.row_bytes)
    in_use.arguments += label.row_bytes
    _check_host(label, label.row_bytes)


def hbm_memory(core: Core, label: Label) -> Array:
    in_use = core.run.part(_HbmInUse)
    _check_device(core, label, in_use.arguments + in_use.allocated + label.row_bytes)
    _check_host(label, in_use.allocated + label.row_bytes)
    memory = np.zeros(label.shape, label.dtype.dtype)
    if label.row_bytes >= 2**20:
        in_use.allocated += label.row_bytes
        weakref.finalize(memory, in_use.release, label.row_bytes)
    return memory


def _check_device(core: Core, label: Label, total: int) -> None:
    available = HBM_BYTES[core.device.name]
    if total > available:
        refuse(
            "NRT_RESOURCE",
            f"{label} brings the kernel's tensors to {byte_size(total)}, but a "
            f"{core.device.name} device has {byte_size(available)} of HBM",
            "use smaller tensors, or shard them across devices",
        )


def _check_host(label: Label, total: int) -> None:
    if total > host_limit():
        refuse(
            "host-memory",
            f"{label} brings the kernel's tensors to {byte_size(total)}, but the emulator takes "
            f"at most {byte_size(host_limit())}, half of this host's memory",
            "test a smaller shape here, and this one with --nki-backend=neuron",
        )


@cache
def host_limit() -> int:
    """Half of the memory of the host or its container; the checks need the rest."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in _CGROUP_LIMITS:
        try:
            memory = min(memory, int(Path(path).read_text()))
        except (OSError, ValueError):
            continue
    return memory // 2
