import numpy as np
import pytest

from tests.legacy.support import (
    computed,
    failure,
    launch,
    line_of,
    nisa,
    nki,
    nl,
    numbers,
    output,
    over,
    refusal,
    run,
    same,
)

X, Y = numbers(8, 12), numbers(8, 12, seed=1)
OLD = np.full((8, 12), -1, np.float32)
P, F = nl.mgrid[0:8, 0:12]

MASKS = {
    "rows": lambda p, f: p < 5,
    "box": lambda p, f: (p < 5) & (f >= 3) & (2 * f < 18),
    "triangle": lambda p, f: f <= p,
    "either": lambda p, f: (p == 0) | ~(f < 10),
    "none": lambda p, f: p > 8,
    "all": lambda p, f: (p >= 0) & True,
}
each_mask = pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)


def chosen(mask):
    return mask(*np.mgrid[0:8, 0:12])


@each_mask
@pytest.mark.parametrize(
    "product",
    [
        nl.multiply,
        lambda x, y, mask: nisa.tensor_tensor(x, y, np.multiply, mask=mask),
        lambda x, y, mask: nisa.scalar_tensor_tensor(
            data=x, op0=np.add, operand0=0.0, op1=np.multiply, operand1=y, mask=mask
        ),
    ],
)
def test_assignment_writes_only_the_masked_part(mask, product):
    actual = over(OLD, lambda x, y: product(x, y, mask=mask(P, F)), X, Y)
    same(actual, np.where(chosen(mask), X * Y, OLD))


@each_mask
def test_plus_equals_adds_only_the_masked_part(mask):
    def add(x, y):
        x[P, F] += nl.copy(y, mask=mask(P, F))
        return x

    same(computed(add, X, Y), np.where(chosen(mask), X + Y, X))


@each_mask
def test_loads_and_stores(mask):
    @nki.jit
    def kernel(x, stored, filled):
        tile = nl.full(x.shape, -1, x.dtype)
        tile[...] = nl.load(x[P, F], mask=mask(P, F))
        swapped = nl.full((12, 8), -1, x.dtype)
        swapped[...] = nl.load_transpose2d(x[P, F], mask=mask(P, F))
        nl.store(stored[P, F], nl.load(x), mask=mask(P, F))
        nl.store(filled[P, F], 7, mask=mask(P, F))
        return output(tile), output(swapped)

    stored, filled = OLD.copy(), OLD.copy()
    loaded, swapped = run(kernel, X, stored, filled)
    for actual in loaded, swapped.T, stored:
        same(actual, np.where(chosen(mask), X, OLD))
    same(filled, np.where(chosen(mask), 7, OLD))


@pytest.mark.parametrize("by_slices", [False, True])
def test_ragged_tiles_run_past_the_end(by_slices):
    @nki.jit
    def double(x):
        result = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
        p, f = nl.mgrid[0:128, 0:32]
        for i in nl.affine_range(3):
            for j in nl.affine_range(2):
                rows, columns = i * 128 + p, j * 32 + f
                inside = (rows < 200) & (columns < 50)
                if by_slices:
                    rows, columns = nl.ds(i * 128, 128), nl.ds(j * 32, 32)
                tile = nl.load(x[rows, columns], mask=inside)
                nl.store(result[rows, columns], tile * 2, mask=inside)
        return result

    x = numbers(200, 50)
    result = launch(double, x, mode="benchmark")
    same(result.outputs, 2 * x)
    assert (result.counts.dma_transfers, result.counts.dma_bytes) == (8, 2 * x.nbytes)


def test_a_mask_on_flat_positions_guards_a_ragged_end():
    @nki.jit
    def kernel(x):
        tile = nl.zeros((8, 12), x.dtype)
        tile[...] = nl.load(x[P * 12 + F], mask=P * 12 + F < 90)
        return output(tile)

    x = numbers(90)
    same(run(kernel, x), np.pad(x, (0, 6)).reshape(8, 12))


@pytest.mark.parametrize("mask", [P < 6, F <= P])
def test_a_mask_that_is_too_wide(mask):
    assert failure(nki.jit(lambda x: nl.load(x[P, F], mask=mask)), X[:5]).code == "static-oob"


@pytest.mark.parametrize(
    ("mask", "runs"),
    [(True, True), (False, False), (np.False_, False), (-1, True), (-2, False), (True & -2, False)],
)
def test_masks_of_loop_indices(mask, runs):
    """With integers for loop indices, ~(i < 3) is -1 if i is 3, and -2 if it is 2."""
    same(over(OLD, lambda x: nl.copy(x, mask=mask), X), X if runs else OLD)


def test_what_a_mask_leaves_out_is_garbage():
    @nki.jit
    def kernel(x):
        tile = nl.load(x[P, F], mask=F < 10)
        total = nl.sum(tile, axis=1)
        return output(total)

    found = failure(kernel, X)
    assert (found.code, line_of(found)) == ("uninitialized-read", "total = nl.sum(tile, axis=1)")


def test_reductions_see_only_the_masked_part():
    mask, expected = (P < 5) & (F < 7), OLD[:, :1].copy()
    expected[:5, 0] = X[:5, :7].sum(axis=1)
    same(over(OLD[:, :1], lambda x: nl.sum(x, 1, mask=mask), X), expected)
    same(over(OLD[:, :1], lambda x: nisa.tensor_reduce(np.add, x, 1, mask=mask), X), expected)
    # One column, broadcast by the assignment.
    same(over(OLD, lambda x: nl.sum(x, 1, mask=mask), X), expected.repeat(12, 1))

    across = over(OLD[:1], lambda x: nisa.tensor_partition_reduce(np.add, x, mask=mask), X)
    same(across[0], [*X[:5, :7].sum(axis=0), *[-1] * 5])


def test_per_partition_operands_follow_the_mask():
    def kernel(x, y):
        totals = nl.zeros((8, 1), x.dtype)
        nisa.activation_reduce(
            np.square, x, bias=y[P, 0], reduce_op=np.add, reduce_res=totals, mask=(P < 5) & (F < 7)
        )
        return totals

    expected = np.zeros((8, 1))
    expected[:5, 0] = ((X + Y[:, :1])[:5, :7] ** 2).sum(axis=1)
    same(computed(kernel, X, Y), expected)


@pytest.mark.parametrize("transpose", [nl.transpose, nisa.nc_transpose, nisa.dma_transpose])
def test_transposes_swap_the_mask(transpose):
    actual = over(OLD.T, lambda x: transpose(x, mask=(P < 5) & (F < 7)), X)
    same(actual.T, np.where(chosen(lambda p, f: (p < 5) & (f < 7)), X, OLD))


def test_matmul_masks():
    old, right = np.full((12, 6), -1, np.float32), Y[:, :6]
    narrow = nl.arange(6)[None, :]

    contracted = over(old, lambda x, y: nisa.nc_matmul(x, y, mask=P < 5), X, right)
    same(contracted, X[:5].T @ right[:5])

    expected = old.copy()
    expected[:9, :4] = (X[:5].T @ right[:5])[:9, :4]
    for masked in (
        lambda x, y: nisa.nc_matmul(x[(F < 9) & (P < 5)], y[narrow < 4]),
        lambda x, y: nl.matmul(x[F < 9], y[P < 5], transpose_x=True, mask=narrow < 4),
    ):
        same(over(old, masked, X, right), expected)
    same(over(old, lambda x, y: nisa.nc_matmul(x, y, mask=False), X, right), old)


@pytest.mark.parametrize(
    ("function", "code", "text"),
    [
        (lambda x: nisa.nc_matmul(x, x, mask=F < 3), "not-emulated", "which operand"),
        (lambda x: nl.sum(x, 1, mask=F <= P), "not-emulated", "not a range along each axis"),
        (lambda x: nl.copy(x, mask=P < 3 and F < 3), "not-emulated", "`and`"),
        (lambda x: nl.copy(x, mask=x > 3), "kernel-exception", "a mask compares"),
        (lambda x: nl.copy(x, mask=nl.arange(5)[None] < 3), "tile-shape", "5 elements along"),
        (lambda x: nl.exp(x[P < 3]), "wrong-buffer", "must be a tile"),
    ],
)
def test_bad_masks(function, code, text):
    found = refusal(function, X)
    assert found.code == code
    assert text in found.message
