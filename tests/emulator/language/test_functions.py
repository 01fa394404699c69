import math
import statistics

import numpy as np
import pytest

from tests.emulator.arithmetic.test_activations import DEFINITIONS
from tests.emulator.compute.harness import (
    ARITHMETIC,
    BITWISE,
    Padded,
    Psum,
    attempt,
    call,
    close,
    codes,
    each,
    halves,
    same,
)
from tests.emulator.support import failure, line_of, nl, store

X, Y = halves(4, 6), halves(4, 6, seed=1)
UNARY = DEFINITIONS | {
    "cos": math.cos,
    "tan": math.tan,
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "negative": lambda x: -x,
}
del UNARY["prelu"]


@pytest.mark.parametrize("name", ARITHMETIC)
def test_binary_functions_take_tiles_columns_and_numbers(name):
    for x, y in [(X, Y), (X, Y[:, :1]), (X[:, :1], Y), (X, 1), (0.5, Y)]:
        same(call(getattr(nl, name), x=x, y=y), each(ARITHMETIC[name], x, y))


@pytest.mark.parametrize("name", BITWISE)
def test_bitwise_functions(name):
    x, y = np.int32([[2**25 + 5, 6]]), np.int32([[1, 3]])
    same(call(getattr(nl, name), x=x, y=y), each(BITWISE[name], x, y))
    same(call(getattr(nl, name), x=12, y=y), each(BITWISE[name], 12, y))


def test_negations():
    same(call(nl.invert, x=np.int16([[0, 5]])), [[-1, -6]])
    for dtype in ("uint8", "float32"):
        same(call(nl.logical_not, x=np.array([[0, 1]], dtype)), [[1, 0]])


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions(name):
    x = np.float32([[0.3, 1.5, 0.5 if name in ("log", "log1p", "sqrt", "rsqrt") else -1.2]])
    close(call(getattr(nl, name), x=x), each(UNARY[name], x))


def test_sin_as_a_function_takes_any_angle():
    close(call(nl.sin, x=np.float32([[9, -100]])), [[math.sin(9), math.sin(-100)]])


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("divide", lambda x, y: x / y),
        ("mod", lambda x, y: x % y),
        ("fmod", math.fmod),
        ("power", pow),
    ],
)
def test_functions_that_aws_lists_as_unsupported_run_with_a_warning(name, plain):
    result = attempt(getattr(nl, name), x=X, y=2.0)
    close(result.outputs, each(plain, X, 2.0))
    assert [(each.code, each.severity) for each in result.diagnostics] == [
        ("unsupported-on-device", "warning")
    ]


def test_result_dtypes():
    half, integers = X.astype(np.float16), Y.astype(np.int32)
    assert call(nl.add, x=integers, y=half).dtype == np.float16
    assert call(nl.less, x=half, y=Y).dtype == np.float16
    assert call(nl.exp, x=half).dtype == np.float16
    assert call(nl.equal, x=X, y=Y, dtype=nl.uint8).dtype == np.uint8


def test_two_psum_tiles_can_be_added():
    same(call(nl.add, x=Psum(X), y=Psum(Y)), X + Y)


@pytest.mark.parametrize(
    ("name", "plain"),
    [("sum", sum), ("max", max), ("min", min), ("prod", math.prod), ("mean", statistics.fmean)],
)
def test_reductions(name, plain):
    x, function = X.reshape(4, 2, 3), getattr(nl, name)
    close(call(function, x=x, axis=2), [[plain(group) for group in row] for row in x.tolist()])
    close(call(function, x=x, axis=[1, 2], keepdims=True), [[[plain(row)]] for row in X.tolist()])
    close(call(function, x=X, axis=1), [[plain(row)] for row in X.tolist()])


def test_var_always_keeps_its_axes_and_all_tests_for_nonzero():
    x = X.reshape(4, 2, 3) + 1000
    np.testing.assert_allclose(
        call(nl.var, x=x, axis=2),
        [[[statistics.pvariance(group)] for group in row] for row in x.tolist()],
        atol=1e-5,
    )
    same(call(nl.all, x=np.float32([[2, -1], [3, 0]]), axis=1), [[1], [0]])


def test_softmax_is_stable():
    expected = [[math.exp(x) / sum(map(math.exp, row)) for x in row] for row in X.tolist()]
    close(call(nl.softmax, x=X + 500), expected)
    close(call(nl.softmax, x=X.reshape(4, 2, 3), axis=(1, 2)).reshape(4, 6), expected)


def test_rms_norm():
    roots = [[math.sqrt(sum(x * x for x in row) / 8 + 0.1)] for row in X.tolist()]
    close(
        call(nl.rms_norm, x=X, w=Y, axis=1, n=8, epsilon=0.1),
        each(lambda x, w, root: x / root * w, X, Y, roots),
    )


def test_where_ignores_the_garbage_that_it_does_not_choose():
    same(call(nl.where, condition=Y, x=X, y=-9), each(lambda flag, x: x if flag else -9, Y, X))
    big = np.int32([[2**24 + 1, 0]])
    same(
        call(nl.where, condition=np.float32([[1, 0]]), x=Padded(big, 1), y=big[:, :1]),
        [[2**24 + 1] * 2],
    )


def test_dropout_and_seeded_rand():
    def twice(seed):
        draws = nl.ndarray((64, 2, 100), nl.float32)
        for index in range(2):
            nl.random_seed(seed)
            draws[:, index] = nl.rand((64, 100), nl.float32)
        return draws

    draws = call(twice, seed=np.int32([[42]]))
    same(draws[:, 0], draws[:, 1])
    np.testing.assert_allclose(np.quantile(draws, [0, 0.25, 0.5, 1]), [0, 0.25, 0.5, 1], atol=0.02)
    kept = call(nl.dropout, x=np.ones((64, 100), np.float32), rate=0.25, dtype=nl.uint8)
    assert kept.mean() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("function", "arguments", "code"),
    [
        (nl.add, {"x": X, "y": Y[:1]}, "tile-shape"),
        (nl.add, {"x": X, "y": Y[:, :2]}, "tile-shape"),
        (nl.add, {"x": 1, "y": 2}, "wrong-buffer"),
        (nl.exp, {"x": 1.0}, "wrong-buffer"),
        (nl.rsqrt, {"x": Psum(X)}, "wrong-buffer"),
        (nl.sum, {"x": X, "axis": 0}, "tile-shape"),
        (nl.bitwise_or, {"x": X, "y": 1}, "wrong-dtype"),
        (nl.copy, {"x": X, "dtype": np.float64}, "wrong-dtype"),
        (nl.broadcast_to, {"x": X, "shape": (8, 6)}, "tile-shape"),
        (nl.load, {"src": X}, "wrong-buffer"),
    ],
)
def test_misuse(function, arguments, code):
    assert codes(function, **arguments)[:1] == [code]


def test_a_report_names_the_users_line():
    def kernel(x):
        return store(nl.exp(x))

    report = failure(kernel, X)
    assert (report.code, line_of(report)) == ("wrong-buffer", "return store(nl.exp(x))")
