"""A two-layer MLP, whole and tensor-parallel.

Each rank holds some columns of the first weight and the same rows of the second. So it computes
one term of the result, and an all-reduce adds the terms.
"""

import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl

TILE = 128


def _mlp_in_sbuf(x: nl.NkiTensor, up: nl.NkiTensor, down: nl.NkiTensor) -> nl.NkiTensor:
    hidden, tokens = x.shape
    inner = up.shape[1]
    assert hidden <= TILE and inner % TILE == 0, "the weights do not fit the tiles"  # noqa: PT018
    x_tile = nl.load(x)
    total = nl.ndarray((hidden, tokens), dtype=nl.float32, buffer=nl.psum)
    for start in range(0, inner, TILE):
        projected = nl.ndarray((TILE, tokens), dtype=nl.float32, buffer=nl.psum)
        nisa.nc_matmul(projected, stationary=nl.load(up[:, start : start + TILE]), moving=x_tile)
        activated = nl.ndarray((TILE, tokens), dtype=x.dtype, buffer=nl.sbuf)
        nisa.activation(dst=activated, op=nl.silu, data=projected)
        rows = nl.load(down[start : start + TILE, :])
        nisa.nc_matmul(total, stationary=rows, moving=activated, accumulate=start > 0)
    tile = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.sbuf)
    nisa.tensor_copy(dst=tile, src=total)
    return tile


@nki.jit
def mlp(x: nl.NkiTensor, up: nl.NkiTensor, down: nl.NkiTensor) -> nl.NkiTensor:
    """Return ``down.T @ silu(up.T @ x)``, where each column of ``x`` is a token."""
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=_mlp_in_sbuf(x, up, down))
    return result


@nki.jit
def parallel_mlp(
    x: nl.NkiTensor, up: nl.NkiTensor, down: nl.NkiTensor, group: ncc.ReplicaGroup
) -> nl.NkiTensor:
    """The same on every rank of the group, given each rank's share of the weights."""
    # A collective may not touch the kernel's inputs or outputs, so it gets buffers of its own.
    term = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.private_hbm, name="term")
    total = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.private_hbm, name="total")
    nisa.dma_copy(dst=term, src=_mlp_in_sbuf(x, up, down))
    ncc.all_reduce(srcs=[term], dsts=[total], replica_group=group, op=nl.add)
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=total)
    return result
