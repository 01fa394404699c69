"""On-chip tensors with block axes, the dimensions before ``nl.par_dim``."""

from collections.abc import Callable
from typing import Any

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.api.legacy.indices import Index
from pytest_nki.emulator.api.legacy.subscripts import position_of, span_of
from pytest_nki.emulator.api.legacy.views import unreachable
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.api.views.indexing import DynamicSlice, spelled_out
from pytest_nki.emulator.state.findings import not_emulated, refuse


class Blocks:
    """Each block is a tile of its own, with its own lifetime and address."""

    def __init__(self, numbers: Array, tile_of: Callable[[int], NkiTensor]) -> None:
        self._numbers = numbers
        self._tile_of = tile_of
        self._first = first = tile_of(int(numbers.flat[0]))
        self.shape = numbers.shape + first.shape
        self.block_axes = numbers.ndim
        self.dtype = first.dtype
        self.buffer = first.buffer
        self.itemsize = first.itemsize
        self.ndim = len(self.shape)
        self.size = numbers.size * first.size

    def __getitem__(self, key: Any) -> Any:
        __tracebackhide__ = True
        parts = spelled_out(self, key)
        rank = self.block_axes
        chosen: list[int | slice] = []
        inner = tuple(parts[rank:])
        for axis, (part, size) in enumerate(zip(parts, self._numbers.shape, strict=False)):
            if part is None or isinstance(part, (Index, NkiTensor, DynamicSlice)):
                not_emulated(
                    f"{part!r} as the index of a block axis",
                    "loop over the blocks, or put nl.par_dim first",
                )
            if isinstance(part, slice):
                span = span_of(part, size)
                if min(span) < 0 or max(span) >= size:
                    refuse("static-oob", self._outside(f"the slice {span.start}:{span.stop}", axis))
                chosen.append(part)
            elif 0 <= (position := position_of(part, size)) < size:
                chosen.append(position)
            else:
                return unreachable(self._first[inner], self._outside(f"index {position}", axis))
        numbers, tile_of = self._numbers[tuple(chosen)], self._tile_of
        if not numbers.ndim:
            return tile_of(int(numbers))[inner]
        return Blocks(numbers, lambda number: tile_of(number)[inner])

    def _outside(self, what: str, axis: int) -> str:
        return f"{what} is outside dimension {axis} of {self!r}, whose size is {self.shape[axis]}"

    def __setitem__(self, key: Any, value: Any) -> None:
        __tracebackhide__ = True
        target = self[key]
        if not isinstance(target, Blocks):
            target[...] = value
            return
        for number in target._numbers.reshape(-1).tolist():
            target._tile_of(number)[...] = value

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name in ("astype", "broadcast_to", "expand_dims", "reshape", "view"):
            not_emulated(f".{name}() on a tensor with block axes", "index the block axes first")
        raise AttributeError(f"a tensor with block axes has no attribute {name!r}")

    def __repr__(self) -> str:
        rank, variable = self.block_axes, self._first.storage.label.variable
        sizes = [f"par_dim({n})" if axis == rank else str(n) for axis, n in enumerate(self.shape)]
        name = f"{variable} " if variable else ""
        return f"<{name}{self.dtype}[{', '.join(sizes)}] in {self.buffer.name}>"
