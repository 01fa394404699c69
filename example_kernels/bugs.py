"""Kernels with one classic mistake each. The emulator reports every one at its line."""

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def sum_without_memset(x: nl.NkiTensor) -> nl.NkiTensor:
    """Adds up the slices of ``x``, starting from whatever the last kernel left in SBUF."""
    total = nl.ndarray(x.shape[1:], dtype=nl.float32, buffer=nl.sbuf)
    for layer in range(x.shape[0]):
        tile = nl.load(x[layer])
        nisa.tensor_tensor(dst=total, data1=total, data2=tile, op=nl.add)
    result = nl.ndarray(total.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    nl.store(result, total)
    return result


@nki.jit
def copy_whole_tiles_only(x: nl.NkiTensor) -> nl.NkiTensor:
    """Rounds the number of tiles down, and so forgets the ragged one."""
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    for tile in range(x.shape[0] // 128):
        rows = nl.ds(tile * 128, 128)
        nl.store(result[rows, :], nl.load(x[rows, :]))
    return result


@nki.jit
def copy_past_the_end(x: nl.NkiTensor) -> nl.NkiTensor:
    """Counts on a slice being clipped at the end, as in NumPy. NKI refuses it."""
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    for start in range(0, x.shape[0], 128):
        nl.store(result[start : start + 128, :], nl.load(x[start : start + 128, :]))
    return result


@nki.jit
def accumulate_from_the_start(left_transposed: nl.NkiTensor, right: nl.NkiTensor) -> nl.NkiTensor:
    """Accumulates onto PSUM that no matmul has started."""
    shape = (left_transposed.shape[1], right.shape[1])
    total = nl.ndarray(shape, dtype=nl.float32, buffer=nl.psum)
    nisa.nc_matmul(total, nl.load(left_transposed), nl.load(right), accumulate=True)
    tile = nl.ndarray(shape, dtype=nl.float32, buffer=nl.sbuf)
    nisa.tensor_copy(dst=tile, src=total)
    result = nl.ndarray(shape, dtype=nl.float32, buffer=nl.shared_hbm)
    nl.store(result, tile)
    return result


@nki.jit
def add_with_overlapping_tiles(a: nl.NkiTensor, b: nl.NkiTensor) -> nl.NkiTensor:
    """Places the second tile by counting elements, where an address counts bytes."""
    first = nl.ndarray(a.shape, dtype=nl.float32, buffer=nl.sbuf, address=(0, 0))
    second = nl.ndarray(b.shape, dtype=nl.float32, buffer=nl.sbuf, address=(0, a.shape[1]))
    nisa.dma_copy(dst=first, src=a)
    nisa.dma_copy(dst=second, src=b)
    nisa.tensor_tensor(dst=second, data1=first, data2=second, op=nl.add)
    result = nl.ndarray(a.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    nl.store(result, second)
    return result


@nki.jit
def swap_halves_without_barrier(x: nl.NkiTensor) -> nl.NkiTensor:
    """Each core reads what the other writes, without waiting for it."""
    half = x.shape[1] // 2
    mine = nl.ds(nl.program_id(0) * half, half)
    theirs = nl.ds((1 - nl.program_id(0)) * half, half)
    exchange = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm, name="exchange")
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    nl.store(exchange[:, mine], nl.load(x[:, mine]))
    nl.store(result[:, mine], nl.load(exchange[:, theirs]))
    return result


@nki.jit
def double_the_first_tile_only(x: nl.NkiTensor) -> nl.NkiTensor:
    """Loads the first tile on every turn. That is legal, so only a reference can catch it."""
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    for start in range(0, x.shape[0], 128):
        tile = nl.load(x[0:128, :])
        nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=2.0)
        nl.store(result[start : start + 128, :], tile)
    return result


@nki.jit
def exponentials_with_a_wrong_tail(x: nl.NkiTensor) -> nl.NkiTensor:
    """Treats the ragged last columns apart, and there applies the wrong function."""
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    whole = x.shape[1] // 512 * 512
    tile = nl.load(x)
    for start in range(0, whole, 512):
        nisa.activation(tile[:, nl.ds(start, 512)], nl.exp, tile[:, nl.ds(start, 512)])
    nisa.activation(tile[:, whole:], nl.relu, tile[:, whole:])
    nl.store(result, tile)
    return result


@nki.jit
def add_pairs_by_strided_dma(x: nl.NkiTensor) -> nl.NkiTensor:
    """Picks every other column as it loads, so the DMA moves one element at a time.

    Its baseline is from when the pairs lay in two halves. The counts of both are the same.
    """
    result = nl.ndarray((x.shape[0], x.shape[1] // 2), dtype=x.dtype, buffer=nl.shared_hbm)
    first = nl.load(x[:, 0::2])
    second = nl.load(x[:, 1::2])
    nl.store(result, nl.add(first, second))
    return result
