"""A kept plan serves only calls that it is right for, and the log tells what happened."""

import numpy as np
import pytest

from pytest_nki.emulator.isa import matmul
from pytest_nki.emulator.machine import executor
from pytest_nki.emulator.state import log
from pytest_nki.emulator.state.run import current_core
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

X = np.arange(1, 33, dtype=np.float32).reshape(4, 8)


def filled(x, dtype, *values):
    tile = nl.ndarray(x.shape, dtype)
    for value in values:
        nisa.memset(tile, value)
    return store(tile)


def test_an_integer_and_the_equal_float_have_different_plans():
    assert failure(filled, X, nl.int32, 1, 1.0).code == "wrong-dtype"
    assert run(filled, X, nl.int32, 1).all()


def test_the_two_zeros_have_different_plans():
    assert np.signbit(run(filled, X, nl.float32, 0.0, -0.0)).all()
    assert not np.signbit(run(filled, X, nl.float32, -0.0, 0.0)).any()


def test_numbers_inside_a_list_are_keyed_with_their_types():
    def kernel(x):
        tile = nl.ndarray(x.shape, nl.int32)
        for count in 8, 8.0:
            nisa.iota(tile, [[1, count]])

    assert "must be an integer" in failure(kernel, X).message


@pytest.mark.parametrize("widths", [(8, 8.0), (8.0, 8)])
@pytest.mark.parametrize("spelling", [tuple, list])
def test_a_float_in_a_shape_is_refused_on_any_pass(widths, spelling):
    def kernel(x):
        for width in widths:
            nl.ndarray(spelling((4, width)), nl.float32)

    assert "must be an integer" in failure(kernel, X).message


def test_a_finding_is_reported_at_every_use_and_in_every_launch():
    def kernel(x):
        tile = nl.ndarray(x.shape, nl.int32)
        for _ in range(3):
            nisa.memset(tile, 0.5)
        nisa.memset(dst=tile, value=0.5)

    launch(kernel, X, allow=["wrong-dtype"])
    for _ in range(2):
        assert [each.count for each in launch(kernel, X).errors] == [3, 1]


def test_a_slice_that_starts_on_another_partition_has_another_plan():
    def kernel(x):
        tile = nl.ndarray((128, 8), nl.float32)
        for start in 0, 32, 33:
            nisa.memset(tile[start : start + 8, :], 0.0)

    assert "partition 33" in failure(kernel, X).message


def test_a_slice_that_crosses_a_bank_has_another_plan():
    def kernel(x):
        total = nl.ndarray((8, 1024), nl.float32, nl.psum)
        for start in 0, 512, 508:
            nisa.nc_matmul(total[:, start : start + 8], load(x), load(x))

    assert "bytes 2032:2064" in failure(kernel, X).message


def test_plans_are_not_shared_between_devices():
    def kernel(x):
        tile = load(x)
        nisa.tensor_copy(tile, tile, engine=nisa.engine.scalar)
        return store(tile)

    run(kernel, X, device="trn2")
    assert failure(kernel, X, device="trn1").code == "unsupported-on-device"


def test_the_table_is_bounded(monkeypatch):
    monkeypatch.setattr(executor, "MOST_PLANS", 10)

    def kernel(x):
        result = filled(x, nl.float32, *np.linspace(0, 1, 50).tolist())
        assert len(current_core().plans) <= 10
        return result

    assert (run(kernel, X) == 1).all()


def test_the_log_holds_what_each_instruction_read_and_wrote():
    entries = []

    def kernel(x, rows):
        index, tile = load(rows), nl.ndarray((2, 8), nl.float32)
        nisa.dma_copy(tile, x.vector_select(0, index))
        nisa.tensor_scalar(tile[:, 4:], tile[:, :4], nl.add, 1.0)
        core = current_core()
        for entry in list(core.log.entries())[1:]:
            reads, writes = (
                [(core.run.labels[each.slot].variable, each.offset) for each in accesses]
                for accesses in (entry.reads, entry.writes)
            )
            entries.append((entry.plan.name, entry.plan.engine, reads, writes))

    launch(kernel, X, np.array([[3], [1]], np.int32), mode="benchmark")
    gather, addition = entries
    assert gather[:2] == ("dma_copy", "dma")
    assert [offset for _, offset in gather[2]] == [0, 0]
    assert [name for name, _ in gather[2]] == ["tile", "x"]  # `load` calls the indices `tile`
    assert [offset for _, offset in addition[2] + addition[3]] == [0, 4]


def test_liveness_is_the_same_however_often_the_log_is_folded(monkeypatch):
    def kernel(x):
        tiles = [nl.zeros((128, 10_000), nl.float32) for _ in range(7)]
        for tile in tiles:
            nisa.tensor_copy(load(x), tile[:4, :8])
        return store(load(x))

    monkeypatch.setattr(log, "_MOST_ITEMS", 1)
    (warning,) = launch(kernel, X).warnings
    assert f"{7 * 40_000 + 32 // 4:,} bytes" in warning.message


def test_compiling_skips_the_arithmetic(monkeypatch):
    calls = []
    monkeypatch.setattr(executor, "MOST_PLANS", 0)
    monkeypatch.setattr(matmul, "multiply", lambda *both: calls.append(1) or both[0].T @ both[1])

    def kernel(x):
        total = nl.ndarray((8, 8), nl.float32, nl.psum)
        nisa.nc_matmul(total, load(x), load(x))
        return store(total)

    assert launch(kernel, X, mode="compile").output_specs["output_0"].shape == (8, 8)
    assert not calls
    run(kernel, X)
    assert calls


def test_a_range_indexes_like_a_slice():
    result = run(lambda x: store(load(x[nl.affine_range(4), range(2, 8, 2)])), X)
    np.testing.assert_array_equal(result, X[:, 2:8:2])


@pytest.mark.parametrize("then", ["multiply", "scale", "matmul"])
def test_waived_garbage_keeps_what_was_added_to_it(then):
    def kernel(x):
        tile = nl.ndarray(x.shape, nl.float32)
        nisa.tensor_tensor(tile, tile, load(x), nl.add)
        if then == "matmul":
            return store(nl.matmul(tile, load(x), transpose_x=True))
        return store(nl.multiply(tile, load(x) if then == "multiply" else 3.0))

    expected = {"multiply": X * X, "scale": 3 * X, "matmul": X.T @ X}[then]
    np.testing.assert_array_equal(run(kernel, X, allow=["uninitialized-read"]), expected)


def test_the_help_for_an_accumulator_names_the_command():
    def kernel(x):
        tile, total = load(x), nl.ndarray((4, 1), nl.float32)
        command = nisa.reduce_cmd.reduce
        nisa.activation(tile, nl.exp, tile, reduce_op=nl.add, reduce_res=total, reduce_cmd=command)
        return store(total)

    error = failure(kernel, X)
    assert "reset_reduce" in error.help[0]
    assert line_of(error).startswith("nisa.activation")


@pytest.mark.parametrize("fill", ["copy", "memset", "add", "relu"])
def test_a_tile_that_is_overwritten_whole_forgets_its_garbage_and_its_matmul(fill):
    def kernel(x):
        tile, total = load(x), nl.ndarray((4, 8), nl.float32, nl.psum)
        nisa.nc_matmul(total, nl.ndarray((4, 4), nl.float32), tile)
        {
            "copy": lambda: nisa.tensor_copy(total, tile),
            "memset": lambda: nisa.memset(total, 1.0),
            "add": lambda: nisa.tensor_tensor(total, tile, tile, nl.add),
            "relu": lambda: nisa.activation(total, nl.relu, tile),
        }[fill]()
        before = store(total)
        nisa.nc_matmul(total, tile[:, :4], tile)
        return before, store(total)

    before, after = run(kernel, X)
    np.testing.assert_array_equal(before, {"memset": 1, "add": 2 * X}.get(fill, X))
    np.testing.assert_array_equal(after, X[:, :4].T @ X)
