"""Two cores that cooperate: each sums half of the columns, and core 0 adds the two parts."""

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def row_sums(x: nl.NkiTensor) -> nl.NkiTensor:
    """Return ``x.sum(axis=1, keepdims=True)`` for up to 128 rows of even width. Needs LNC 2."""
    rows, half = x.shape[0], x.shape[1] // 2
    core = nl.program_id(0)
    parts = nl.ndarray((rows, 2), dtype=nl.float32, buffer=nl.shared_hbm, name="parts")
    result = nl.ndarray((rows, 1), dtype=nl.float32, buffer=nl.shared_hbm)

    tile = nl.ndarray((rows, half), dtype=x.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=x[:, core * half : (core + 1) * half])
    total = nl.ndarray((rows, 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.tensor_reduce(dst=total, op=nl.add, data=tile, axis=1)
    nisa.dma_copy(dst=parts[:, core : core + 1], src=total)

    nisa.core_barrier(data=parts, cores=(0, 1))

    if core == 0:
        both = nl.ndarray((rows, 2), dtype=nl.float32, buffer=nl.sbuf)
        nisa.dma_copy(dst=both, src=parts)
        nisa.tensor_reduce(dst=total, op=nl.add, data=both, axis=1)
        nisa.dma_copy(dst=result, src=total)
    return result
