"""A kept expansion of an ``nl`` function does what the function would do at that call."""

import numpy as np
import pytest

from pytest_nki.emulator.api.language import layout
from pytest_nki.emulator.machine import executor
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

X = np.arange(1, 33, dtype=np.float32).reshape(4, 8)


@pytest.fixture(autouse=True)
def empty_table(monkeypatch):
    monkeypatch.setattr(executor, "_tables", {})


@pytest.mark.parametrize(("most_plans", "expected"), [(100, 1), (0, 3)])
def test_the_rules_run_once_unless_the_table_is_off(monkeypatch, most_plans, expected):
    checks = []
    monkeypatch.setattr(executor, "MOST_PLANS", most_plans)
    monkeypatch.setattr(layout, "_check_in_hbm", lambda *arguments: checks.append(arguments))

    def kernel(x):
        return [store(nl.load(x[:, start : start + 2])) for start in (0, 2, 6)]

    np.testing.assert_array_equal(run(kernel, X), [X[:, 0:2], X[:, 2:4], X[:, 6:8]])
    assert len(checks) == expected


def test_one_tensor_for_both_operands_does_not_tie_them_together():
    def kernel(x, y):
        first, second = load(x), load(y)
        return [store(nl.subtract(first, other)) for other in (first, second, first)]

    np.testing.assert_array_equal(run(kernel, X, X * X), [0 * X, X - X * X, 0 * X])


def test_a_view_that_the_function_takes_follows_the_operand():
    def kernel(x):
        tile = load(x)
        cubes = tile.reshape((4, 2, 4))
        sums = [nl.add(cubes, cubes[:, at : at + 1, :]) for at in (0, 1)]
        turned = [nl.load_transpose2d(x[:, at : at + 2]) for at in (0, 4)]
        return [store(each) for each in sums + turned]

    cubes = X.reshape(4, 2, 4)
    expected = [cubes + cubes[:, :1], cubes + cubes[:, 1:], X[:, 0:2].T, X[:, 4:6].T]
    for actual, each in zip(run(kernel, X), expected, strict=True):
        np.testing.assert_array_equal(actual, each)


def test_each_number_has_an_expansion_of_its_own():
    def kernel(x):
        tile = load(x)
        return [store(nl.multiply(tile, factor)) for factor in (2.0, 3.0, 2.0)]

    np.testing.assert_array_equal(run(kernel, X), [2 * X, 3 * X, 2 * X])


def test_an_index_is_read_anew_at_each_call():
    def kernel(x, rows):
        indices = load(rows)
        return [store(nl.load(x.vector_select(0, indices[:, at : at + 1]))) for at in (0, 1)]

    rows = np.array([[3, 0], [1, 2]], np.int32)
    np.testing.assert_array_equal(run(kernel, X, rows), [X[[3, 1]], X[[0, 2]]])


def test_a_broken_rule_of_the_function_is_reported_at_every_use():
    def kernel(x):
        tile = load(x)
        for _ in range(3):
            nl.load(tile)

    for _ in range(2):
        error = failure(kernel, X)
        assert (error.code, error.count) == ("wrong-buffer", 3)


def test_a_later_line_has_its_own_name_and_place_in_reports():
    def kernel(x):
        nl.exp(load(x))
        later = nl.exp(load(x))
        return later[:, 9]

    def reads_garbage(x):
        nl.exp(load(x))
        garbage = nl.ndarray(x.shape, x.dtype)
        return store(nl.exp(garbage))

    assert "`later`" in failure(kernel, X).message
    assert line_of(failure(reads_garbage, X)) == "return store(nl.exp(garbage))"


def test_one_line_may_expand_in_several_ways():
    def kernel(x):
        return [store(nl.square(nl.load(x[:, :width]))) for width in (2, 8, 2, 8)]

    for actual, width in zip(run(kernel, X), (2, 8, 2, 8), strict=True):
        np.testing.assert_array_equal(actual, X[:, :width] ** 2)


def test_the_history_has_each_instruction_of_a_repeated_call():
    def kernel(x):
        tile = load(x)
        for _ in range(2):
            total = nl.copy(nl.matmul(tile, tile, transpose_x=True))
        nisa.memset(total, 0.0)

    names = [line.split(": ")[1].split("(")[0] for line in launch(kernel, X).history()]
    assert names == ["dma_copy", *["nc_matmul", "tensor_copy"] * 2, "memset"]


def test_each_filled_tile_has_its_own_value():
    def kernel():
        tiles = [nl.full((4, 8), value, nl.float32) for value in (0.0, -0.0, 2.0, 0.0)]
        nisa.memset(tiles[0], 5.0)
        return [store(tile) for tile in tiles]

    firsts = [each[0, 0] for each in run(kernel)]
    assert firsts == [5, 0, 2, 0]
    assert np.signbit(firsts).tolist() == [False, True, False, False]


def test_a_filled_tile_keeps_the_name_that_it_is_given():
    def kernel():
        tiles = [nl.zeros((4, 8), nl.float32, name=name) for name in ("", "first", "second")]
        return tiles[2][:, 9]

    assert "second" in failure(kernel).message
