"""New tensors, with block axes and direct allocation."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from pytest_nki.core.text import byte_size
from pytest_nki.emulator.api import tensors
from pytest_nki.emulator.checks.capacity import host_limit
from pytest_nki.emulator.dtypes import float32, uint8
from pytest_nki.emulator.findings import refuse, rule
from pytest_nki.emulator.language.creation import fill_uniformly
from pytest_nki.emulator.legacy.assignment import fill_with
from pytest_nki.emulator.legacy.blocks import Blocks
from pytest_nki.emulator.legacy.compiler.allocators import Allocator
from pytest_nki.emulator.legacy.compiler.directives import ignores_addresses
from pytest_nki.emulator.legacy.results import legacy_core
from pytest_nki.emulator.legacy.tile import Tile, as_tile
from pytest_nki.emulator.memory import allocation
from pytest_nki.emulator.memory.storage import HBM, ON_CHIP, SBUF
from pytest_nki.emulator.memory.views import checked_shape, checked_type, whole_number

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
    shape: Any, dtype: Any, buffer: Any, name: str, fill: Callable[[Tile], object] | None = None
) -> Tile | Blocks:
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

    def new_tile(block: tuple[int, ...]) -> Tile:
        address = allocator and allocator.address(block, tile_shape[0], row_bytes)
        tile = as_tile(allocation.ndarray(tile_shape, dtype, memory, name, address))
        if fill:
            fill(tile)
        return tile

    if not blocks:
        return new_tile(())
    needed = prod(blocks) * (_BYTES_PER_BLOCK + (0 if allocator else tile_shape[0] * row_bytes))
    if needed > host_limit():
        refuse(
            "host-memory",
            f"the {prod(blocks):,} blocks of a tensor of shape {sizes} take {byte_size(needed)}, "
            f"but the emulator takes at most {byte_size(host_limit())}",
            "declare the tensor inside the loop over its blocks, or test a smaller shape",
        )
    tiles = np.empty(blocks, object)
    for block in np.ndindex(blocks):
        tiles[block] = new_tile(block)
    return Blocks(tiles)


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


def shared_constant(constant: Any, dtype: Any = None, **hints: Any) -> Tile:
    legacy_core()
    return as_tile(tensors.shared_constant(constant, dtype))


def shared_identity_matrix(n: int, dtype: Any = uint8, **hints: Any) -> Tile:
    """In HBM, unlike the current API's."""
    return shared_constant(np.identity(n, np.uint8), dtype)
