"""Registers and dynamic loops."""

import numpy as np
import pytest

from tests.emulator.support import failure, launch, load, nisa, nl, run, store


def scalar(value, dtype=np.int32):
    return np.array([[value]], dtype)


def register_from(tensor):
    register = nisa.register_alloc()
    nisa.register_load(register, tensor)
    return register


def with_dynamic_range(start, stop, body, step):
    for counter in nl.dynamic_range(start, stop, step):
        body(counter)


@pytest.mark.parametrize("loop", [with_dynamic_range, nl.fori_loop])
@pytest.mark.parametrize(("start", "stop", "step"), [(0, 8, 1), (1, 8, 3), (5, 5, 1), (9, -2, 1)])
def test_counted_loops_visit_what_range_does(loop, start, stop, step):
    def kernel(source, bound, output):
        def body(counter):
            nisa.dma_copy(output[counter], source.ap([[1, 1]], scalar_offset=counter))

        loop(start, register_from(bound), body, step)
        return output

    source = np.arange(1, 9, dtype=np.int32)
    expected = [value if value - 1 in range(start, stop, step) else 0 for value in source]
    assert run(kernel, source, scalar(stop), np.zeros(8, np.int32)).tolist() == expected


def with_bare_while(register, body):
    while register:
        body(register)


@pytest.mark.parametrize("loop", [with_bare_while, nl.while_loop])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_while_loops_test_before_each_pass(loop, count):
    def kernel(count, total):
        left, power = load(count), load(total)

        def body(register):
            nisa.tensor_tensor(power, power, power, nl.add)
            nisa.tensor_scalar(left, left, nl.subtract, 1.0)
            nisa.register_load(register, left)
            return register

        loop(register_from(left), body)
        return store(power)

    assert run(kernel, scalar(count), scalar(1)).item() == 2**count


@pytest.mark.parametrize("loop", [with_bare_while, nl.while_loop])
def test_an_endless_loop_ends_after_a_fault_and_when_only_compiled(loop):
    def kernel(table):
        def body(register):
            load(table[nisa.register_alloc(7)])
            return register

        loop(nisa.register_alloc(1), body)
        return table

    assert failure(kernel, scalar(0)).code == "NRT_EXEC_OOB"
    assert not launch(kernel, scalar(0), mode="compile").errors


def test_the_rules_hold_in_a_loop_that_never_runs():
    def kernel(tensor):
        for _ in nl.dynamic_range(register_from(tensor)):
            nl.ndarray((256, 4), nl.float32)

    assert failure(kernel, scalar(0)).code == "tile-shape"


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(-5, np.int8), (2**31 - 1, np.int32), (2**32 - 1, np.uint32), (1.5, np.float32)],
)
def test_values_pass_through_registers_exactly(value, dtype):
    def kernel(tensor):
        copy = nisa.register_alloc(0)
        nisa.register_move(copy, register_from(tensor))
        output = nl.ndarray((1,), tensor.dtype, nl.shared_hbm)
        nisa.register_store(output, copy)
        return output

    assert run(kernel, scalar(value, dtype)).item() == value


def in_no_reorder(register):
    with nl.no_reorder():
        nl.fori_loop(0, register, lambda _: None)


@pytest.mark.parametrize(
    ("misuse", "text"),
    [
        (lambda register: range(register), "no value at compile time"),
        (lambda register: nl.dynamic_range(0, 4, register), "positive compile-time integer"),
        (lambda register: nl.dynamic_range(0, 4, -1), "positive compile-time integer"),
        (lambda _: [nisa.register_move(i, 0) for i in nl.dynamic_range(2)], "cannot be written"),
        (lambda register: nisa.register_move(register, 2**32), "does not fit"),
        (
            lambda register: nisa.register_load(register, nl.ndarray((2, 1), nl.int32)),
            "one element",
        ),
        (lambda _: nisa.register_move(3, 4), "must be a register"),
        (lambda register: nl.while_loop(register, lambda _: None), "must return a register"),
        (in_no_reorder, "inside nl.no_reorder()"),
    ],
)
def test_misuse_of_registers(misuse, text):
    diagnostic = failure(lambda: misuse(nisa.register_alloc(1)))
    assert diagnostic.phase == "compile"
    assert text in diagnostic.message


def test_static_ranges_are_ranges():
    assert list(nl.affine_range(3)) == [0, 1, 2]
    assert list(nl.sequential_range(1, 7, 2)) == [1, 3, 5]
    assert list(nl.static_range(start=2, stop=0, step=-1)) == [2, 1]


def test_break_leaves_a_dynamic_loop():
    def kernel(total):
        tile = load(total)
        for _ in nl.dynamic_range(5):
            nisa.tensor_scalar(tile, tile, nl.add, 1.0)
            break
        return store(tile)

    assert run(kernel, scalar(0)).item() == 1
