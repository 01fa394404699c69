import numpy as np
import pytest

from tests.legacy.support import (
    computed,
    failure,
    line_of,
    nisa,
    nki,
    nl,
    numbers,
    output,
    refusal,
    run,
    same,
)

X = np.arange(24 * 40, dtype=np.float32).reshape(24, 40)


def loaded(key, array=X):
    return run(nki.jit(lambda x: output(nl.load(x[key]))), array)


@pytest.mark.parametrize(
    "key",
    [
        lambda m: (m.arange(8)[:, None], m.arange(5)[None, :]),
        lambda m: (3 + 2 * m.arange(8)[:, None], 39 - 3 * m.arange(2, 7)[None, :]),
        lambda m: (m.arange(6)[None, :], m.arange(4)[:, None]),
        lambda m: (m.arange(8)[:, None] + m.arange(7, 9)[None] // 7, m.arange(7, 9)[None] % 7),
        lambda m: (m.arange(8)[:, None], 7),
        lambda m: (np.int64(2) + m.arange(8)[:, None], -1),
        lambda m: (m.arange(8)[:, None] + m.arange(3)[None, :], m.arange(3)[None, :]),
        lambda m: (m.arange(20)[4:12:2, None], m.arange(9)[None, ...]),
        lambda m: tuple(m.mgrid[2:10, 5:30:5]),
        lambda m: (m.mgrid[0:4, 0:3, 0:2][0], m.mgrid[0:4, 0:3, 0:2][1] * 2),
        lambda m: (slice(2, 9), slice(None, None, 3)),
        lambda m: (slice(-4, None), slice(-10, -2)),
        lambda m: (slice(0, 5), None, slice(9, 1, -2)),
        lambda m: (..., slice(3, 4)),
    ],
)
def test_indices_choose_what_numpy_chooses(key):
    same(loaded(key(nl)), X[key(np)])


def test_a_grid_names_its_axes_and_is_a_subscript():
    grid = nl.mgrid[0:2, 1:4, 2:6]
    cube = X.reshape(4, 6, 40)
    same(loaded((grid.p, grid.x, grid.y), cube), cube[0:2, 1:4, 2:6])
    same(loaded(grid, cube), cube[0:2, 1:4, 2:6])


def test_a_vector_loads_into_partitions():
    same(loaded((slice(None), 3)), X[:, 3:4])


def test_assignment_through_indices_transposes_the_free_axes():
    def swap(tile):
        p, i, j = nl.mgrid[0:24, 0:5, 0:8]
        result = nl.ndarray((24, 40), tile.dtype)
        result[p, j * 5 + i] = nl.copy(tile[p, i * 8 + j])
        return result

    same(computed(swap, X), X.reshape(24, 5, 8).swapaxes(1, 2).reshape(24, 40))


def test_a_view_past_the_end_can_be_indexed_back_inside():
    @nki.jit
    def kernel(x):
        p, f = nl.mgrid[0:16, 0:64]
        return output(nl.load(x[16 + p, f][2:8, 10:40:2]))

    same(run(kernel, X), X[18:24, 10:40:2])


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ((16 + nl.arange(16)[:, None], 0), "indices 16 to 31 reach outside dimension 0"),
        ((slice(0, 8), nl.ds(32, 16)), "indices 32 to 47 reach outside dimension 1"),
        ((nl.arange(8)[:, None] - 1, 0), "indices -1 to 6"),
        ((slice(0, 8), 40), "index 40 is outside dimension 1 of `x` (float32[24, 40])"),
    ],
)
def test_past_the_end_without_a_mask(key, text):
    found = failure(nki.jit(lambda x: output(nl.load(x[key]))), X)
    assert found.code == "static-oob"
    assert text in found.message


@pytest.mark.parametrize(
    ("function", "code", "text"),
    [
        (lambda t: t[nl.arange(8), 0], "tile-shape", "1-D nl.arange"),
        (lambda t: t[nl.arange(8)[:, None], :], "tile-shape", "mixes slices"),
        (lambda t: t[nl.arange(8)[None], nl.arange(4)[:, None]], "tile-shape", "exchange"),
        (lambda t: t[nl.arange(8)[:, None], nl.arange(4)[:, None]], "tile-shape", "broadcast"),
        (lambda t: t[nl.arange(8)[:, None] // 2, 0], "not-emulated", "not affine"),
        (lambda t: t[0, 0, 0], "tile-shape", "3 indices"),
        (lambda t: t[4:4], "tile-shape", "empty"),
        (lambda t: t[nl.arange(0)[:, None], 0], "tile-shape", "no indices"),
        (lambda t: t[nl.arange(8 / 2)[:, None], 0], "kernel-exception", "must be an integer"),
        (lambda t: nl.add(t, nl.arange(40)[None]), "wrong-buffer", "must be a tile"),
    ],
)
def test_bad_indices(function, code, text):
    found = refusal(function, X)
    assert found.code == code
    assert text in found.message


ROWS = np.array([[5], [0], [23], [5]], np.int32)
COLUMNS = nl.arange(40)[None, :]


@pytest.mark.parametrize(
    "key",
    [
        lambda rows: (rows, COLUMNS),
        lambda rows: (rows[nl.arange(4)[:, None], 0], COLUMNS),
        lambda rows: (rows[nl.mgrid[0:4, 0:40].p, 0], nl.mgrid[0:4, 0:40].x),
        lambda rows: (rows, slice(None)),
        lambda rows: rows,
    ],
)
def test_a_tile_gathers_rows(key):
    kernel = nki.jit(lambda x, rows: output(nl.load(x[key(nl.load(rows))])))
    same(run(kernel, X, ROWS), X[ROWS[:, 0]])


def test_one_value_moves_a_whole_view():
    @nki.jit
    def kernel(x, rows):
        start, tile = nl.load(rows[0]), nl.load(x)
        p, f = nl.mgrid[0:24, 0:6]
        moved = nl.zeros((24, 40), x.dtype)
        nisa.tensor_copy_dynamic_dst(dst=moved[p, start + f], src=tile[p, f])
        return (
            output(nl.load(x[start + nl.arange(3)[:, None], COLUMNS])),
            output(nl.load(x[nl.ds(start, 2), :])),
            output(nisa.tensor_copy_dynamic_src(tile[p, start + f])),
            output(moved),
        )

    by_arange, by_slice, on_chip, moved = run(kernel, X, ROWS)
    same(by_arange, X[5:8])
    same(by_slice, X[5:7])
    same(on_chip, X[:, 5:11])
    same(moved, np.pad(X[:, :6], [(0, 0), (5, 29)]))


def test_an_index_outside_is_a_runtime_fault():
    @nki.jit
    def kernel(x, rows):
        tile = nl.load(x[nl.load(rows), COLUMNS])
        return output(tile)

    found = failure(kernel, X, ROWS + 1)
    assert found.code == "NRT_EXEC_OOB"
    assert line_of(found).startswith("tile = nl.load(")
    assert "index 24 in partition 2" in found.evidence[0]


def test_masked_rows_of_an_index_tile_are_not_followed():
    @nki.jit
    def kernel(x, rows):
        p = nl.arange(8)[:, None]
        indices = nl.load(rows[p, 0], mask=p < 4)
        return output(nl.load(x[indices, COLUMNS], mask=p < 4)[0:4])

    same(run(kernel, X, ROWS), X[ROWS[:, 0]])


def test_skipped_rows_keep_what_they_held():
    @nki.jit
    def kernel(x, rows):
        tile = nl.full((4, 40), -1, x.dtype)
        tile[...] = nl.load(x[nl.load(rows), COLUMNS], mode=nisa.oob_mode.skip)
        return output(tile)

    same(run(kernel, X, ROWS + 1), [X[6], X[1], np.full(40, -1), X[6]])


def test_scatters_store_and_add():
    @nki.jit
    def kernel(values, rows):
        result = nl.ndarray((24, 40), values.dtype, buffer=nl.shared_hbm)
        nl.store(result, value=1)
        indices, tile = nl.load(rows), nl.load(values)
        nl.store(result[indices[0:2], COLUMNS], tile[0:2])
        nl.atomic_rmw(result[indices, COLUMNS], tile, op=np.add)
        return result

    values, expected = numbers(4, 40), np.ones((24, 40), np.float32)
    expected[ROWS[:2, 0]] = values[:2]
    np.add.at(expected, ROWS[:, 0], values)
    same(run(kernel, values, ROWS), expected)


@pytest.mark.parametrize(
    ("rows", "code"), [(ROWS.astype(np.float32), "wrong-dtype"), (ROWS.T.copy(), "tile-shape")]
)
def test_bad_index_tiles(rows, code):
    kernel = nki.jit(lambda x, rows: output(nl.load(x[nl.load(rows), nl.arange(4)[None]])))
    assert failure(kernel, X, rows).code == code
