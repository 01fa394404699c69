"""That each legacy signature reaches its instruction. The arithmetic has tests of its own."""

import numpy as np
import pytest

from pytest_nki import assert_close
from tests.legacy.support import computed, nisa, nki, nl, numbers, over, refusal, run, same

X, Y = numbers(32, 16), numbers(32, 16, seed=1)
DISTINCT = np.random.default_rng(0).permutation(512).reshape(32, 16).astype(np.float32)
P, F = nl.mgrid[0:32, 0:16]
ROW, COLUMN = np.mgrid[0:32, 0:16]
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (
            lambda x, y: nisa.activation(np.square, x, bias=y[:, 0], scale=2.0),
            (2 * X + Y[:, :1]) ** 2,
        ),
        (lambda x, y: nisa.activation(nl.relu, x - y), np.maximum(X - Y, 0)),
        (lambda x, y: nisa.reciprocal(x), 1 / X),
        (lambda x, y: nisa.dropout(x, 0.0), X),
        (lambda x, y: nisa.tensor_tensor(x, y, nl.subtract), X - Y),
        (lambda x, y: nisa.tensor_tensor(x, y[:, 0], np.divide), X / Y[:, :1]),
        (lambda x, y: nisa.tensor_tensor(x, y.reshape((32, 4, 4)), np.add), X + Y),
        (
            lambda x, y: nisa.tensor_scalar(x, np.subtract, 1, True, nl.multiply, y[:, 0]),
            (1 - X) * Y[:, :1],
        ),
        (
            lambda x, y: nisa.tensor_tensor_scan(x, y, 5, np.maximum, np.minimum)[:, 0],
            np.minimum(np.maximum(X, 5), Y)[:, :1],
        ),
        (lambda x, y: nisa.tensor_reduce(nl.max, x, [1], negate=True), -X.max(1, keepdims=True)),
        (lambda x, y: nisa.tensor_partition_reduce(np.add, x), X.sum(0, keepdims=True)),
        (lambda x, y: nisa.bn_aggr(nisa.bn_stats(x)), np.stack([X.mean(1), X.var(1)], 1)),
        (lambda x, y: nisa.tensor_copy(x, dtype=nl.int8), X.astype(np.int8)),
        (lambda x, y: nisa.memset((3, 2), 4, nl.int32), np.full((3, 2), 4)),
        (lambda x, y: nisa.iota(7 + 100 * P - F, nl.int32), 7 + 100 * ROW - COLUMN),
        (lambda x, y: nisa.iota(5, nl.int32), np.array([[5]])),
        (lambda x, y: nisa.affine_select(P >= F + 2, x, 0.0), np.tril(X, -2)),
        (lambda x, y: nisa.affine_select(nl.arange(16)[None] < 3, x, 0.0), X * (COLUMN < 3)),
        (lambda x, y: nisa.affine_select(False, x, 2.0), np.full(X.shape, 2.0)),
        (lambda x, y: nisa.nc_transpose(x), X.T),
        (lambda x, y: nisa.nc_matmul(nisa.nc_transpose(x), nisa.nc_transpose(y)), X @ Y.T),
        (lambda x, y: nisa.nc_transpose(x, engine=nisa.vector_engine, dtype=nl.float16), X.T),
        (lambda x, y: nl.transpose(nl.transpose(x.astype(nl.float8_e4m3)), dtype=x.dtype), X),
        (lambda x, y: nisa.dma_transpose(x.reshape((32, 2, 8))), X.reshape(32, 2, 8).T),
        (lambda x, y: nisa.nc_matmul(x, y, tile_position=(64, 0), tile_size=(64, 64)), X.T @ Y),
    ],
)
def test_results(instruction, expected):
    assert_close(computed(instruction, X, Y), expected)


def test_affine_patterns_keep_their_positions_under_a_mask():
    inside = COLUMN >= 4
    same(
        over(X, lambda: nisa.iota(P + F, nl.float32, mask=F >= 4)),
        np.where(inside, ROW + COLUMN, X),
    )
    actual = over(Y, lambda x: nisa.affine_select(P >= F, x, 0.0, mask=F >= 4), X)
    same(actual, np.where(inside, np.tril(X), Y))


def test_searches():
    def positions(x):
        return nisa.nc_find_index8(data=x, vals=nisa.max8(src=x))

    def replaced(x):
        return nisa.nc_match_replace8(data=x, vals=nisa.max8(src=x), imm=-1.0)

    same(computed(positions, DISTINCT), np.argsort(-DISTINCT)[:, :8])
    largest = np.median(DISTINCT, axis=1, keepdims=True) < DISTINCT
    same(computed(replaced, DISTINCT), np.where(largest, -1, DISTINCT))
    ids = np.array([[1, 1, 2]], np.int32)
    same(computed(lambda x: nisa.sequence_bounds(segment_ids=x), ids), [[[0, 0, 2], [2, 2, 3]]])


def test_local_gather():
    index = np.tile(np.arange(15, -1, -1, dtype=np.uint16), 2)[:, None]
    same(computed(nisa.local_gather, X, index), X[:, ::-1].reshape(32, 1, 16, 1))
    same(computed(lambda x, i: nisa.local_gather(x, i, 1, 3), X, index), X[:, :12:-1, None])


def test_range_select():
    def kernel(x, y):
        bounds = {"bound0": y[:, 0], "bound1": y[:, 0] + 3}
        return nisa.range_select(
            on_true_tile=x, comp_op0=np.greater_equal, comp_op1=np.less, range_start=1, **bounds
        )

    inside = (Y[:, :1] <= COLUMN + 1) & (Y[:, :1] + 3 > COLUMN + 1)
    same(computed(kernel, X, Y), np.where(inside, X, LOWEST))


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (
            lambda x, y, **mask: nisa.tensor_copy_predicated(dst=y, src=x, predicate=x > 5, **mask),
            np.where(X > 5, X, Y),
        ),
        (
            lambda x, y, **mask: nisa.tensor_copy_predicated(dst=y, src=0, predicate=x > 5, **mask),
            np.where(X > 5, 0, Y),
        ),
        (
            lambda x, y, **mask: nisa.select_reduce(
                dst=y, predicate=x > 5, on_true=x, on_false=-1.0, **mask
            ),
            np.where(X > 5, X, -1),
        ),
        (
            lambda x, y, **mask: nisa.tensor_scalar_cumulative(
                dst=y, src=x, op0=nl.add, op1=nl.add, imm0=1.0, **mask
            ),
            (X + 1).cumsum(1),
        ),
        (lambda x, y, **mask: nisa.nc_stream_shuffle(x, y, range(31, -1, -1), **mask), X[::-1]),
        (lambda x, y, **mask: nisa.dma_copy(dst=y, src=x, **mask), X),
        (lambda x, y, **mask: nisa.dma_copy(dst=y, src=x, dst_rmw_op=np.add, **mask), X + Y),
    ],
)
def test_instructions_with_a_destination(instruction, expected):
    def kernel(mask):
        return lambda x, y: instruction(x, y, mask=mask) or y

    same(computed(kernel(None), X, Y), expected)
    same(computed(kernel((P < 9) & (F < 5)), X, Y), np.where((ROW < 9) & (COLUMN < 5), expected, Y))
    same(computed(kernel(False), X, Y), Y)


def test_tensor_scalar_reduce():
    def kernel(x, y):
        y[:, 1:] = nisa.tensor_scalar_reduce(
            data=x[:, 1:], op0=np.multiply, operand0=2.0, reduce_op=nl.max, reduce_res=y[:, 0]
        )
        return y

    same(computed(kernel, X, Y), np.c_[2 * X[:, 1:].max(1), 2 * X[:, 1:]])


def test_double_row():
    def kernel(x, y):
        x, y = (each.astype(nl.float8_e4m3).reshape((32, 2, 8)) for each in (x, y))
        return nisa.nc_matmul(x, y, perf_mode="double_row_gen3")

    same(computed(kernel, X, Y), X.reshape(64, 8).T @ Y.reshape(64, 8))
    assert refusal(kernel, X, Y, device="trn1").code == "unsupported-on-device"


@pytest.mark.parametrize(("device", "dtype"), [("trn1", np.float32), ("trn2", np.float16)])
def test_transpose_mode_keeps_the_dtype_from_trn2(device, dtype):
    identity = np.eye(32, dtype=np.float16)
    actual = computed(
        lambda x, i: nisa.nc_matmul(x, i, is_transpose=True),
        X.astype(np.float16),
        identity,
        device=device,
    )
    same(actual, X.T)
    assert actual.dtype == dtype


def test_dma_copy_between_hbm_tensors():
    copied = np.zeros((300, 2), np.float32)
    run(nki.trace(lambda x, out: nisa.dma_copy(dst=out, src=x)), numbers(300, 2), copied)
    same(copied, numbers(300, 2))


@pytest.mark.parametrize(
    ("function", "code", "text"),
    [
        (lambda x: nisa.tensor_tensor(x, x[0:1], np.add), "tile-shape", "`data2` has 1"),
        (
            lambda x: nisa.affine_select((P > 1) & (F > 1), x, 0.0),
            "unsupported-on-device",
            "one comparison",
        ),
        (
            lambda x: nisa.affine_select(nl.arange(5)[None] > 1, x, 0.0),
            "tile-shape",
            "does not fit",
        ),
        (lambda x: nisa.nc_matmul(x, x[0:8]), "tile-shape", "contracts over partitions"),
        (lambda x: nisa.nc_matmul(x, nl.shared_constant(X)), "wrong-buffer", "must be in SBUF"),
        (lambda x: nisa.builtin_custom_op(), "not-emulated", "isa.builtin_custom_op"),
    ],
)
def test_errors(function, code, text):
    found = refusal(function, X)
    assert found.code == code
    assert text in found.message
