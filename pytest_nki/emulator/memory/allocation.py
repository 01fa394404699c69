"""New tensors."""

from collections import Counter
from dataclasses import dataclass
from math import prod
from sys import _getframe
from typing import Any

from numpy import empty

from pytest_nki.core.dtypes import Array, DType
from pytest_nki.emulator.checks import capacity, nans, overlap, races
from pytest_nki.emulator.checks.definedness import UNWRITTEN
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.findings import refuse
from pytest_nki.emulator.memory.layout import Shape, row_major
from pytest_nki.emulator.memory.storage import (
    ON_CHIP,
    SBUF,
    SHARED_HBM,
    Label,
    MemoryRegion,
    Storage,
    Watcher,
)
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.memory.views import checked_shape, checked_type
from pytest_nki.emulator.state import Core, Site, core_if_running, current_core

_new = object.__new__


@dataclass(slots=True)
class _Plan:
    """A checked request for a tile. A loop makes the same one again and again."""

    shape: object
    dtype: object
    buffer: object
    name: str
    label: Label
    # These repeat the label, whose fields are slower to read.
    sizes: Shape
    element: NkiType
    numpy_dtype: DType
    region: MemoryRegion
    strides: Shape
    on_access: tuple[Watcher, ...]
    after_write: tuple[Watcher, ...]


class _SharedTensors:
    """The matching allocations that the programs of a launch make in shared HBM are one tensor."""

    def __init__(self) -> None:
        self.made: Counter[object] = Counter()
        self.waiting: dict[object, tuple[NkiTensor, int]] = {}


def ndarray(
    shape: Any, dtype: Any, buffer: Any = SBUF, name: str = "", address: Any = None
) -> NkiTensor:
    __tracebackhide__ = True
    core = core_if_running() or current_core()
    frame = _getframe(1)
    site = core.recent_sites.get(frame.f_lasti)
    if site is None or site.code is not frame.f_code:
        site = core.run.site_of(frame)
    plan: _Plan | None = site.plan
    if not (
        plan is not None
        and plan.dtype is dtype
        and plan.buffer is buffer
        and plan.shape == shape
        and plan.name == name
    ):
        label = _label(shape, dtype, buffer, name, site)
        if label.buffer not in ON_CHIP:
            return _in_hbm(core, label)
        plan = site.plan = _Plan(
            tuple(shape) if isinstance(shape, list) else shape,
            dtype,
            buffer,
            name,
            label,
            label.shape,
            label.dtype,
            label.dtype.dtype,
            label.buffer,
            row_major(label.shape),
            capacity.check_tile(core, label),
            nans.watchers(core, label),
        )
    label = plan.label
    if address is not None and (placed := overlap.place(core, label, address)):
        placed.after_write += plan.after_write
        return _whole(placed)
    memory = empty(plan.sizes, plan.numpy_dtype)
    storage = Storage(label, memory, UNWRITTEN)
    storage.stale = True
    storage.before_read = storage.before_write = plan.on_access
    storage.after_write = plan.after_write
    storage.slot = len(core.tile_labels)
    core.tile_labels.append(label)
    core.first_use.append(0)
    core.last_use.append(0)
    tensor = _new(NkiTensor)
    tensor.array = memory
    tensor.storage = storage
    tensor.shape = plan.sizes
    tensor.strides = plan.strides
    tensor.offset = 0
    tensor.dtype = plan.element
    tensor.buffer = plan.region
    tensor.dynamic = None
    tensor.on_chip = tensor.whole = True
    return tensor


def holding(core: Core, name: str, values: Array, dtype: NkiType, site: Site | None) -> NkiTensor:
    """A tensor in shared HBM whose memory is the contiguous array ``values``."""
    label = Label(name, values.shape or (1,), dtype, SHARED_HBM, site, values.nbytes)
    return _watched(core, Storage(label, values, 0))


def _label(shape: Any, dtype: Any, buffer: Any, name: str, site: Site) -> Label:
    if buffer is None:
        buffer = SBUF
    if not isinstance(buffer, MemoryRegion):  # Source: the NKI 0.3 release notes.
        refuse(
            "wrong-buffer",
            f"{buffer!r} is not a buffer",
            "pass nl.sbuf, nl.psum, nl.shared_hbm or nl.private_hbm",
        )
    sizes, element = checked_shape(shape), checked_type(dtype)
    on_chip = buffer in ON_CHIP
    if on_chip and len(sizes) == 1:
        sizes += (1,)
    row_bytes = prod(sizes[1:] if on_chip else sizes) * element.itemsize
    return Label(name or "", sizes, element, buffer, site, row_bytes)


def _in_hbm(core: Core, label: Label) -> NkiTensor:
    programs = prod(core.grid)
    if programs == 1 or label.buffer is not SHARED_HBM:
        return _fresh_in_hbm(core, label)
    shared = core.run.part(_SharedTensors)
    kind = label.name, label.shape, label.dtype
    shared.made[core.program, kind] += 1
    key = kind, shared.made[core.program, kind]
    if key in shared.waiting:
        tensor, takers = shared.waiting.pop(key)
    else:
        tensor, takers = _fresh_in_hbm(core, label), 0
    if takers + 1 < programs:
        shared.waiting[key] = tensor, takers + 1
    return tensor


def _fresh_in_hbm(core: Core, label: Label) -> NkiTensor:
    memory = capacity.hbm_memory(core, label)
    return _watched(core, Storage(label, memory, UNWRITTEN))


def _watched(core: Core, storage: Storage) -> NkiTensor:
    storage.after_write = nans.watchers(core, storage.label)
    if core.run.lnc > 1 and storage.label.buffer is SHARED_HBM:
        races.watch(storage)
    return _whole(storage)


def _whole(storage: Storage) -> NkiTensor:
    label = storage.label
    return NkiTensor(label.shape, label.dtype, storage, label.buffer)
