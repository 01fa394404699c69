"""Tile and block grids, against plain NumPy slices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.emulator.support import failure, launch, load, nisa, nl, run, store


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def output_like(x):
    return nl.ndarray(x.shape, x.dtype, nl.shared_hbm)


def test_the_geometry_of_the_references_example():
    def kernel(x):
        grid = nl.tiles(x, tile_shape=(128, 256))
        assert (grid.shape, grid.tile_shape, grid.element_shape) == ((3, 3), (128, 256), (300, 600))
        assert grid[-1, -1].data.shape == (44, 88)
        assert grid[-1, -1].tile_shape == (128, 256)
        assert grid[-1].is_remainder
        assert grid[:, -1].is_remainder
        assert not grid[0, :2].is_remainder
        assert (grid[1].shape, grid[..., 1].shape, grid[1, 1].shape) == ((3,), (3,), ())
        assert grid[:, ::2].index_step_elements == (128, 512)
        assert grid[:2].is_data_representable
        assert not grid.is_data_representable
        blocks = nl.blocks(grid, block_shape=(2, 2))
        assert (blocks.shape, blocks.block_shape) == ((2, 2), (2, 2))
        assert blocks[0, 1].element_shape == (256, 88)
        assert nl.tiles(blocks[0, 1]).shape == (2, 1)
        assert nl.tiles(grid[1, 1], tile_shape=(64, 64)).shape == (2, 4)
        assert isinstance(blocks[0], nl.NkiBlockGrid)
        assert isinstance(grid[0], nl.NkiTileGrid)

    run(kernel, numbered(300, 600))


def add_coordinates(x, tile_shape, block_shape):
    """Moves whole blocks where it can, and adds a number that tells the tiles of a block apart."""
    output = output_like(x)
    sources = nl.blocks(x, tile_shape=tile_shape, block_shape=block_shape)
    targets = nl.blocks(output, tile_shape=tile_shape, block_shape=block_shape)
    for i in range(sources.shape[0]):
        for j in range(sources.shape[1]):
            grids = [sources[i, j], nl.empty_like(sources[i, j], buffer=nl.sbuf), targets[i, j]]
            source, held, target = (nl.tiles(each) for each in grids)
            parts = [...] if source.is_data_representable else range(len(source))
            for part in parts:
                nisa.dma_copy(held[part].data, source[part].data)
            for k, row in enumerate(held):
                for p, tile in enumerate(row):
                    nisa.tensor_scalar(tile.data, tile.data, nl.add, float(1000 * k + 100 * p))
            for part in parts:
                nisa.dma_copy(target[part].data, held[part].data)
    return output


@settings(max_examples=25, deadline=None, derandomize=True)
@given(*[st.tuples(st.integers(1, most), st.integers(1, most)) for most in (20, 8, 3)])
def test_every_element_is_in_the_right_tile(shape, tile_shape, block_shape):
    x = numbered(*shape)
    k, p = (
        at // tile % block
        for at, tile, block in zip(np.indices(shape), tile_shape, block_shape, strict=True)
    )
    result = launch(add_coordinates, x, tile_shape, block_shape, version="0.7")
    assert result.diagnostics == []
    np.testing.assert_array_equal(result.outputs, x + 1000 * k + 100 * p)


def test_stepped_cells_are_packed_and_leading_dimensions_are_slabs():
    def kernel(x):
        chosen = nl.blocks(x, tile_shape=(2, 2), block_shape=(2, 1))[1:, ::2, 1::2]
        held, packed = (nl.empty_like(chosen, buffer=each) for each in (nl.sbuf, nl.shared_hbm))
        nisa.dma_copy(held.data, chosen.data)
        nisa.dma_copy(packed.data, held.data)
        return nl.tiles(packed)._tensor

    x = numbered(3, 12, 8)
    expected = x[1:][:, [0, 1, 2, 3, 8, 9, 10, 11]][:, :, [2, 3, 6, 7]]
    np.testing.assert_array_equal(run(kernel, x), expected)


def test_a_whole_allocated_grid_is_one_operand():
    def kernel():
        staging = nl.alloc_blocks(
            tile_shape=(128, 128),
            block_shape=(2, 2),
            element_shape=(512, 512),
            buffer=nl.sbuf,
            dtype=nl.float32,
        )
        output = nl.ndarray((512, 512), nl.float32, nl.shared_hbm)
        nisa.memset(staging.data, 0.0)
        nisa.memset(staging[1, 0].data, 1.0)
        nisa.dma_copy(nl.tiles(output, tile_shape=(128, 128)).data, staging.data)
        return output

    np.testing.assert_array_equal(run(kernel), np.kron([[0, 0], [1, 0]], np.ones((256, 256))))


@pytest.mark.parametrize("as_scalar", [True, False])
def test_a_run_time_index_counts_tiles(as_scalar):
    def kernel(x, index):
        chosen = nisa.scalar_load(load(index)) if as_scalar else load(index)
        source = nl.tiles(x, tile_shape=(4, 2))[chosen, 1]
        tile = nl.empty_like(source, buffer=nl.sbuf)
        nisa.dma_copy(tile.data, source.data)
        return store(tile.data)

    x = numbered(12, 6)
    np.testing.assert_array_equal(run(kernel, x, np.int32([[2]])), x[8:, 2:4])
    assert failure(kernel, x, np.int32([[3]])).code == "NRT_EXEC_OOB"


def test_empty_like_prepares_a_transpose():
    def kernel(x):
        tile = nl.empty_like(x, buffer=nl.sbuf, transpose_axes=(1, 0))
        nisa.dma_transpose(tile, x)
        return store(tile.data)

    x = numbered(32, 16).astype(np.float16)
    np.testing.assert_array_equal(run(kernel, x, version="0.7"), x.T)


def test_a_grid_over_a_tile_that_is_too_tall_runs_with_a_warning():
    def kernel(x):
        output = output_like(x)
        held = nl.tiles(nl.ndarray(x.shape, x.dtype), tile_shape=(128, 4))
        nisa.dma_copy(held.data, nl.tiles(x, tile_shape=(128, 4)).data)
        nisa.dma_copy(nl.tiles(output, tile_shape=(128, 4)).data, held.data)
        return output

    result = launch(kernel, x := numbered(256, 8))
    assert [(each.severity, each.code) for each in result.diagnostics] == [
        ("warning", "tile-shape")
    ]
    np.testing.assert_array_equal(result.outputs, x)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda x: nl.tiles(x), "tile_shape must be a tuple"),
        (lambda x: nl.tiles(x, tile_shape=[4, 4]), "tile_shape must be a tuple"),
        (lambda x: nl.tiles(x, tile_shape=(4,)), "from 2 to 2 dimensions"),
        (lambda x: nl.tiles(x, tile_shape=(4, 0)), "must be positive"),
        (lambda x: nl.tiles(x, tile_shape=(4, 4))[3], "index 3 is outside"),
        (lambda x: nl.tiles(x, tile_shape=(4, 4))[0, 0, 0], "has 2 coordinates"),
        (lambda x: nl.tiles(x, tile_shape=(4, 4))[::-1], "positive step"),
        (lambda x: nl.tiles(x, tile_shape=(4, 4)).data, "no single access pattern"),
        (
            lambda x: nl.tiles(nl.tiles(x, tile_shape=(2, 2))[::2], tile_shape=(4, 2)),
            "cannot cover",
        ),
        (lambda x: nl.blocks(x, tile_shape=(4, 4), block_shape=(2,)), "differ in rank"),
        (lambda x: nl.empty_like(x, transpose_axes=(1, 0)), "is in SBUF"),
        (lambda x: nisa.dma_copy(load(x), nl.tiles(x, tile_shape=(16, 16))), "NkiTileGrid"),
    ],
)
def test_misuse_is_named(use, words):
    diagnostic = failure(use, numbered(10, 8))
    assert words in diagnostic.message
    assert diagnostic.phase == "compile"
    assert not any("the emulator raised" in note for note in diagnostic.notes)
