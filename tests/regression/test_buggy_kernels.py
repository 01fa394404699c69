"""Each pattern, from a kernel that has that bug and runs on the emulator."""

import numpy as np
import pytest

from pytest_nki.regression.comparison import compare
from tests.emulator.support import nisa, nl, run

SIZE = 384


def copy_tile(result, x, to, start, rows=128, change=None):
    tile = nl.ndarray((rows, x.shape[1]), dtype=x.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=x[start : start + rows, :])
    if change:
        change(tile)
    nisa.dma_copy(dst=result[to : to + rows, :], src=tile)


def copy(x, moves=None, change=None):
    """Should return x. ``moves`` lists (to, start, rows), and ``change`` alters each tile."""
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    whole = [(start, start, min(128, x.shape[0] - start)) for start in range(0, x.shape[0], 128)]
    for move in whole if moves is None else moves:
        copy_tile(result, x, *move, change=change)
    return result


def stale_accumulator(x):
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    total = nl.zeros((128, x.shape[1]), dtype=x.dtype, buffer=nl.sbuf)
    for start in range(0, x.shape[0], 128):
        nisa.tensor_tensor(dst=total, data1=total, data2=nl.load(x[start : start + 128]), op=nl.add)
        nisa.dma_copy(dst=result[start : start + 128, :], src=total)
    return result


def both_cores_take_the_first_half(x):
    return copy(x, [(0, 0, 96), (96, 96, 96)] if nl.program_id(0) == 0 else [])


def transpose(tile):
    product = nl.ndarray(tile.shape, dtype=tile.dtype, buffer=nl.psum)
    nisa.nc_transpose(dst=product, data=tile)
    nisa.tensor_copy(dst=tile, src=product)


def subtract_row_maximum(tile):
    peak = nl.ndarray((tile.shape[0], 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.tensor_reduce(dst=peak, op=nl.maximum, data=tile, axis=1)
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.subtract, operand0=peak)


def halve(tile):
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=0.5)


def add_and_remove_a_large_number(tile):
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.add, operand0=6000.0)
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.subtract, operand0=6000.0)


BUGS = {
    "all-zeros": (SIZE, lambda x: copy(x, change=lambda tile: nisa.memset(dst=tile, value=0.0))),
    "never-written": (SIZE, lambda x: copy(x, [(0, 0, 100), (128, 128, 100), (256, 256, 100)])),
    "first-tile-only": (SIZE, stale_accumulator),
    "last-tile-only": (SIZE, lambda x: copy(x, [(256, 256, 128)])),
    "ragged-edge": (300, lambda x: copy(x, [(0, 0, 128), (128, 128, 128)])),
    "core-half": (SIZE, both_cores_take_the_first_half),
    "transposed": (128, lambda x: copy(x, change=transpose)),
    "rows-repeated": (SIZE, lambda x: copy(x, [(to, 0, 128) for to in (0, 128, 256)])),
    "rows-shifted": (SIZE, lambda x: copy(x, [(0, 1, 128), (128, 129, 128), (256, 257, 127)])),
    "constant-factor": (SIZE, lambda x: copy(x, change=halve)),
    "partition-offset": (SIZE, lambda x: copy(x, change=subtract_row_maximum)),
    "rounding-noise": (SIZE, lambda x: copy(x, change=add_and_remove_a_large_number)),
}


@pytest.mark.parametrize("pattern", BUGS)
def test_a_kernel_with_the_bug_gets_the_diagnosis(pattern):
    rows, kernel = BUGS[pattern]
    x = np.random.default_rng(0).standard_normal((rows, 128)).astype(np.float32)
    lnc = 2 if pattern == "core-half" else 1
    assert compare(run(copy, x), x).passed
    # The sanitizer would name unwritten output before any comparison could.
    output = run(kernel, x, lnc=lnc, allow=["unwritten-output"])
    (mismatch,) = compare(output, x, lnc=lnc).mismatches
    assert mismatch.record.pattern == pattern, mismatch.record.report
