"""A tiled matrix product that accumulates in PSUM and copes with ragged edges."""

import nki
import nki.isa as nisa
import nki.language as nl

TILE_K = 128  # the contraction runs along the partitions
TILE_M = 128  # the stationary operand's free size
TILE_N = 512  # the moving operand's free size: one PSUM bank of float32


@nki.jit
def matmul(left_transposed: nl.NkiTensor, right: nl.NkiTensor) -> nl.NkiTensor:
    """Return ``left_transposed.T @ right`` for operands of shape (K, M) and (K, N)."""
    depth, height = left_transposed.shape
    width = right.shape[1]
    assert right.shape[0] == depth, "the operands differ in their first dimension"
    result = nl.ndarray((height, width), dtype=right.dtype, buffer=nl.shared_hbm)

    for m in range(0, height, TILE_M):
        rows = min(TILE_M, height - m)
        for n in range(0, width, TILE_N):
            columns = min(TILE_N, width - n)
            total = nl.ndarray((rows, columns), dtype=nl.float32, buffer=nl.psum)
            for k in range(0, depth, TILE_K):
                terms = min(TILE_K, depth - k)
                stationary = nl.ndarray((terms, rows), dtype=left_transposed.dtype, buffer=nl.sbuf)
                moving = nl.ndarray((terms, columns), dtype=right.dtype, buffer=nl.sbuf)
                nisa.dma_copy(dst=stationary, src=left_transposed[k : k + terms, m : m + rows])
                nisa.dma_copy(dst=moving, src=right[k : k + terms, n : n + columns])
                nisa.nc_matmul(dst=total, stationary=stationary, moving=moving, accumulate=k > 0)

            # DMA cannot read PSUM, so the sum goes through SBUF.
            tile = nl.ndarray((rows, columns), dtype=result.dtype, buffer=nl.sbuf)
            nisa.tensor_copy(dst=tile, src=total)
            nisa.dma_copy(dst=result[m : m + rows, n : n + columns], src=tile)
    return result
