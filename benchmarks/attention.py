"""Causal attention with a running maximum, in tiles of 128 queries and 128 keys."""

from typing import Any

import numpy as np

from benchmarks.emulator_workloads import nisa, nl, random_array
from pytest_nki.core.dtypes import Array, dtype_named

TILE = 128
MASKED = -30000.0


def transposed(tile: Any) -> Any:
    in_psum = nl.ndarray(tile.shape[::-1], tile.dtype, nl.psum)
    nisa.nc_transpose(in_psum, tile)
    result = nl.ndarray(in_psum.shape, tile.dtype)
    nisa.tensor_copy(result, in_psum)
    return result


def attention(q: Any, k: Any, v: Any) -> Any:
    """Each argument is [heads, tokens, width], and the cores take alternate heads."""
    heads, tokens, width = q.shape
    scale = width**-0.5
    output = nl.ndarray(q.shape, q.dtype, nl.shared_hbm)
    for head in range(nl.program_id(0), heads, nl.num_programs(0)):
        for row in range(0, tokens, TILE):
            queries = transposed(nl.load(q[head, row : row + TILE]))
            peak = nl.full((TILE, 1), MASKED, nl.float32)
            total = nl.zeros((TILE, 1), nl.float32)
            mixed = nl.zeros((TILE, width), nl.float32)
            for column in range(0, row + TILE, TILE):
                keys = transposed(nl.load(k[head, column : column + TILE]))
                values = nl.load(v[head, column : column + TILE])
                products = nl.ndarray((TILE, TILE), nl.float32, nl.psum)
                nisa.nc_matmul(products, queries, keys)
                scores = nl.ndarray((TILE, TILE), nl.float32)
                nisa.tensor_scalar(scores, products, nl.multiply, scale)
                if column == row:
                    nisa.affine_select(scores, [[-1, TILE]], 1, scores, MASKED, nl.greater_equal)
                new_peak, shift, fading, part = (nl.ndarray(peak.shape, peak.dtype) for _ in "1234")
                nisa.tensor_reduce(new_peak, nl.maximum, scores, axis=1)
                nisa.tensor_tensor(new_peak, new_peak, peak, nl.maximum)
                nisa.tensor_scalar(shift, new_peak, nl.multiply, -1.0)
                weights = nl.ndarray((TILE, TILE), q.dtype)
                nisa.activation_reduce(weights, nl.exp, scores, nl.add, part, bias=shift)
                nisa.activation(fading, nl.exp, peak, bias=shift)
                nisa.tensor_copy(peak, new_peak)
                nisa.scalar_tensor_tensor(total, total, nl.multiply, fading, nl.add, part)
                update = nl.ndarray((TILE, width), nl.float32, nl.psum)
                nisa.nc_matmul(update, transposed(weights), values)
                nisa.scalar_tensor_tensor(mixed, mixed, nl.multiply, fading, nl.add, update)
            nisa.reciprocal(total, total)
            result = nl.ndarray((TILE, width), q.dtype)
            nisa.tensor_scalar(result, mixed, nl.multiply, total)
            nisa.dma_copy(output[head, row : row + TILE], result)
    return output


def attention_inputs(heads: int, tokens: int, width: int) -> tuple[Array, ...]:
    shape, dtype = (heads, tokens, width), dtype_named("bfloat16")
    return tuple(random_array(shape, seed).astype(dtype) for seed in range(3))


def attention_by_hand(q: Array, k: Array, v: Array) -> Array:
    scores = q.astype(float) @ k.astype(float).swapaxes(1, 2) / q.shape[-1] ** 0.5
    scores += np.triu(np.full(scores.shape[1:], -np.inf), 1)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed: Array = weights @ v.astype(float) / weights.sum(axis=-1, keepdims=True)
    return mixed
