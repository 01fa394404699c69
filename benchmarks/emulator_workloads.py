"""The kernels that the emulator's benchmarks run, each beside the same work in plain NumPy."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.device import DEVICES
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import error_for
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.settings import LaunchOptions
from pytest_nki.emulator.execute import execute

with provided_modules(even_over_sdk=True):
    nisa: Any = import_module("nki.isa")
    nl: Any = import_module("nki.language")

ROWS, COLUMNS = 128, 512
SMALL = 8
INSTRUCTIONS_PER_SMALL_TILE = 4


def emulate(kernel: Callable[..., Any], *args: Any, lnc: int = 1, **kwargs: Any) -> Any:
    """Launch with every check on."""
    launch = Launch(resolve_kernel(kernel), args, kwargs, DEVICES["trn2"], Path, LaunchOptions(lnc))
    result = execute(launch)
    if result.diagnostics:
        raise error_for(result.diagnostics)
    return result.outputs


def random_array(shape: tuple[int, ...], seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def matmul_kernel(left: Any, right: Any) -> Any:
    (depth, height), width = left.shape, right.shape[1]
    output = nl.ndarray((height, width), left.dtype, nl.shared_hbm)
    for m in range(0, height, ROWS):
        for n in range(0, width, COLUMNS):
            total = nl.ndarray((ROWS, COLUMNS), nl.float32, nl.psum)
            for k in range(0, depth, ROWS):
                stationary = nl.ndarray((ROWS, ROWS), left.dtype, nl.sbuf)
                moving = nl.ndarray((ROWS, COLUMNS), right.dtype, nl.sbuf)
                nisa.dma_copy(dst=stationary, src=left[k : k + ROWS, m : m + ROWS])
                nisa.dma_copy(dst=moving, src=right[k : k + ROWS, n : n + COLUMNS])
                nisa.nc_matmul(dst=total, stationary=stationary, moving=moving)
            result = nl.ndarray((ROWS, COLUMNS), left.dtype, nl.sbuf)
            nisa.tensor_copy(dst=result, src=total)
            nisa.dma_copy(dst=output[m : m + ROWS, n : n + COLUMNS], src=result)
    return output


def matmul_by_hand(left: Array, right: Array) -> Array:
    (depth, height), width = left.shape, right.shape[1]
    output = np.empty((height, width), left.dtype)
    for m in range(0, height, ROWS):
        for n in range(0, width, COLUMNS):
            total = np.zeros((ROWS, COLUMNS), np.float32)
            for k in range(0, depth, ROWS):
                stationary = left[k : k + ROWS, m : m + ROWS].copy()
                moving = right[k : k + ROWS, n : n + COLUMNS].copy()
                total += stationary.T @ moving
            output[m : m + ROWS, n : n + COLUMNS] = total.copy()
    return output


def small_tiles_kernel(source: Any) -> Any:
    output = nl.ndarray(source.shape, source.dtype, nl.shared_hbm)
    for start in range(0, source.shape[1], SMALL):
        tile = nl.ndarray((ROWS, SMALL), nl.float32, nl.sbuf)
        scaled = nl.ndarray((ROWS, SMALL), nl.float32, nl.sbuf)
        nisa.dma_copy(dst=tile, src=source[:, start : start + SMALL])
        nisa.tensor_scalar(dst=scaled, data=tile, op0=nl.multiply, operand0=2.0)
        nisa.tensor_tensor(dst=scaled, data1=scaled, data2=tile, op=nl.add)
        nisa.dma_copy(dst=output[:, start : start + SMALL], src=scaled)
    return output


def small_tiles_by_hand(source: Array) -> Array:
    output = np.empty(source.shape, source.dtype)
    for start in range(0, source.shape[1], SMALL):
        tile = np.empty((ROWS, SMALL), np.float32)
        scaled = np.empty((ROWS, SMALL), np.float32)
        tile[...] = source[:, start : start + SMALL]
        scaled[...] = np.multiply(tile, np.float32(2.0))
        scaled[...] = np.add(scaled, tile)
        output[:, start : start + SMALL] = scaled
    return output


def small_tiles_input(instructions: int) -> Array:
    return random_array((ROWS, instructions // INSTRUCTIONS_PER_SMALL_TILE * SMALL))


def long_kernel(source: Any) -> Any:
    """Passes one tile through 2 GB of others, each dead after the next instruction."""
    tile = nl.load(source)
    for _ in range(500_000):
        following = nl.ndarray(tile.shape, tile.dtype, nl.sbuf)
        nisa.tensor_copy(dst=following, src=tile)
        tile = following
    output = nl.ndarray(source.shape, source.dtype, nl.shared_hbm)
    nisa.dma_copy(dst=output, src=tile)
    return output


def short_kernel(source: Any, width: int, has_addresses: bool = False) -> Any:
    """Five float32 instructions on each tile, with an activation among them."""
    output = nl.ndarray(source.shape, source.dtype, nl.shared_hbm)
    first, second = ((0, 0), (0, 4 * width)) if has_addresses else (None, None)
    for start in range(0, source.shape[1], width):
        tile = nl.ndarray((ROWS, width), nl.float32, nl.sbuf, address=first)
        powers = nl.ndarray((ROWS, width), nl.float32, nl.sbuf, address=second)
        nisa.dma_copy(dst=tile, src=source[:, start : start + width])
        nisa.activation(dst=powers, op=nl.exp, data=tile)
        nisa.tensor_scalar(dst=powers, data=powers, op0=nl.multiply, operand0=2.0)
        nisa.tensor_tensor(dst=powers, data1=powers, data2=tile, op=nl.add)
        nisa.dma_copy(dst=output[:, start : start + width], src=powers)
    return output


def short_by_hand(source: Array, width: int) -> Array:
    output = np.empty(source.shape, source.dtype)
    for start in range(0, source.shape[1], width):
        tile = np.empty((ROWS, width), np.float32)
        powers = np.empty((ROWS, width), np.float32)
        tile[...] = source[:, start : start + width]
        powers[...] = np.exp(tile)
        powers[...] = np.multiply(powers, np.float32(2.0))
        powers[...] = np.add(powers, tile)
        output[:, start : start + width] = powers
    return output


def short_kernel_in_language(source: Any, width: int) -> Any:
    """The same work through ``nki.language``, which allocates a tile for each result."""
    output = nl.ndarray(source.shape, source.dtype, nl.shared_hbm)
    for start in range(0, source.shape[1], width):
        tile = nl.load(source[:, start : start + width])
        nl.store(output[:, start : start + width], nl.add(nl.multiply(nl.exp(tile), 2.0), tile))
    return output


def shortest_kernel(source: Any, width: int) -> Any:
    """One activation between two transfers, so that allocating and slicing weigh the most."""
    output = nl.ndarray(source.shape, source.dtype, nl.shared_hbm)
    for start in range(0, source.shape[1], width):
        tile = nl.ndarray((ROWS, width), nl.float32, nl.sbuf)
        powers = nl.ndarray((ROWS, width), nl.float32, nl.sbuf)
        nisa.dma_copy(dst=tile, src=source[:, start : start + width])
        nisa.activation(dst=powers, op=nl.exp, data=tile)
        nisa.dma_copy(dst=output[:, start : start + width], src=powers)
    return output


def shortest_by_hand(source: Array, width: int) -> Array:
    output = np.empty(source.shape, source.dtype)
    for start in range(0, source.shape[1], width):
        tile = np.empty((ROWS, width), np.float32)
        powers = np.empty((ROWS, width), np.float32)
        tile[...] = source[:, start : start + width]
        powers[...] = np.exp(tile)
        output[:, start : start + width] = powers
    return output


def mixed_kernel(x: Any, w: Any, width: int) -> Any:
    """Eleven common instructions on each tile, in bfloat16 and float32, on either core."""
    out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    weights = nl.ndarray((128, 128), nl.bfloat16, nl.sbuf)
    nisa.dma_copy(dst=weights, src=w)
    share = x.shape[1] // nl.num_programs(0)
    first = nl.program_id(0) * share
    for start in range(first, first + share, width):
        tile = nl.ndarray((128, width), nl.bfloat16, nl.sbuf)
        nisa.dma_copy(dst=tile, src=x[:, start : start + width])
        product = nl.ndarray((128, width), nl.float32, nl.psum)
        nisa.nc_matmul(dst=product, stationary=weights, moving=tile)
        scores = nl.ndarray((128, width), nl.float32, nl.sbuf)
        nisa.tensor_copy(dst=scores, src=product)
        top = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.tensor_reduce(dst=top, op=nl.maximum, data=scores, axis=1, negate=True)
        powers = nl.ndarray((128, width), nl.bfloat16, nl.sbuf)
        nisa.activation(dst=powers, op=nl.exp, data=scores, bias=top)
        total = nl.ndarray((128, 1), nl.float32, nl.sbuf)
        nisa.tensor_reduce(dst=total, op=nl.add, data=powers, axis=1)
        nisa.reciprocal(dst=total, data=total)
        nisa.tensor_scalar(dst=scores, data=powers, op0=nl.multiply, operand0=total)
        nisa.tensor_tensor(dst=scores, data1=scores, data2=tile, op=nl.add)
        nisa.tensor_copy(dst=powers, src=scores)
        nisa.dma_copy(dst=out[:, start : start + width], src=powers)
    return out


def mixed_by_hand(x: Array, w: Array, width: int) -> Array:
    narrow, wide = x.dtype, np.dtype(np.float32)
    out = np.zeros(x.shape, narrow)
    weights, empty = w.copy(), np.empty
    for start in range(0, x.shape[1], width):
        tile = empty((128, width), narrow)
        tile[...] = x[:, start : start + width]
        product = empty((128, width), wide)
        product[...] = weights.astype(wide).T @ tile.astype(wide)
        scores = empty((128, width), wide)
        scores[...] = product
        top = empty((128, 1), wide)
        top[:, 0] = -np.maximum.reduce(scores, -1)
        powers = empty((128, width), narrow)
        powers[...] = np.exp(scores + top)
        total = empty((128, 1), wide)
        total[:, 0] = np.add.reduce(powers.astype(wide), -1)
        total[...] = np.reciprocal(total)
        scores[...] = powers.astype(wide) * total
        scores[...] = scores + tile.astype(wide)
        powers[...] = scores
        out[:, start : start + width] = powers
    return out
