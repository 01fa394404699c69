"""Small kernels that only move data, so that NumPy states their results plainly."""

import nki
import nki.isa as nisa
import nki.language as nl


def in_sbuf(source):
    tile = nl.ndarray(source.shape, dtype=source.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=source)
    return tile


def in_hbm(tile):
    result = nl.ndarray(tile.shape, dtype=tile.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=tile)
    return result


def filled(shape, value, dtype):
    tile = nl.ndarray(shape, dtype=dtype, buffer=nl.sbuf)
    nisa.memset(dst=tile, value=value)
    return tile


@nki.jit
def copy(source):
    return in_hbm(in_sbuf(source))


@nki.jit
def victim(source):
    """The same, under a name that the stand-ins are told to fail on."""
    return in_hbm(in_sbuf(source))


@nki.jit
def swap(first, second):
    return in_hbm(in_sbuf(second)), None, in_hbm(in_sbuf(first))


@nki.jit
def overwrite(target, source):
    before = in_hbm(in_sbuf(target))
    nisa.dma_copy(dst=target, src=in_sbuf(source))
    return target, before


@nki.jit
def gather(table, rows):
    tile = nl.ndarray((rows.shape[0], table.shape[1]), dtype=table.dtype, buffer=nl.sbuf)
    pattern = [[table.shape[1], rows.shape[0]], [1, table.shape[1]]]
    nisa.dma_copy(dst=tile, src=table.ap(pattern, vector_offset=in_sbuf(rows), indirect_dim=0))
    return in_hbm(tile)


@nki.jit
def picky(source):
    assert source.shape[0] == 128, "needs 128 rows"
    return in_hbm(in_sbuf(source))
