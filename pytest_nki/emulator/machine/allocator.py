"""New storages, each with the checks that must watch it."""

from collections import Counter, deque
from math import prod
from sys import getrefcount
from typing import Any

from numpy import empty

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.memory.forms import whole_form
from pytest_nki.emulator.memory.storage import SHARED_HBM, Label, Storage
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers import capacity, loop_edges, nans, overlap, races, scratch
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN
from pytest_nki.emulator.state.run import RECENT_CALLS, Core, Run
from pytest_nki.emulator.state.sites import Site

_new = object.__new__
_LARGEST_REUSED_BYTES = 2**14


class TileRequest:
    """A checked request for a tile. A loop makes the same one again and again."""

    __slots__ = ("after_write", "form", "label", "made", "on_access", "row_bytes")

    def __init__(self, core: Core, label: Label) -> None:
        self.label = label
        self.row_bytes = label.row_bytes
        self.form = whole_form(label)
        self.on_access = capacity.check_tile(core, label)
        self.after_write = nans.watchers(core, label)
        is_small = self.form.layout.nbytes <= _LARGEST_REUSED_BYTES
        # Its latest tiles, the oldest first. The last few calls keep theirs in use.
        self.made: deque[Any] = deque(maxlen=RECENT_CALLS + 2 if is_small else 0)


class _SharedTensors:
    """The matching allocations that the programs of a launch make in shared HBM are one tensor."""

    def __init__(self) -> None:
        self.made: Counter[object] = Counter()
        self.waiting: dict[object, tuple[View, int]] = {}


def new_tile(core: Core, request: TileRequest) -> Any:
    """Making a small tile costs more than computing it, so one that nothing refers to is reused.

    The references that are left are the deque's, the tile's, the storage's and `getrefcount`'s.
    """
    made, labels = request.made, core.run.labels
    if (
        made
        and getrefcount(made[0]) == 2
        and getrefcount((tile := made[0]).storage) == 2
        and getrefcount(tile.array) == 3
    ):
        made.rotate(-1)
        storage = tile.storage
    else:
        form = request.form
        tile = _new(core.tensor_type)
        tile.storage = storage = _new(Storage)
        tile.array = storage.memory = empty(form.shape, form.numpy_dtype)
        tile.form, tile.offset, tile.dynamic = form, 0, None
        storage.label = request.label
        made.append(tile)
    storage.slot = len(labels)
    storage.undefined = UNWRITTEN
    storage.started = 0
    storage.last_write = None
    storage.stale = True
    storage.before_read = storage.before_write = request.on_access
    storage.after_write = request.after_write
    if core.is_attended and core.dynamic_loops:
        loop_edges.watch_new_tile(core, storage)
    labels.append(request.label)
    core.allocated_bytes += request.row_bytes
    return tile


def placed_tile(core: Core, request: TileRequest, address: tuple[int, int]) -> Any:
    run, label = core.run, request.label
    slot = len(run.labels)
    tile = overlap.placed(core, label, request.form, slot, address)
    if tile is None:
        return new_tile(core, request)
    run.labels.append(label)
    run.addresses[slot] = address
    if request.after_write:
        tile.storage.after_write += request.after_write
    return tile


def forget_tiles(run: Run) -> None:
    """The launch is over. Its tiles go now, and not at some later collection of cycles."""
    for site in run.sites.values():
        site.request, site.requested, site.requests = None, None, ()


def in_hbm(core: Core, label: Label) -> Any:
    programs = prod(core.grid)
    if programs == 1 or label.buffer is not SHARED_HBM:
        tensor = _watched(core, label, capacity.hbm_memory(core, label), UNWRITTEN)
        tensor.storage.before_read += scratch.watchers(core, label)
        return tensor
    shared = core.run.part(_SharedTensors)
    kind = label.name, label.shape, label.dtype.name
    shared.made[core.program, kind] += 1
    key = kind, shared.made[core.program, kind]
    if key in shared.waiting:
        tensor, takers = shared.waiting.pop(key)
    else:
        tensor, takers = _watched(core, label, capacity.hbm_memory(core, label), UNWRITTEN), 0
    if takers + 1 < programs:
        shared.waiting[key] = tensor, takers + 1
    return tensor


def holding(core: Core, name: str, values: Array, dtype: NkiType, site: Site | None) -> Any:
    """A tensor in shared HBM whose memory is the contiguous array ``values``."""
    label = Label(name, values.shape or (1,), dtype, SHARED_HBM, site, values.nbytes)
    tensor = _watched(core, label, values, 0)
    if core.run.recorder:
        core.run.recorder.holds(tensor.storage)
    return tensor


def registered(core: Core, label: Label, memory: Array, undefined: int) -> Storage:
    """A storage with the next slot."""
    core.run.labels.append(label)
    return Storage(label, len(core.run.labels) - 1, memory, undefined)


def _watched(core: Core, label: Label, memory: Array, undefined: int) -> Any:
    storage = registered(core, label, memory, undefined)
    storage.after_write = nans.watchers(core, label)
    if core.run.lnc > 1 and label.buffer is SHARED_HBM:
        races.watch(core.run, storage)
    return core.tensor_type.of(storage, whole_form(label))
