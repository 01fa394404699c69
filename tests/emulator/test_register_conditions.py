"""Python's tests of a register's truth: only a ``while`` may make one, and it must end."""

import numpy as np
import pytest

from tests.emulator.support import failure, load, nisa, nl

X = np.ones((4, 8), np.float32)


def by_expression(flag):
    return 2.0 if flag else 1.0


def by_wrapped_statement(flag):
    if (
        X.size  # a condition over several lines
        and flag
    ):
        return


def by_assertion(flag):
    assert flag


def by_negated_loop(flag):
    while not flag:
        pass


def by_test_inside_a_loop(flag):
    while X.size:
        bool(flag)


@pytest.mark.parametrize(
    "test",
    [
        by_expression,
        by_wrapped_statement,
        by_assertion,
        by_negated_loop,
        by_test_inside_a_loop,
        lambda flag: [1 for _ in range(2) if flag],
    ],
)
def test_only_a_while_may_test_a_register(test):
    error = failure(lambda x: test(nisa.register_alloc(1)), X)
    assert "`if` cannot test it" in error.message


def by_break(tile):
    flag = nisa.register_alloc(1)
    while flag:
        nisa.memset(tile, 0.0)
        break


def by_return(tile):
    flag = nisa.register_alloc(1)
    while flag:
        return


def by_second_condition(tile):
    flag, passes = nisa.register_alloc(1), 0
    while flag and passes < 1:
        passes += 1


def by_never_running(tile):
    while nisa.register_alloc(0):
        nisa.memset(tile, 0.0)


@pytest.mark.parametrize("loop", [by_break, by_return, by_second_condition, by_never_running])
def test_an_earlier_loop_does_not_excuse_an_unwritten_output(loop):
    def kernel(x):
        loop(load(x))
        output = nl.ndarray((4, 16), x.dtype, nl.shared_hbm)
        nisa.dma_copy(output[:, :8], x)
        return output

    assert failure(kernel, X).code == "unwritten-output"


def accumulating(tile, flag):
    nisa.nc_matmul(nl.ndarray((8, 8), nl.float32, nl.psum), tile, tile, accumulate=flag)


def reversing(tile, flag):
    nisa.tensor_scalar(tile, tile, nl.subtract, 1.0, flag)


@pytest.mark.parametrize("use", [accumulating, reversing])
@pytest.mark.parametrize(
    "flag", [lambda: nisa.register_alloc(0), lambda: nl.zeros((1, 1), nl.int32)]
)
def test_a_flag_cannot_be_a_run_time_value(use, flag):
    assert "True or False at compile time" in failure(lambda x: use(load(x), flag()), X).message
