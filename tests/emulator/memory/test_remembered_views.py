"""A view that a form remembers is what the method would give, and is checked as it would be."""

import numpy as np
import pytest

from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

X = np.arange(64 * 12, dtype=np.float32).reshape(64, 12)
PAIRS = [[12, 32], [2, 3]]


@pytest.mark.parametrize(
    ("method", "in_numpy"),
    [
        (lambda t: t.reshape((64, 2, 3)), lambda a: a.reshape(64, 2, 3)),
        (lambda t: t.reshape((64, 6)), lambda a: a),
        (lambda t: t.reshape_dim(1, [3, -1]).flatten_dims(1, 2), lambda a: a),
        (
            lambda t: t.reshape_dim(1, (2, 3)).permute((0, 2, 1)),
            lambda a: a.reshape(64, 2, 3).transpose(0, 2, 1),
        ),
        (lambda t: t.expand_dim(1).broadcast(1, 2), lambda a: np.stack([a, a], 1)),
        (lambda t: t.expand_dim(dim=2).squeeze_dim(dim=2), lambda a: a),
        (
            lambda t: t.rearrange(("p", ("a", "b")), ("p", "b", "a"), {"a": 3}),
            lambda a: a.reshape(64, 3, 2).transpose(0, 2, 1),
        ),
    ],
)
def test_a_repeated_view_follows_its_tile_and_its_offset(method, in_numpy):
    def kernel(x, y):
        return [store(method(load(each)[:, at : at + 6])) for each in (x, y) for at in (0, 5)]

    expected = [in_numpy(each[:, at : at + 6]) for each in (X, -X) for at in (0, 5)]
    np.testing.assert_array_equal(run(kernel, X, -X), expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda t, two: t.reshape((64, two, 6)),
        lambda t, two: t.ap([[12, 64], [two, 3]]),
        lambda t, two: t.ap([[12, 64], [1, 3]], offset=two),
    ],
)
def test_a_float_is_refused_after_the_equal_integer(view):
    def kernel(x):
        tile = load(x)
        view(tile, 2)
        view(tile, 2.0)

    assert "must be an integer" in failure(kernel, X).message


def test_numpy_numbers_with_the_same_bytes_are_not_confused():
    def kernel(x):
        tile = load(x)
        tile.reshape((64, np.int32(2), 6))
        tile.reshape((64, np.int32(2).view(np.float32), 6))

    assert "must be an integer" in failure(kernel, X).message


@pytest.mark.parametrize("buffer", [nl.sbuf, nl.psum])
def test_a_repeated_pattern_follows_its_offset_across_partitions(buffer):
    places = [(0, 0), (0, 7), (32, 1), (32, 0), (0, 3)]

    def kernel(x):
        tile = load(x, buffer)
        views = [tile.ap(PAIRS, offset=12 * row + column) for row, column in places]
        assert [view.start_partition for view in views] == [row for row, _ in places]
        return [store(view) for view in views]

    expected = [X[row : row + 32, column : column + 6 : 2] for row, column in places]
    np.testing.assert_array_equal(run(kernel, X), expected)


@pytest.mark.parametrize(
    ("on_chip", "pattern", "last", "outside"),
    [
        (True, PAIRS, 7, 8),
        (True, PAIRS, 0, -1),
        (True, [[12, 32], [-2, 3]], 4, 3),
        (False, PAIRS, 32 * 12 + 7, 32 * 12 + 8),
        (False, [[-12, 32], [2, 3]], 31 * 12, 31 * 12 - 1),
    ],
)
def test_a_repeated_pattern_is_held_to_its_tensor(on_chip, pattern, last, outside):
    def kernel(x):
        tensor, tile = load(x) if on_chip else x, nl.ndarray((32, 3), x.dtype)
        nisa.dma_copy(tile, tensor.ap(pattern, offset=last))
        nisa.dma_copy(tile, tensor.ap(pattern, offset=outside))

    error = failure(kernel, X)
    assert error.code == "static-oob"
    assert "offset=outside" in line_of(error)


def test_a_repeated_pattern_knows_its_psum_bank():
    def kernel():
        wide = nl.ndarray((32, 1024), nl.float32, nl.psum)
        views = [wide.ap([[1024, 32], [1, 4]], offset=offset) for offset in (0, 510, 0)]
        assert [view.form.psum_byte for view in views] == [0, 2040, 0]

    assert not launch(kernel).errors


def test_a_doubtful_pattern_is_reported_at_every_use():
    def kernel(x):
        part = load(x)[:, 0:6]
        for _ in range(3):
            view = part.ap([[6, 64], [1, 6]])
        return store(view)

    [warning] = launch(kernel, X).diagnostics
    assert (warning.code, warning.count) == ("tile-shape", 3)
