"""``NkiTensor``: a strided view of a storage."""

from collections.abc import Sequence
from math import prod
from typing import Any

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.api import debugging
from pytest_nki.emulator.api.views import indexing, patterns, reshaping
from pytest_nki.emulator.api.views.reshaping import placeholder
from pytest_nki.emulator.isa.copies import tensor_copy
from pytest_nki.emulator.isa.dma import dma_copy
from pytest_nki.emulator.isa.memset import memset
from pytest_nki.emulator.memory.forms import whole_form
from pytest_nki.emulator.memory.layout import Shape, row_major
from pytest_nki.emulator.memory.storage import ON_CHIP, SBUF, Label, MemoryRegion, Storage
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.values import checked_shape, checked_type
from pytest_nki.emulator.state.findings import refuse


class NkiTensor(View):
    __slots__ = ()

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        storage: Storage | None,
        buffer: MemoryRegion | str = SBUF,
        name: str = "",
    ) -> None:
        sizes, element, region = checked_shape(shape), checked_type(dtype), MemoryRegion(buffer)
        row_bytes = prod(sizes[1:] if region in ON_CHIP else sizes) * element.itemsize
        storage = storage or placeholder(Label(name, sizes, element, region, None, row_bytes))
        whole = View.of(storage, whole_form(storage.label))
        view = whole.derive(0, sizes, row_major(sizes), element, None)
        self.storage, self.form, self.array = storage, view.form, view.array
        self.offset, self.dynamic = 0, None

    @property
    def name(self) -> str:
        return self.storage.label.name

    @property
    def data(self) -> "NkiTensor":
        """So that a tensor can stand where a grid is expected."""
        return self

    @property
    def base_tensor(self) -> "NkiTensor":
        """Undocumented, but AWS's kernel library reads it of plain arguments."""
        return self

    @property
    def _storage_shape(self) -> Shape:
        return self.storage.label.shape

    def _copy(self, **changes: Any) -> "NkiTensor":
        """Undocumented, but AWS's kernel library builds views with it."""
        return patterns.with_layout(self, **changes)

    __getitem__ = indexing.subscript

    def __setitem__(self, key: Any, value: Any) -> None:
        """Stands for the instruction that would copy or fill."""
        target = self[key]
        if not isinstance(value, View):
            memset(target, value)
        elif target.on_chip and value.on_chip:
            tensor_copy(target, value)
        else:
            dma_copy(target, value)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[index] for index in range(self.shape[0]))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        title = super().__repr__()
        return f"{title}\n{debugging.shown(self)}" if debugging.is_for_a_person(self) else title

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not debugging.is_in_debugger(self):
            refuse(
                "kernel-exception",
                f"NumPy cannot read {self.storage.label}: "
                "a kernel is compiled before it has values",
                "compute with nki.isa or nki.language, and print values with nl.device_print",
            )
        return debugging.values_of(self, dtype)

    def __deepcopy__(self, memo: object) -> "NkiTensor":
        return self

    def is_indirect(self) -> bool:
        return self.dynamic is not None

    is_contiguous = reshaping.is_contiguous
    permute = reshaping.permute
    broadcast = reshaping.broadcast
    expand_dim = reshaping.expand_dim
    squeeze_dim = reshaping.squeeze_dim
    reshape_dim = reshaping.reshape_dim
    flatten_dims = reshaping.flatten_dims
    reshape = reshaping.reshape
    rearrange = reshaping.rearrange
    view = reinterpret_cast = reshaping.view
    ap = patterns.ap
    vector_select = patterns.vector_select
    indirect = patterns.indirect
    select = indexing.select
    slice = indexing.slice_dim
