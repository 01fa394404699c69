"""``NkiTensor``: a strided view of a storage."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, DType
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.findings import refuse
from pytest_nki.emulator.memory import addressing, indexing, patterns, views
from pytest_nki.emulator.memory.layout import Shape, is_dense, row_major
from pytest_nki.emulator.memory.storage import ON_CHIP, SBUF, MemoryRegion, Storage

_new = object.__new__


class NkiTensor:
    """Offsets and strides count elements, as if the partitions lay one after another."""

    __slots__ = (
        "__weakref__",
        "array",
        "buffer",
        "dtype",
        "dynamic",
        "offset",
        "on_chip",
        "shape",
        "storage",
        "strides",
        "whole",
    )

    array: Array  # the memory itself, unchecked; absent if `dynamic` decides the addresses
    buffer: MemoryRegion
    dtype: NkiType
    dynamic: "addressing.Addressing | None"
    offset: int
    on_chip: bool
    shape: Shape
    storage: Storage
    strides: Shape
    whole: bool  # it covers its storage, each element once

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        storage: Storage | None,
        buffer: MemoryRegion | str = SBUF,
        name: str = "",
    ) -> None:
        self.shape = views.checked_shape(shape)
        self.strides = row_major(self.shape)
        self.offset = 0
        self.dtype = views.checked_type(dtype)
        self.buffer = MemoryRegion(buffer)
        self.on_chip = self.buffer in ON_CHIP
        self.storage = storage or views.placeholder(self, name)
        self._bind(None)

    def derive(
        self,
        offset: int,
        shape: Shape,
        strides: Shape,
        dtype: NkiType,
        dynamic: "addressing.Addressing | None",
    ) -> "NkiTensor":
        """Another view of the same storage. The caller has checked its bounds."""
        view = _new(type(self))
        view.storage = self.storage
        view.buffer = self.buffer
        view.on_chip = self.on_chip
        view.offset = offset
        view.shape = shape
        view.strides = strides
        view.dtype = dtype
        view._bind(dynamic)
        return view

    def _bind(self, dynamic: "addressing.Addressing | None") -> None:
        self.dynamic = dynamic
        self.whole = False
        storage = self.storage
        if dynamic is not None or not storage.nbytes:
            return
        start, steps = storage.in_memory(self.offset, self.strides, self.dtype.itemsize)
        self.array = np.ndarray(self.shape, self.dtype.dtype, storage.memory, start, steps)
        self.whole = self.array.nbytes == storage.nbytes and is_dense(self.shape, self.strides)

    @property
    def name(self) -> str:
        return self.storage.label.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def free_size(self) -> int:
        """Elements per partition."""
        return prod(self.shape[1:])

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def numpy_dtype(self) -> DType:
        return self.dtype.dtype

    @property
    def start_partition(self) -> int:
        storage = self.storage
        return (
            storage.start // storage.pitch + self.offset * self.dtype.itemsize // storage.row_bytes
        )

    @property
    def _storage_shape(self) -> Shape:
        return self.storage.label.shape

    def _copy(self, **changes: Any) -> "NkiTensor":
        """Undocumented, but AWS's kernel library builds views with it."""
        return patterns.with_layout(self, **changes)

    def __getitem__(self, key: Any) -> "NkiTensor":
        # Nearly all indexing is two plain slices of a matrix, so that case takes no detour.
        if type(key) is tuple and len(key) == 2 == len(self.shape) and self.dynamic is None:
            rows, columns = key
            if type(rows) is type(columns) is slice and rows.step is columns.step is None:
                height, width = self.shape
                top, bottom, left, right = rows.start, rows.stop, columns.start, columns.stop
                if top is None:
                    top = 0
                if bottom is None:
                    bottom = height
                if left is None:
                    left = 0
                if right is None:
                    right = width
                if (
                    type(top) is type(bottom) is type(left) is type(right) is int
                    and 0 <= top < bottom <= height
                    and 0 <= left < right <= width
                    and self.storage.nbytes
                ):
                    shape = (bottom - top, right - left)
                    if shape == self.shape:
                        return self
                    view = _new(type(self))
                    view.shape = shape
                    view.strides = strides = self.strides
                    view.offset = self.offset + top * strides[0] + left * strides[1]
                    view.array = self.array[key]
                    view.storage = self.storage
                    view.buffer = self.buffer
                    view.on_chip = self.on_chip
                    view.dtype = self.dtype
                    view.dynamic = None
                    view.whole = False
                    return view
        __tracebackhide__ = True
        return indexing.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        # The language is built on this class, so it cannot be imported before it.
        from pytest_nki.emulator.memory.assignment import assign

        assign(self[key], value)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[index] for index in range(self.shape[0]))

    def __bool__(self) -> bool:
        return True

    def __array__(self, *_: object, **__: object) -> Array:
        refuse(
            "kernel-exception",
            f"NumPy cannot read {self.storage.label}: a kernel is compiled before it has values",
            "compute with nki.isa or nki.language, and print values with nl.device_print",
        )

    def __deepcopy__(self, memo: object) -> "NkiTensor":
        return self

    def __repr__(self) -> str:
        name = f"{self.storage.label.variable} " if self.storage.label.variable else ""
        return f"<{name}{self.dtype}[{', '.join(map(str, self.shape))}] in {self.buffer.name}>"

    def get_pattern(self) -> list[list[int]]:
        return [[stride, count] for stride, count in zip(self.strides, self.shape, strict=True)]

    def is_indirect(self) -> bool:
        return self.dynamic is not None

    is_contiguous = views.is_contiguous
    permute = views.permute
    broadcast = views.broadcast
    expand_dim = views.expand_dim
    squeeze_dim = views.squeeze_dim
    reshape_dim = views.reshape_dim
    flatten_dims = views.flatten_dims
    reshape = views.reshape
    rearrange = views.rearrange
    view = reinterpret_cast = views.view
    ap = patterns.ap
    vector_select = patterns.vector_select
    indirect = patterns.indirect
    select = indexing.select
    slice = indexing.slice_dim
