"""New tensors, with block axes and direct allocation."""

from collections.abc import Callable
from functools import cache
from itertools import count
from math import prod
from typing import Any

import numpy as np

from pytest_nki.core.text import byte_size
from pytest_nki.emulator.api import buffers
from pytest_nki.emulator.api.allocation import checked_address, checked_label
from pytest_nki.emulator.api.language.creation import fill_uniformly
from pytest_nki.emulator.api.legacy.allocators import Allocator, ignores_addresses
from pytest_nki.emulator.api.legacy.blocks import Blocks
from pytest_nki.emulator.api.legacy.results import fill_with, legacy_core
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import float32, uint8
from pytest_nki.emulator.machine.allocator import TileRequest, in_hbm, new_tile, placed_tile
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.memory.storage import HBM, ON_CHIP, SBUF
from pytest_nki.emulator.rules.values import checked_shape, checked_type, whole_number
from pytest_nki.emulator.sanitizers.capacity import host_limit
from pytest_nki.emulator.state.findings import refuse, rule

__all__ = [
    "empty_like",
    "full",
    "ndarray",
    "ones",
    "par_dim",
    "rand",
    "shared_constant",
    "shared_identity_matrix",
    "zeros",
    "zeros_like",
]

_BYTES_PER_BLOCK = 1024  # of the objects that describe one


class _PartitionSize(int):
    pass


def par_dim(size: int) -> int:
    return _PartitionSize(whole_number(size, "the size in nl.par_dim"))


def _allocate(
    shape: Any,
    dtype: Any,
    buffer: Any,
    name: str,
    fill: Callable[[NkiTensor], object] | None = None,
) -> NkiTensor | Blocks:
    __tracebackhide__ = True
    core = legacy_core()
    sizes = checked_shape(shape)
    given = shape if isinstance(shape, (tuple, list)) else [shape]
    marked = [axis for axis, size in enumerate(given) if isinstance(size, _PartitionSize)]
    if len(marked) > 1:
        refuse("tile-shape", f"a shape has one nl.par_dim, but {sizes} has {len(marked)}")
    allocator = buffer if isinstance(buffer, Allocator) else None
    memory = allocator.buffer if allocator else buffer or SBUF
    first = marked[0] if marked and memory in ON_CHIP else 0
    blocks, tile_shape = sizes[:first], sizes[first:]
    row_bytes = prod(tile_shape[1:]) * checked_type(dtype).itemsize
    if ignores_addresses(core):
        allocator = None

    label = checked_label(tile_shape, dtype, memory, name, core.here())
    if label.buffer not in ON_CHIP:
        return _filled(in_hbm(core, label), fill)
    request = TileRequest(core, label)

    def tile_of(block: tuple[int, ...]) -> NkiTensor:
        if allocator is None:
            return _filled(new_tile(core, request), fill)
        address = checked_address(allocator.address(block, tile_shape[0], row_bytes))
        return _filled(placed_tile(core, request, address), fill)

    if not blocks:
        return tile_of(())
    # Unless it is filled or placed, a block takes memory only once it is used.
    is_lazy = fill is None and allocator is None
    block_bytes = _BYTES_PER_BLOCK + (0 if allocator else tile_shape[0] * row_bytes)
    _check_host(sizes, prod(blocks), _BYTES_PER_BLOCK if is_lazy else block_bytes)

    made = count(1)

    @cache
    def numbered(number: int) -> NkiTensor:
        _check_host(sizes, next(made), block_bytes)
        return tile_of(tuple(map(int, np.unravel_index(number, blocks))))

    for number in range(0 if is_lazy else prod(blocks)):
        numbered(number)
    return Blocks(np.arange(prod(blocks)).reshape(blocks), numbered)


def _filled(tile: NkiTensor, fill: Callable[[NkiTensor], object] | None) -> NkiTensor:
    if fill:
        fill(tile)
    return tile


def _check_host(shape: Shape, blocks: int, block_bytes: int) -> None:
    if (needed := blocks * block_bytes) > host_limit():
        refuse(
            "host-memory",
            f"the {blocks:,} blocks of a tensor of shape {shape} take {byte_size(needed)}, "
            f"but the emulator takes at most {byte_size(host_limit())}",
            "declare the tensor inside the loop over its blocks, or test a smaller shape",
        )


def ndarray(shape: Any, dtype: Any, buffer: Any = None, name: str = "", **hints: Any) -> Any:
    return _allocate(shape, dtype, buffer, name)


def full(
    shape: Any, fill_value: Any, dtype: Any, buffer: Any = None, name: str = "", **hints: Any
) -> Any:
    if buffer in HBM:
        rule(  # Source: err_hbm_tensor_with_init_value_not_supported.
            "wrong-buffer",
            "a tensor in HBM cannot be created with a value",
            "create it with nl.ndarray, and fill it with nl.store(tensor, value=0)",
        )
    return _allocate(shape, dtype, buffer, name, lambda tile: fill_with(tile, fill_value))


def zeros(shape: Any, dtype: Any, buffer: Any = None, name: str = "", **hints: Any) -> Any:
    return full(shape, 0, dtype, buffer, name)


def ones(shape: Any, dtype: Any, buffer: Any = None, name: str = "", **hints: Any) -> Any:
    return full(shape, 1, dtype, buffer, name)


def _shape_of(tensor: Any) -> tuple[int, ...]:
    first = tensor.block_axes if isinstance(tensor, Blocks) else 0
    return tuple(par_dim(n) if axis == first else n for axis, n in enumerate(tensor.shape))


def empty_like(a: Any, dtype: Any = None, buffer: Any = None, name: str = "", **hints: Any) -> Any:
    return ndarray(_shape_of(a), a.dtype if dtype is None else dtype, buffer, name)


def zeros_like(a: Any, dtype: Any = None, buffer: Any = None, name: str = "", **hints: Any) -> Any:
    return zeros(_shape_of(a), a.dtype if dtype is None else dtype, buffer, name)


def rand(shape: Any, dtype: Any = float32, **hints: Any) -> Any:
    return _allocate(shape, dtype, SBUF, "", fill_uniformly)


def shared_constant(constant: Any, dtype: Any = None, **hints: Any) -> NkiTensor:
    legacy_core()
    return buffers.shared_constant(constant, dtype)


def shared_identity_matrix(n: int, dtype: Any = uint8, **hints: Any) -> NkiTensor:
    """In HBM, unlike the current API's."""
    return shared_constant(np.identity(n, np.uint8), dtype)
