"""Views whose addresses come from data."""

import numpy as np
import pytest

from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

TABLE = np.arange(16 * 6, dtype=np.float32).reshape(16, 6)


def column(*values):
    return np.array(values, np.int32).reshape(-1, 1)


def gather(table, rows, mode=nisa.oob_mode.error):
    index = nl.ndarray(rows.shape, rows.dtype)
    nisa.dma_copy(dst=index, src=rows)
    tile = nl.ndarray((rows.shape[0], 6), table.dtype)
    nisa.memset(tile, -1.0)
    nisa.dma_copy(dst=tile, src=table.vector_select(0, index), oob_mode=mode)
    return store(tile)


def test_vector_offsets_follow_the_documented_loop():
    rng = np.random.default_rng(0)
    for _ in range(40):
        rows = rng.integers(0, 15, (rng.integers(1, 40), 1), np.int32)
        offset, step, count = (int(each) for each in rng.integers(1, 4, 3))
        pattern = [[0, len(rows)], [step, count]]

        def kernel(table, rows, pattern=pattern, offset=offset):
            tile = nl.ndarray([count for _, count in pattern], table.dtype)
            nisa.dma_copy(tile, table.ap(pattern, offset, vector_offset=load(rows)))
            return store(tile)

        expected = [[offset + step * z + 6 * row for z in range(count)] for row in rows[:, 0]]
        np.testing.assert_array_equal(run(kernel, TABLE, rows), expected)


def test_an_index_outside_names_the_line_tensor_index_and_partition():
    result = launch(gather, TABLE, column(3, 15, 16, 2, -1, 900))
    [diagnostic] = result.diagnostics
    assert diagnostic.headline == "NRT_EXEC_OOB (1006): an indirect DMA read outside its tensor"
    assert "vector_select" in line_of(diagnostic)
    assert diagnostic.evidence == [
        "index 16 in partition 2 is outside `table` (float32[16, 6]); 2 more indices are too"
    ]
    assert diagnostic.notes[0].startswith("the indices were last written at ")
    assert diagnostic.notes[0].endswith(f":{diagnostic.location.line - 3}")
    assert result.outputs is None
    assert result.fault_operands["src_indices"].ravel().tolist() == [3, 15, 16, 2, -1, 900]
    assert [line.split(": ")[1].split("(")[0] for line in result.history()] == [
        "dma_copy",
        "memset",
        "dma_copy",
    ]


@pytest.mark.parametrize("rows", [column(-1), np.array([[2**32 - 1]], np.uint32)])
def test_negative_and_huge_indices_do_not_wrap(rows):
    assert f"index {rows.item()} in partition 0" in failure(gather, TABLE, rows).evidence[0]


def test_skipped_rows_keep_what_they_held():
    output = run(gather, TABLE, column(3, 16, -1, 0), nisa.oob_mode.skip)
    np.testing.assert_array_equal(output, [TABLE[3], [-1] * 6, [-1] * 6, TABLE[0]])


def test_a_scatter_outside_leaves_the_argument_as_it_was():
    def scatter(table, rows):
        tile = nl.ndarray((2, 6), table.dtype)
        nisa.memset(tile, 0.5)
        nisa.dma_copy(table.vector_select(0, load(rows)), tile)
        return table

    table = TABLE.copy()
    assert "DMA wrote outside" in failure(scatter, table, column(1, 16)).message
    np.testing.assert_array_equal(table, TABLE)
    run(scatter, table, column(1, 15))
    assert (table == 0.5).all(axis=1).nonzero()[0].tolist() == [1, 15]


@pytest.mark.parametrize("by_register", [False, True])
def test_a_scalar_offset_counts_in_the_dimension_of_the_base(by_register):
    def kernel(table, start):
        index = load(start)
        if by_register:
            index = nisa.register_alloc()
            nisa.register_load(index, start)
        rows = load(table.ap([[6, 4], [1, 2]], 1, scalar_offset=index, indirect_dim=0))
        return store(rows), store(load(table[nl.ds(index, 4), 1:3])), store(load(table[index]))

    by_pattern, by_slice, one_row = run(kernel, TABLE, column(12))
    np.testing.assert_array_equal(by_pattern, TABLE[12:, 1:3])
    np.testing.assert_array_equal(by_slice, TABLE[12:, 1:3])
    np.testing.assert_array_equal(one_row.ravel(), TABLE[12])
    assert failure(kernel, TABLE, column(13)).evidence == [
        "index 13 takes the access pattern outside `table` (float32[16, 6])"
    ]


@pytest.mark.parametrize("address", [None, (0, 64)])
def test_a_tile_is_indexed_at_run_time_within_each_partition(address):
    def kernel(table, start):
        tile = nl.ndarray((16, 3, 2), table.dtype, address=address)
        nisa.dma_copy(tile, table)
        picked = nl.ndarray((16, 2), table.dtype)
        nisa.tensor_copy(picked, tile.select(1, load(start)))
        return store(picked)

    np.testing.assert_array_equal(run(kernel, TABLE, column(2)), TABLE[:, 4:])
    assert failure(kernel, TABLE, column(3)).code == "NRT_EXEC_OOB"


def test_indirect_views_take_offsets_in_a_snake_per_group():
    def kernel(data, offsets):
        picked = nl.ndarray((32, 20), data.dtype)
        nisa.tensor_copy(picked, load(data).indirect(load(offsets), num_elem=20))
        return store(picked)

    rng = np.random.default_rng(1)
    data = rng.standard_normal((32, 50), np.float32)
    offsets = rng.integers(0, 50, (32, 2), np.uint16)
    expected = [
        [data[p, offsets[p // 16 * 16 + i % 16, i // 16]] for i in range(20)] for p in range(32)
    ]
    np.testing.assert_array_equal(run(kernel, data, offsets, device="trn3"), expected)
    assert failure(kernel, data, offsets, device="trn2").code == "unsupported-on-device"
    off_quadrant = failure(
        lambda d, o: load(d)[:16].indirect(load(o)[16:]), data, offsets, device="trn3"
    )
    assert off_quadrant.code == "start-partition"
    offsets[17, 0] = 50
    assert failure(kernel, data, offsets, device="trn3").code == "NRT_EXEC_OOB"


@pytest.mark.parametrize(
    ("view", "code"),
    [
        (lambda table, index: table.vector_select(0, index)[:2], "tile-shape"),
        (lambda table, index: table.vector_select(0, index).permute((1, 0)), "tile-shape"),
        (lambda table, index: table.select(0, index[0]).select(0, index[0]), "tile-shape"),
        (lambda table, index: table.select(0, index), "tile-shape"),
        (lambda table, index: index.select(0, index[0]), "tile-shape"),
        (lambda table, index: table.ap([[6, 5]], vector_offset=index), "tile-shape"),
        (lambda table, index: table.vector_select(0, index.view(nl.float32)), "wrong-dtype"),
        (lambda table, index: table.vector_select(0, table.view(nl.int32)), "wrong-buffer"),
    ],
)
def test_misuse_of_indices_is_a_compile_error(view, code):
    diagnostic = failure(lambda table, rows: view(table, load(rows)), TABLE, column(0, 1, 2, 3))
    assert (diagnostic.code, diagnostic.location.line) == (code, view.__code__.co_firstlineno)
