import nki
import nki.isa as nisa
import nki.language as nl


def stored(tile):
    result = nl.ndarray(tile.shape, dtype=tile.dtype, buffer=nl.shared_hbm)
    nl.store(result, tile)
    return result


@nki.jit
def scale(x, factor=2.0):
    tile = nl.load(x)
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=factor)
    return stored(tile)


@nki.jit
def product(a, b):
    return stored(nl.multiply(nl.load(a), nl.load(b)))


@nki.jit
def double_into(x, target):
    tile = nl.load(x)
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=2.0)
    nl.store(target, tile)
    return target, None, stored(tile)


@nki.jit
def core_count(x):
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    if nl.program_id(0) == 0:
        nl.store(result, nl.full(x.shape, nl.num_programs(0), dtype=x.dtype))
    return result


@nki.jit
def gather_rows(table, rows):
    width = table.shape[1]
    tile = nl.ndarray((rows.shape[0], width), dtype=table.dtype, buffer=nl.sbuf)
    pattern = [[width, rows.shape[0]], [1, width]]
    nisa.dma_copy(dst=tile, src=table.ap(pattern, vector_offset=nl.load(rows), indirect_dim=0))
    return stored(tile)
