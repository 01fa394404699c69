"""Views whose addresses are known only when an instruction uses them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.releases import LOOP_INDEX_IS_NO_OFFSET
from pytest_nki.emulator.machine import access
from pytest_nki.emulator.memory.layout import flat_addresses, reach
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.storage import SBUF
from pytest_nki.emulator.memory.view import Addressing, Resolved, View
from pytest_nki.emulator.sanitizers.definedness import value_deciding
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.sites import Site
from pytest_nki.emulator.state.versions import is_held_to, known_issue


def is_runtime_value(value: object) -> bool:
    return isinstance(value, (Register, View))


def check_index_tile(tile: Any, role: str) -> None:
    if not isinstance(tile, View):
        refuse("wrong-buffer", f"{role} must be a tile in SBUF, but it is {tile!r}")
    if tile.buffer is not SBUF:
        rule("wrong-buffer", f"{role} must be in SBUF, but it is {tile!r}", "load it first")
    if not tile.dtype.is_integer:
        rule("wrong-dtype", f"{role} must hold integers, but it is {tile!r}")


@dataclass
class _Offset(Addressing):
    source: Any
    step_bytes: int  # how far one step of the index moves
    limit: int  # the size of the dimension that it indexes

    @property
    def chosen_by(self) -> Any:
        return self.source

    def _step(self, view: View) -> int:
        step, misaligned = divmod(self.step_bytes, view.dtype.itemsize)
        if misaligned:
            refuse("tile-shape", f"a step of the index is not a whole number of {view.dtype}")
        return step

    def _valid(self, view: View, indices: Any, skipped_axes: int) -> Any:
        """An index must lie in its dimension, and what is read from there in the tensor."""
        low, high = reach(view.shape[skipped_axes:], view.strides[skipped_axes:])
        first = view.offset + indices * self._step(view)
        size = view.storage.nbytes // view.dtype.itemsize
        valid = (indices >= 0) & (indices < self.limit) & (first + low >= 0) & (first + high < size)
        if view.on_chip:
            row = view.form.home.row_bytes // view.dtype.itemsize
            low, high = reach(view.shape[1:], view.strides[1:])
            valid &= (first % row + low >= 0) & (first % row + high < row)
        return valid


class ScalarOffset(_Offset):
    """One index, from a register or a one-element tile, moves the whole view."""

    @classmethod
    def checked(cls, source: Any, step_bytes: int, limit: int) -> "ScalarOffset":
        if isinstance(source, Register):
            if source.frozen and is_held_to(span := LOOP_INDEX_IS_NO_OFFSET):
                help = "keep the offset in a tile, and add to it in each pass"
                known_issue("the index of nl.dynamic_range as an offset", help, span)
        else:
            check_index_tile(source, "a run-time index that is not a register")
            if source.size != 1:
                refuse(
                    "tile-shape",
                    f"a scalar index has one element, but this is {source!r}",
                    "for one index per partition, use vector_select or .ap(vector_offset=...)",
                )
        return cls(source, step_bytes, limit)

    def _index(self) -> int:
        if isinstance(self.source, Register):
            return value_deciding(current_core(), self.source, "an index")
        return int(access.read_indices(self.source).item())

    def shortcut(self, view: View) -> tuple[View, Any] | None:
        index = self._index()
        if view.on_chip and isinstance(self.source, Register) and self.source.is_wide:
            rule("wrong-dtype", f"an offset into {view!r} must be int32; int64 is for HBM alone")
        if not self._valid(view, index, 0):
            return None
        offset = view.offset + index * self._step(view)
        return view.derive(offset, view.shape, view.strides, view.dtype, None), None

    def validity(self, view: View) -> Array:
        return np.array(self._valid(view, self._index(), 0))

    def resolve(self, view: View) -> Resolved:
        index = self._index()
        offset = view.offset + index * self._step(view)
        holder = self.source if isinstance(self.source, Register) else self.source.storage
        return Resolved(
            flat_addresses(offset, view.shape, view.strides),
            np.array(self._valid(view, index, 0)),
            np.array(index),
            holder.last_write,
        )


class VectorOffset(_Offset):
    """Each row has an index of its own, which takes the place of the first stride."""

    fixed_axes = 1

    @classmethod
    def checked(
        cls, tensor: View, source: Any, rows: int, step_bytes: int, limit: int
    ) -> "VectorOffset":
        check_index_tile(source, "vector_offset")
        if tensor.on_chip:  # Source: nki.isa.dma_copy, "Vector indirection".
            rule("wrong-buffer", f"vector_offset indexes HBM tensors, not {tensor!r}")
        if source.size < rows:
            refuse("tile-shape", f"the pattern has {rows} rows, but vector_offset is {source!r}")
        return cls(source, step_bytes, limit)

    def _indices(self, view: View) -> Array:
        rows, source = view.shape[0], self.source
        if source.shape[0] > rows:
            source = source[:rows]
        if source.shape[0] == rows and source.free_size > 1:
            source = source[(slice(None), *[0] * (source.ndim - 1))]
        # More rows than partitions: the indices run down each column in turn.
        return access.read_indices(source).reshape(source.shape[0], -1).T.reshape(-1)[:rows]

    def shortcut(self, view: View) -> tuple[View, Any] | None:
        return self._window(view, self._indices(view))

    def shortcut_to_rows(self, view: View, rows: Array) -> tuple[View, Any] | None:
        return self._window(view, self._indices(view)[rows])

    def validity(self, view: View) -> Array:
        valid: Array = self._valid(view, self._indices(view), 1)
        return valid.reshape(-1, *[1] * (len(view.shape) - 1))

    def repeated_indices(self, view: View) -> Array:
        """The indices inside the tensor that more than one row has."""
        indices = np.sort(self._indices(view))
        repeated: Array = indices[1:][indices[1:] == indices[:-1]]
        return repeated[self._valid(view, repeated, 1)] if repeated.size else repeated

    def _window(self, view: View, indices: Array) -> tuple[View, Any] | None:
        lowest, highest = int(indices.min()), int(indices.max())
        if view.on_chip or not (self._valid(view, lowest, 1) and self._valid(view, highest, 1)):
            return None
        step = self._step(view)
        shape, strides = (highest - lowest + 1, *view.shape[1:]), (step, *view.strides[1:])
        rows = view.derive(view.offset + lowest * step, shape, strides, view.dtype, None)
        return rows, indices - lowest

    def resolve(self, view: View) -> Resolved:
        indices = self._indices(view).reshape(-1, *[1] * (len(view.shape) - 1))
        row = flat_addresses(view.offset, view.shape[1:], view.strides[1:])
        return Resolved(
            indices * self._step(view) + row,
            self._valid(view, indices, 1),
            indices,
            self.source.storage.last_write,
        )


@dataclass
class ColumnOffsets(Addressing):
    """``.indirect()``: each group of partitions shares a list of free-dimension offsets."""

    index: View
    base: View
    fixed_axes = 2

    @property
    def chosen_by(self) -> Any:
        return self.index

    def resolve(self, view: View) -> Resolved:
        partitions, count = view.shape
        group = 32 if current_core().engine == "tensor" else 16
        position = np.arange(count)
        rows = np.arange(partitions)[:, None] // group * group + position % group
        columns = np.broadcast_to(position // group, rows.shape)
        if rows.max() >= partitions or columns.max() >= self.index.free_size:
            refuse(
                "tile-shape",
                f"{self.index!r} does not hold {count} offsets for each {group} partitions",
                f"offset i comes from index[i % {group}, i // {group}]; pass num_elem",
            )
        used = np.zeros((partitions, self.index.free_size), bool)
        used[rows, columns] = True
        indices = access.read_indices(self.index, used.reshape(self.index.shape))
        indices = indices.reshape(used.shape)[rows, columns]
        row = view.form.home.row_bytes // view.dtype.itemsize
        starts = flat_addresses(view.offset, (partitions, 1), (view.strides[0], 0))
        valid = (indices >= 0) & (indices + view.offset % row < row)
        return Resolved(starts + indices, valid, indices, self.index.storage.last_write)


@dataclass
class IndexArrays(Addressing):
    """NumPy-style index arrays, one for each dimension of a plain view, with an optional mask."""

    base: View
    indices: tuple[Array, ...]
    mask: Array | None = None
    at_runtime: bool = False
    written_at: Site | None = None
    fixed_axes = 64

    def view(self) -> View:
        shape = np.broadcast_shapes(*(np.shape(each) for each in self.indices))
        return self.base.derive(self.base.offset, shape, (0,) * len(shape), self.base.dtype, self)

    def resolve(self, view: View) -> Resolved:
        addresses, valid = np.array(self.base.offset), np.array(True)
        shown = np.array(0)
        for indices, size, stride in zip(
            self.indices, self.base.shape, self.base.strides, strict=True
        ):
            addresses = addresses + np.asarray(indices, np.int64) * stride
            inside = (indices >= 0) & (indices < size)
            if not np.all(inside):
                shown = np.where(valid, indices, shown)
                valid = valid & inside
        return Resolved(addresses, valid, shown, self.written_at, self.mask)
