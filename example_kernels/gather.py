"""An embedding lookup: one indirect DMA fetches a row of the table into each partition."""

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def gather_rows(table: nl.NkiTensor, rows: nl.NkiTensor) -> nl.NkiTensor:
    """Return ``table[rows[:, 0]]``, for up to 128 rows. An index outside the table faults."""
    count, width = rows.shape[0], table.shape[1]

    index = nl.ndarray((count, 1), dtype=nl.int32, buffer=nl.sbuf)
    nisa.dma_copy(dst=index, src=rows)

    tile = nl.ndarray((count, width), dtype=table.dtype, buffer=nl.sbuf)
    pattern = [[width, count], [1, width]]
    nisa.dma_copy(dst=tile, src=table.ap(pattern, vector_offset=index, indirect_dim=0))

    result = nl.ndarray((count, width), dtype=table.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=tile)
    return result


@nki.jit
def gather_rows_or_zeros(table: nl.NkiTensor, rows: nl.NkiTensor) -> nl.NkiTensor:
    """The same, but an index outside the table gives a row of zeros."""
    count, width = rows.shape[0], table.shape[1]

    index = nl.ndarray((count, 1), dtype=nl.int32, buffer=nl.sbuf)
    nisa.dma_copy(dst=index, src=rows)

    tile = nl.ndarray((count, width), dtype=table.dtype, buffer=nl.sbuf)
    nisa.memset(dst=tile, value=0.0)
    source = table.ap([[width, count], [1, width]], vector_offset=index, indirect_dim=0)
    nisa.dma_copy(dst=tile, src=source, oob_mode=nisa.oob_mode.skip)

    result = nl.ndarray((count, width), dtype=table.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=tile)
    return result
