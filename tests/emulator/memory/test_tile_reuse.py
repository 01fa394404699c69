"""A loop's small tiles share memory, which no kernel can tell."""

import gc
import weakref

import numpy as np
import pytest

from pytest_nki.emulator.memory.storage import Storage
from tests.emulator.support import failure, launch, load, nisa, nl, run, store

PASSES = 30  # enough for the first tiles to leave the recent calls
X = np.arange(1, 33, dtype=np.float32).reshape(4, 8)


def test_a_tile_that_nothing_refers_to_is_reused_with_every_field_set():
    def kernel():
        arrays = []
        for _ in range(PASSES):
            tile = nl.ndarray((4, 8), nl.float32)
            assert all(hasattr(tile.storage, name) for name in Storage.__slots__)
            nisa.memset(tile, 0.0)
            arrays.append(weakref.ref(tile.array))
        return store(tile), all(each() is not None for each in arrays)

    assert run(kernel)[1]


@pytest.mark.parametrize(
    "hold",
    [
        lambda tile: tile,
        lambda tile: tile[:, 2:4],
        lambda tile: tile.reshape((4, 2, 4)),
        lambda tile: tile.ap([[8, 4], [2, 4]]),
    ],
    ids=["itself", "slice", "reshape", "pattern"],
)
def test_a_tile_keeps_its_values_while_any_view_of_it_is_held(hold):
    def kernel():
        held = []
        for number in range(PASSES):
            tile = nl.ndarray((4, 8), nl.float32)
            nisa.memset(tile, float(number))
            held.append(hold(tile))
        return [store(each) for each in held]

    assert [np.unique(each).tolist() for each in run(kernel)] == [[n] for n in range(PASSES)]


def test_a_reused_tile_starts_unwritten_and_reads_as_zero():
    def kernel(x):
        for number in range(PASSES):
            tile = nl.ndarray(x.shape, x.dtype)
            if number < PASSES - 1:
                nisa.dma_copy(tile, x)
        nisa.dma_copy(tile[:, :4], x[:, :4])
        return store(tile)

    assert failure(kernel, X).code == "uninitialized-read"
    waived = run(kernel, X, allow=["uninitialized-read"])
    np.testing.assert_array_equal(waived, np.where(np.arange(8) < 4, X, 0))


def test_a_reused_psum_tile_has_no_matmul_to_add_to():
    def kernel(x):
        tile = load(x)
        for _ in range(PASSES):
            total = nl.ndarray((8, 8), nl.float32, nl.psum)
            nisa.nc_matmul(total, tile, tile)
            nisa.nc_matmul(total, tile, tile)
        return store(total)

    np.testing.assert_array_equal(run(kernel, X), 2 * X.T @ X)


def test_a_line_s_tiles_go_with_the_launch():
    arrays = []

    def kernel(x):
        for _ in range(PASSES):
            arrays.append(weakref.ref(nl.exp(nl.load(x)).array))
        for _ in range(PASSES):
            load(x)

    gc.disable()
    try:
        launch(kernel, X)
        assert not any(each() is not None for each in arrays)
    finally:
        gc.enable()
