import operator

import numpy as np
import pytest

from pytest_nki import assert_close
from tests.legacy.support import (
    computed,
    failure,
    launch,
    nisa,
    nki,
    nl,
    numbers,
    on_tiles,
    output,
    refusal,
    run,
    same,
)

X, Y = numbers(8, 12), numbers(8, 12, seed=1)
ARITHMETIC = ["add", "sub", "mul", "truediv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_operators(name):
    x, y = (X, Y) if name in ARITHMETIC else (X.astype(np.int32), Y.astype(np.int32))
    apply, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    assert_close(computed(apply, x, y), apply(x, y))
    assert_close(computed(lambda tile: apply(tile, 3), x), apply(x, 3))
    assert_close(computed(lambda tile: apply(3, tile), x), apply(3, x))

    def update(tile, other):
        in_place(tile, other)
        return tile

    assert_close(computed(update, x, y), apply(x, y))


@pytest.mark.parametrize(
    "function",
    [
        *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
        lambda x, y: ~(x > y) & (x > 2) | (y == 9),
        lambda x, y: abs(-x) - np.float32(2) * y,
        lambda x, y: np.maximum(np.square(x), y),
        lambda x, y: x[:, 0:8] @ y,
        lambda x, y: (x - 5) // 2 + x // y,
        lambda x, y: np.sum(x, axis=1, keepdims=True) - np.max(y, axis=1, keepdims=True),
    ],
)
def test_expressions_mean_what_they_do_in_numpy(function):
    actual, expected = computed(function, X, Y), function(X, Y)
    same(actual, expected)
    assert actual.dtype == expected.dtype


@pytest.mark.parametrize("shapes", [((8, 12), (1, 12)), ((8, 1), (1, 12)), ((1, 1), (8, 3, 4))])
def test_any_axis_broadcasts(shapes):
    x, y = numbers(*shapes[0]), numbers(*shapes[1], seed=1)
    same(computed(nl.subtract, x, y), x - y)


def test_a_column_broadcasts_over_several_free_axes():
    same(computed(nl.add, X.reshape(8, 3, 4), Y[:, :1]), (X + Y[:, :1]).reshape(8, 3, 4))


@pytest.mark.parametrize(
    ("dtype", "scalar", "expected"),
    [  # The examples under "Weakly Typed Scalar Type Inference".
        (np.int8, 2, np.int32),
        (np.float16, 1.2, np.float32),
        (np.float16, np.float16(2), np.float16),
        (np.float16, 2, np.float16),
    ],
)
def test_scalars_promote(dtype, scalar, expected):
    assert computed(lambda x: nl.add(x, scalar), X.astype(dtype)).dtype == expected


def test_dtype_rounds_the_result():
    same(computed(lambda x: nl.divide(x, 7, dtype=nl.float16), X), (X / 7).astype(np.float16))
    assert computed(lambda x: x.astype(nl.int16), X).dtype == np.int16
    assert computed(lambda x: x & 3, X.astype(np.uint32)).dtype == np.uint32


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "tanh", "sin", "floor", "sign", "negative"])
def test_functions(name):
    assert_close(computed(getattr(nl, name), X / 4), getattr(np, name)(X.astype(np.float64) / 4))


@pytest.mark.parametrize("name", ["sum", "max", "min", "prod", "mean", "var", "all"])
@pytest.mark.parametrize("axis", [3, (1, 3), (1,), (2, 3)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_take_any_free_axes(name, axis, keepdims):
    x = numbers(4, 2, 3, 2) - 1
    actual = computed(lambda tile: getattr(nl, name)(tile, axis, keepdims=keepdims), x)
    assert_close(actual, getattr(np, name)(x, axis, keepdims=keepdims))


def test_means_and_quotients_of_integers_are_floats():
    same(computed(lambda x: x / 4, np.array([[3]], np.int32)), [[0.75]])
    same(computed(lambda x: nl.mean(x, 1), np.array([[1, 2]], np.int32)), [[1.5]])


def test_normalisations():
    powers = np.exp(X.astype(np.float64))
    assert_close(computed(lambda x: nl.softmax(x, 1), X), powers / powers.sum(1, keepdims=True))
    expected = X / np.sqrt((X**2).mean(1, keepdims=True) + 0.5) * Y[:1]
    assert_close(computed(lambda x, w: nl.rms_norm(x, w, 1, 12, 0.5), X, Y[:1]), expected)


def test_where():
    same(computed(lambda x, y: nl.where(x > y, x, y[0:1]), X, Y), np.where(X > Y, X, Y[:1]))
    p, f = nl.mgrid[0:8, 0:12]
    band = computed(lambda x: nl.where((f <= p) & (f > p - 3), x, 0.0), X)
    same(band, np.triu(np.tril(X), -2))


def test_dropout_repeats_with_its_seed():
    def dropped(seed):
        def kernel(x):
            nl.random_seed(seed)
            return nl.dropout(x, nl.full((1, 1), 0.5, nl.float32))

        return computed(kernel, X)

    first = dropped(1)
    assert ((first == X) | (first == 0)).all()
    assert 24 < np.count_nonzero(first) < 72
    same(dropped(1), first)
    assert (dropped(2) != first).any()


def test_views_and_copies_in_other_shapes():
    same(computed(lambda x: x.broadcast_to((8, 12)), X[:1]), X[:1].repeat(8, 0))
    same(computed(lambda x: nl.broadcast_to(x, shape=(8, 12)), X[:1]), X[:1].repeat(8, 0))
    same(computed(lambda x: x.reshape(8, 3, 4).assert_shape((8, 3, 4)), X), X.reshape(8, 3, 4))
    same(computed(lambda x: nl.expand_dims(x, (2, 3)), X), X[..., None, None])
    same(computed(lambda x: x.view(nl.uint32), X), X.view(np.uint32))
    order = np.argsort(X).astype(np.uint32)
    same(computed(nl.gather_flattened, X, order), np.sort(X))


def test_constants_are_in_hbm():
    @nki.jit
    def kernel():
        table = nl.shared_constant(np.arange(9).reshape(3, 3), dtype=nl.float32)
        return output(nl.load(table) + nl.load(nl.shared_identity_matrix(3)))

    same(run(kernel), np.arange(9).reshape(3, 3) + np.eye(3))


def test_host_helpers():
    assert nl.fp32.min.view(np.uint32) == 0xFF7FFFFF
    assert nl.static_cast(np.array([1 + 2.0**-10]), nl.bfloat16).astype(float) == [1]
    assert nl.static_cast(2.5, nl.float16).dtype == np.float16
    assert (nl.finfo(nl.float8_e4m3).max, nl.sizeinbytes(nl.bfloat16)) == (240, 2)


def test_device_print(capsys):
    @nki.jit
    def kernel(x):
        for i in nl.static_range(2):
            nl.device_print("x", nl.load(x), mask=i == 1)
            nl.device_print("i", i)

    run(kernel, np.array([[3, 4]], np.int32))
    assert capsys.readouterr().out == "i 0\nx [[3 4]]\ni 1\n"


def test_assigning_a_result_is_one_instruction():
    def kernel(x):
        x[...] = nl.exp(x)
        x[:, 0:4] += 1
        x[:, 4:8] = x[:, 0:4]
        return x

    counts = launch(on_tiles(kernel), X, mode="benchmark").counts
    assert counts.instructions == {"dma": 2, "scalar": 1, "vector": 2}
    assert counts.peak_sbuf_bytes == 12 * 4


def test_a_tile_that_fills_sbuf_can_be_updated_in_place():
    def kernel(x):
        x[...] = nl.negative(x)
        return x

    x = numbers(128, 40_000)
    result = launch(on_tiles(kernel), x)
    assert result.diagnostics == []
    same(result.outputs, -x)


@pytest.mark.parametrize(
    ("start", "held"),
    [(nl.zeros, 0), (nl.ones, 1), (nl.ndarray, 0)],
    ids=["zeros", "ones", "unwritten"],
)
@pytest.mark.parametrize("device", ["trn1", "trn2", "trn3"])
def test_matmuls_accumulate(start, held, device):
    def kernel(x, y):
        total = start((12, 12), nl.float32, buffer=nl.psum)
        total += nl.matmul(x, y, transpose_x=True)
        total[:, 0:6] += nisa.nc_matmul(y, y[:, 0:6])
        return total

    expected = held + X.T @ Y
    expected[:, :6] += Y.T @ Y[:, :6]
    same(computed(kernel, X, Y, device=device), expected)


def test_adding_to_sbuf_that_nothing_wrote():
    def kernel(x):
        total = nl.ndarray((12, 12), nl.float32)
        total += nisa.nc_matmul(x, x)
        return total

    assert refusal(kernel, X).code == "uninitialized-read"


def test_loop_reduce_into_a_subscript_and_into_a_name():
    def into_subscript(x):
        peak = nl.zeros((8, 4), x.dtype)
        for i in nl.affine_range(3):
            peak[...] = nl.loop_reduce(x[:, nl.ds(4 * i, 4)], np.max, [i], mask=i < 2)
        return peak

    def into_name(x):
        total = nl.ones((8, 4), x.dtype)
        for i in nl.affine_range(3):
            total = nl.loop_reduce(x[:, nl.ds(4 * i, 4)], op=np.add, loop_indices=[i])
        return total

    same(computed(into_subscript, X), np.maximum(X[:, :4], X[:, 4:8]))
    same(computed(into_name, X), 1 + X.reshape(8, 3, 4).sum(axis=1))


@pytest.mark.parametrize(
    ("function", "code", "text"),
    [
        (lambda x: operator.setitem(x, np.s_[:, 0], x), "tile-shape", "does not fit"),
        (lambda x: x + x[:, 0:5], "tile-shape", "cannot be broadcast"),
        (lambda x: x.assert_shape((8, 13)), "tile-shape", "expected shape"),
        (lambda x: nl.sum(x, axis=0), "tile-shape", "cannot be reduced"),
        (lambda x: nl.load(x), "wrong-buffer", "must be in HBM"),
        (lambda x: nl.zeros((2, 2), x.dtype, buffer=nl.hbm), "wrong-buffer", "with a value"),
        (lambda x: x if x[0, 0] > 1 else -x, "kernel-exception", "control flow"),
        (lambda x: x + np.ones(12), "wrong-buffer", "a NumPy array"),
        (lambda x: nl.zeros((129, 1), x.dtype), "tile-shape", "129 partitions"),
        (lambda x: nl.all_reduce(x), "not-emulated", "neuronxcc.nki.language.all_reduce"),
    ],
)
def test_errors(function, code, text):
    found = refusal(function, X)
    assert found.code == code
    assert text in found.message


def test_computing_on_hbm():
    assert failure(nki.jit(lambda x: output(nl.exp(x))), X).code == "wrong-buffer"
