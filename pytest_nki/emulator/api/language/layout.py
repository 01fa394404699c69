"""Moving tiles between memories, and changing their shapes."""

from functools import partial
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.language.results import tensor_argument
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import float32
from pytest_nki.emulator.isa.copies import tensor_copy
from pytest_nki.emulator.isa.dma import dma_copy
from pytest_nki.emulator.isa.gathers import nc_n_gather
from pytest_nki.emulator.isa.matmul import nc_matmul
from pytest_nki.emulator.isa.transpose import nc_transpose
from pytest_nki.emulator.machine.expansions import expands
from pytest_nki.emulator.machine.flows import MOVE
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, read, step, write
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.rules.operands import check_tiles
from pytest_nki.emulator.rules.values import checked_shape, checked_type
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.versions import (
    is_held_to,
    known_issue,
)

__all__ = [
    "broadcast_to",
    "expand_dims",
    "gather_flattened",
    "load",
    "load_transpose2d",
    "matmul",
    "store",
    "transpose",
]


@expands
def load(src: NkiTensor, dtype: Any = None) -> NkiTensor:
    _check_in_hbm("load", "src", src)
    tile = ndarray(src.shape, src.dtype if dtype is None else dtype)
    dma_copy(tile, src)
    return tile


@expands
def load_transpose2d(src: NkiTensor, dtype: Any = None) -> NkiTensor:
    _check_in_hbm("load_transpose2d", "src", src)
    if len(src.shape) != 2:
        refuse("tile-shape", f"nl.load_transpose2d takes a 2-D tensor, not {src!r}")
    return load(src.permute((1, 0)), dtype)


@expands
def store(dst: NkiTensor, value: NkiTensor) -> None:
    _check_in_hbm("store", "dst", dst)
    if not tensor_argument("store", value).on_chip:
        rule("wrong-buffer", f"`value` of nl.store must be a tile, not {value!r}", "load it first")
    if value.buffer is PSUM and is_held_to(span := releases.STORE_CANNOT_READ_PSUM):
        known_issue("nl.store from PSUM", "move it to SBUF first, with nisa.tensor_copy", span)
    dma_copy(dst, in_sbuf(value))


def expand_dims(x: NkiTensor, axis: int) -> NkiTensor:
    return tensor_argument("expand_dims", x).expand_dim(axis)


@expands
def broadcast_to(x: NkiTensor, shape: Any, dtype: Any = None) -> NkiTensor:
    sizes = checked_shape(shape)
    if tensor_argument("broadcast_to", x).shape == sizes:
        return as_dtype(x, dtype)
    if len(sizes) != len(x.shape) or any(
        size not in (1, full) for size, full in zip(x.shape, sizes, strict=True)
    ):
        refuse(
            "tile-shape",
            f"{x!r} cannot be broadcast to {sizes}",
            "the ranks must be equal, and only dimensions of size 1 can grow",
        )
    result = ndarray(sizes, x.dtype)
    broadcast(result, x)
    return as_dtype(result, dtype)


@instruction("vector")
def broadcast(dst: Operand, x: Operand) -> None:
    check_tiles(dst=dst)
    check_tiles(x=x)
    write(dst, step(MOVE, partial(np.broadcast_to, shape=dst.shape), read(x)))


@expands
def gather_flattened(
    data: NkiTensor, indices: NkiTensor, axis: int = 0, dtype: Any = None
) -> NkiTensor:
    """Gathers along the flattened free axes, whatever ``axis`` says, as its reference describes."""
    shape = tensor_argument("gather_flattened", indices).shape
    result = ndarray(shape, tensor_argument("gather_flattened", data).dtype)
    nc_n_gather(result, data, indices)
    return as_dtype(result, dtype)


@expands
def transpose(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    result = ndarray((tensor_argument("transpose", x).free_size, x.shape[0]), x.dtype, PSUM)
    nc_transpose(result, in_sbuf(x))
    return as_dtype(result, dtype)


@expands
def matmul(x: NkiTensor, y: NkiTensor, transpose_x: bool = False) -> NkiTensor:
    x, y = tensor_argument("matmul", x), tensor_argument("matmul", y)
    if not transpose_x:
        known_issue(
            "nl.matmul without transpose_x=True",
            "pass x already transposed",
            releases.MATMUL_NEEDS_TRANSPOSE_X,
        )
        x = in_sbuf(transpose(x))
    result = ndarray((x.free_size, y.free_size), float32, PSUM)
    nc_matmul(result, x, y)
    return result


def in_sbuf(tile: NkiTensor) -> NkiTensor:
    return _copied(tile, tile.dtype) if tile.buffer is PSUM else tile


def from_first_partition(tile: NkiTensor) -> NkiTensor:
    """An ``nl`` function may become several instructions, so its inputs need not start together."""
    return _copied(tile, tile.dtype) if tile.on_chip and tile.start_partition else tile


def as_dtype(tile: NkiTensor, dtype: Any) -> NkiTensor:
    return tile if dtype is None or checked_type(dtype) is tile.dtype else _copied(tile, dtype)


def _copied(tile: NkiTensor, dtype: Any) -> NkiTensor:
    result = ndarray(tile.shape, dtype)
    tensor_copy(result, tile)
    return result


def _check_in_hbm(function: str, name: str, tensor: NkiTensor) -> None:
    if tensor_argument(function, tensor).on_chip:
        rule(
            "wrong-buffer",
            f"`{name}` of nl.{function} must be in HBM, but it is {tensor!r}",
            "copy between tiles with nisa.tensor_copy",
        )
