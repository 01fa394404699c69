"""The one checked read and the one checked write. All memory traffic goes through here.

``load`` and ``store`` find the elements and fit the values, and then call ``checked_read`` and
``_checked_write``. A plan whose forms leave nothing to find or fit calls them only for a storage in
which they have something to check: see ``routines``.
"""

from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.casts import FLOAT32, cast, round_to_tfloat32, to_float32
from pytest_nki.emulator.dtypes import float32, tfloat32
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.memory.shadow import marked
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers import accumulation, definedness
from pytest_nki.emulator.sanitizers.bounds import report_outside
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import Core, current_core


def load(core: Core, tensor: View, where: Array | None = None) -> tuple[Array, Undefined]:
    """The values, in the tensor's shape and dtype, and which of them are undefined.

    The values may be the memory itself: do not change them, and finish with them before writing.
    Elements outside ``where`` are not accessed, and come back as defined zeros.
    """
    view, selector, kept = tensor, None, None
    if tensor.dynamic is not None or where is not None:
        view, selector, kept = _locate(tensor, where, "read")
        if core.run.recorder:
            core.run.recorder.located(core, tensor, (view, selector, kept), written=False)
        if kept is not None and not kept.any():
            return np.zeros(tensor.shape, tensor.numpy_dtype), None
    core.triples.extend((tensor.form, tensor.storage.slot, tensor.offset))
    undefined = checked_read(core, view, selector)
    values = view.array if selector is None else view.array[selector]
    if kept is not None:
        undefined = None if undefined is None else _spread(undefined, kept, tensor)
        values = _spread(values, kept, tensor)
    return values, undefined


def store(
    core: Core,
    tensor: View,
    values: Array,
    undefined: Undefined = None,
    where: Array | None = None,
    by_matmul: bool = False,
) -> None:
    """Cast and store. Each array has as many elements as the tensor, or broadcasts to it.

    Elements outside ``where`` keep what they held.
    """
    form = tensor.form
    if undefined is not None:
        undefined = fitted(undefined, tensor, values) if undefined.any() else None
    if values.dtype is not form.numpy_dtype or form.dtype is tfloat32:
        values = converted(values, form)
    if values.shape != form.shape and values.ndim:
        values = values.reshape(form.shape) if values.size == form.size else fitted(values, tensor)
    view, selector = tensor, None
    if tensor.dynamic is not None or where is not None:
        view, selector, kept = _locate(tensor, where, "write")
        if core.run.recorder:
            core.run.recorder.located(core, tensor, (view, selector, kept), written=True)
        if tensor.dynamic is not None and tensor.dynamic.at_runtime:
            core.run.written_dynamically.add(tensor.storage.slot)
        if kept is not None:
            if not kept.any():
                return
            values = np.broadcast_to(values, tensor.shape)[kept]
            undefined = None if undefined is None else undefined[kept]
    _checked_write(core, tensor, view, selector, values, undefined, by_matmul)


def checked_read(core: Core, view: View, selector: Any) -> Undefined:
    """Check a read of ``view.array[selector]``, and give its marks."""
    storage = view.storage
    if storage.before_read:
        for watch in storage.before_read:
            watch(core, view, selector)
    if not storage.undefined:
        return None
    if storage.stale:
        storage.clear_stale()
    return definedness.of_read(core, view, selector)


def _checked_write(
    core: Core,
    tensor: View,
    view: View,
    selector: Any,
    values: Array,
    undefined: Undefined,
    by_matmul: bool,
) -> None:
    """Log, check and assign to ``view.array[selector]``, where ``tensor`` lies."""
    storage = tensor.storage
    if core.is_attended and core.dynamic_loops:
        core.run.written_dynamically.add(storage.slot)
        if core.rehearsing:
            return
    if storage.before_write:
        for watch in storage.before_write:
            watch(core, view, selector)
    if selector is None and view.form.whole:
        storage.stale = False
        if values is not view.array:
            view.array[...] = values
        storage.undefined = 0
    else:
        if storage.stale:
            storage.clear_stale()
        if values is not view.array or selector is not None:
            view.array[... if selector is None else selector] = values
        if undefined is None and storage.undefined:
            storage.undefined = marked(storage.undefined, view, selector, 0)
    if undefined is not None:
        storage.undefined = marked(storage.undefined, view, selector, undefined)
    if storage.started != by_matmul:
        storage.started = marked(storage.started, view, selector, int(by_matmul))
    _note_write(core, tensor, view, selector)


def _note_write(core: Core, tensor: View, view: View, selector: Any) -> None:
    storage = tensor.storage
    core.triples.extend((tensor.form, -storage.slot, tensor.offset))
    storage.last_write = core.site
    if storage.after_write:
        for watch in storage.after_write:
            watch(core, view, selector)


def store_matmul(
    accumulate: bool | None,
    core: Core,
    tensor: View,
    product: Array,
    undefined: Undefined,
    where: None,
) -> None:
    """Store a result of the Tensor Engine in PSUM, or add it, as ``accumulate`` says."""
    storage = tensor.storage
    adds: Array | bool = False
    if accumulate or (accumulate is None and storage.started):
        is_started = tensor.dynamic is None and accumulation.is_started(tensor)
        adds = is_started or _adding(core, tensor, explicit=accumulate is not None)
    if adds is not False:
        form = tensor.form
        held, held_undefined = load(core, tensor, None if adds is True else adds)
        if product.shape != form.shape and product.ndim:
            product = product.reshape(form.shape)
        if undefined is not None:
            undefined = definedness.either(fitted(undefined, tensor), held_undefined)
        else:
            undefined = held_undefined
        is_memory = held is tensor.array and form.dtype is float32 and product.dtype is FLOAT32
        if is_memory and not (core.is_attended or storage.before_write):
            product = np.add(held, product, out=held)
            if is_started and undefined is None:  # No mark changes.
                _note_write(core, tensor, tensor, None)
                return
        else:
            product = product + cast(held, product.dtype)
    store(core, tensor, product, undefined, None, True)


def read_indices(tensor: View, where: Array | None = None) -> Array:
    """Values that choose addresses, as int64. Garbage here is a fault at once."""
    core = current_core()
    values, undefined = load(core, tensor, where)
    if core.run.recorder:
        core.run.recorder.read_indices(core, tensor)
    if undefined is not None:
        definedness.check_decides(core, int(undefined.max()), "an index")
    return values.astype(np.int64)


def in_bounds(tensor: View) -> Array | None:
    """Which elements of an indirect view lie inside its tensor, or None if all do."""
    if tensor.dynamic is None:
        return None
    valid = tensor.dynamic.validity(tensor)
    return None if valid.all() else np.broadcast_to(valid, tensor.shape)


def _adding(core: Core, tensor: View, explicit: bool) -> Array | bool:
    if tensor.dynamic is None:
        return accumulation.adds_to(core, tensor, None, explicit)
    view, selector, kept = _locate(tensor, None, "write")
    adds = accumulation.adds_to(core, view, selector, explicit)
    return adds if kept is None or isinstance(adds, bool) else _spread(adds, kept, tensor)


def _locate(tensor: View, where: Array | None, verb: str) -> tuple[View, Any, Array | None]:
    """A plain view, a NumPy index into it, and which elements or rows of ``tensor`` those are."""
    if where is not None:
        where = fitted(np.asarray(where, bool), tensor)
        # A DMA skips whole rows, and those move far faster than single elements.
        inner_axes = tuple(range(1, where.ndim))
        rows = np.asarray(where.any(axis=inner_axes))
        if np.array_equal(rows, where.all(axis=inner_axes)):
            if tensor.dynamic is None or not rows.any():
                return tensor, rows, rows
            if found := tensor.dynamic.shortcut_to_rows(tensor, rows):
                return *found, rows
    if tensor.dynamic is None:
        return tensor, where, where
    if where is None and (found := tensor.dynamic.shortcut(tensor)):
        return *found, None
    resolved = tensor.dynamic.resolve(tensor)
    if (mask := resolved.mask) is not None:
        where = np.broadcast_to(mask, tensor.shape) if where is None else where & mask
    if not resolved.valid.all():
        report_outside(tensor, resolved, where, verb)
        valid = np.broadcast_to(resolved.valid, tensor.shape)
        where = valid if where is None else where & valid
    addresses = np.broadcast_to(resolved.addresses, tensor.shape)
    if where is not None:
        addresses = addresses[where]
    home = tensor.form.home
    row = home.row_bytes // tensor.itemsize
    shape = (home.partitions, row)
    return tensor.derive(0, shape, (row, 1), tensor.dtype, None), np.divmod(addresses, row), where


def _spread(values: Array, kept: Array, tensor: View) -> Array:
    full = np.zeros(tensor.shape, values.dtype)
    full[kept] = values
    return full


def fitted(array: Array, tensor: View | Form, like: Array | None = None) -> Array:
    """The array in the tensor's shape, by way of the shape of ``like``."""
    if array.shape == tensor.shape:
        return array
    try:
        if like is not None and array.size < like.size:
            array = np.broadcast_to(array, like.shape)
        if array.size == tensor.size:
            return array.reshape(tensor.shape)
        # Partitions come first, so missing dimensions are the last ones.
        padded = array.reshape(array.shape + (1,) * (len(tensor.shape) - array.ndim))
        return np.broadcast_to(padded, tensor.shape)
    except ValueError:
        refuse("tile-shape", f"a result of shape {array.shape} does not fit {tensor!r}")


def converted(values: Array, form: Form) -> Array:
    if form.dtype is tfloat32:
        return round_to_tfloat32(to_float32(values))
    if form.dtype.is_float and values.dtype is FLOAT32:
        return values  # The assignment rounds them, which saves a pass.
    return cast(values, form.numpy_dtype)
