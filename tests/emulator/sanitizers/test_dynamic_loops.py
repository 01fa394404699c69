"""Kernels that work as plain Python, but not once their dynamic loops are compiled."""

import re

import numpy as np
import pytest

from tests.emulator.runtime.test_loops import register_from, scalar
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

X = np.arange(32, dtype=np.float32).reshape(4, 8)


def fori_loop(count, body):
    nl.fori_loop(0, register_from(count), lambda _: body())


def dynamic_range(count, body):
    for _ in nl.dynamic_range(register_from(count)):
        body()


def counting_down(count, body):
    left = load(count)

    def one_pass(register):
        body()
        nisa.tensor_scalar(left, left, nl.subtract, 1)
        nisa.register_load(register, left)
        return register

    return register_from(left), one_pass


def while_loop(count, body):
    nl.while_loop(*counting_down(count, body))


def bare_while(count, body):
    register, one_pass = counting_down(count, body)
    while register:
        one_pass(register)


LOOPS = [fori_loop, dynamic_range, while_loop, bare_while]


def found(result):
    """Apart from the warning that NKI 0.7 refuses the older kinds of loop."""
    findings = [(each.severity, each.code) for each in result.diagnostics]
    return [each for each in findings if each != ("warning", "unsupported-in-version")]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("trips", [2, 4])
def test_a_python_counter_does_not_advance_on_the_device(loop, trips):
    def kernel(x, count, output):
        rows = iter(range(4))

        def body():
            row = next(rows)
            nisa.dma_copy(output[row], x[row])

        loop(count, body)
        return output

    error = failure(kernel, X, scalar(trips), np.zeros_like(X))
    assert error.code == "unsupported-on-device"
    assert line_of(error) == "nisa.dma_copy(output[row], x[row])"


@pytest.mark.parametrize("loop", LOOPS)
def test_a_counter_in_a_tile_does_and_so_may_names_and_addresses(loop):
    def kernel(x, count, output):
        row, places = nl.zeros((1, 1), nl.int32), iter(range(0, 4096, 64))

        def body():
            place = next(places)
            tile = nl.ndarray((1, 8), nl.float32, name=f"tile_{place}", address=(0, place))
            nisa.dma_copy(tile, x.select(0, row), name=f"load_{place}")
            nisa.dma_copy(output.select(0, row), tile)
            nisa.tensor_scalar(row, row, nl.add, 1)

        loop(count, body)
        return output

    result = launch(kernel, X, scalar(4), np.zeros_like(X))
    assert found(result) == []
    np.testing.assert_array_equal(result.outputs, X)


@pytest.mark.parametrize(
    ("values", "severity"),
    [([1.0, 2.0], "error"), ([None, 1.0], "error"), ([1.0, None], "warning")],
)
def test_constants_and_branches_are_fixed_by_the_first_pass(values, severity):
    def kernel(x, count):
        tile, pending = load(x), list(values)

        def body():
            if (value := pending.pop(0)) is not None:
                nisa.memset(tile, value)

        fori_loop(count, body)
        return store(tile)

    assert found(launch(kernel, X, scalar(2))) == [(severity, "unsupported-on-device")]


@pytest.mark.parametrize("inner", LOOPS)
def test_an_inner_loop_may_run_more_often_on_each_outer_pass(inner):
    def kernel(count):
        total, bound = nl.zeros((1, 1), nl.int32), nl.ndarray((1, 1), nl.int32, nl.private_hbm)

        def outer(counter):
            nisa.register_store(bound, counter)
            inner(bound, lambda: nisa.tensor_scalar(total, total, nl.add, 1))

        nl.fori_loop(0, register_from(count), outer)
        return store(total)

    result = launch(kernel, scalar(5))
    assert found(result) == []
    assert result.outputs.item() == 0 + 1 + 2 + 3 + 4


def test_the_history_goes_on_through_a_loop():
    def kernel(x, count):
        tile = load(x)
        fori_loop(count, lambda: nisa.memset(tile, 1.0))
        return store(tile)

    history = launch(kernel, X, scalar(4)).history()
    names = [re.search(r"(\w+)\(", line)[1] for line in history]
    assert names == ["dma_copy", "register_alloc", "register_load", *["memset"] * 4, "dma_copy"]


def test_a_register_cannot_be_compared_with_a_number():
    def kernel(x):
        tile = load(x)
        for i in nl.dynamic_range(2):
            if i == 0:
                nisa.memset(tile, 0.0)
        return store(tile)

    error = failure(kernel, X)
    assert (error.code, line_of(error)) == ("kernel-exception", "if i == 0:")


def test_if_cannot_test_a_register():
    def kernel(x, count):
        tile = load(x)
        if register_from(count):
            nisa.memset(tile, 0.0)
        return store(tile)

    error = failure(kernel, X, scalar(1))
    assert (error.code, line_of(error)) == ("kernel-exception", "if register_from(count):")


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("trips", "expected"),
    [((3, 3), []), ((3, 1), [("error", "deadlock")]), ((0, 1), [("error", "deadlock")])],
)
def test_both_cores_run_a_loop_equally_often(loop, trips, expected):
    def kernel(x, counts):
        tile = load(x)
        loop(counts[nl.program_id()], lambda: nisa.tensor_copy(tile, tile))
        return store(tile)

    counts = np.array(trips, np.int32).reshape(2, 1)
    assert found(launch(kernel, X, counts, lnc=2)) == expected


def test_both_cores_give_a_constant_the_same_values():
    def kernel(x, sharded_early):
        core, output = nl.program_id(), nl.ndarray((4, 8), nl.float32, nl.shared_hbm)
        half = nl.shared_constant(X[core::2]) if sharded_early else nl.shared_constant(X)[core::2]
        nisa.dma_copy(output[core::2], half)
        return output

    np.testing.assert_array_equal(run(kernel, X, False, lnc=2), X)
    error = failure(kernel, X, True, lnc=2)
    assert error.code == "core-race"
    assert line_of(error).startswith("half = ")


def test_a_dependency_cannot_lead_out_of_a_loop():
    def kernel(x, count, leads_out):
        tile, inside = load(x), []
        before = nisa.memset(tile, 0.0)
        fori_loop(count, lambda: inside.append(nisa.memset(tile, 1.0).depends_on(before)))
        nisa.memset(tile, 2.0).depends_on(inside[0] if leads_out else before)
        return store(tile)

    assert found(launch(kernel, X, scalar(2), False)) == []
    assert found(launch(kernel, X, scalar(2), True)) == [("error", "unsupported-on-device")]
