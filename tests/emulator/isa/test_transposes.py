"""``dma_transpose`` and ``nc_transpose``."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3

from tests.emulator.isa.tiles import (
    assert_refused,
    assert_same_bits,
    findings,
    hbm,
    normal,
    psum,
    rows_of,
    sbuf,
)
from tests.emulator.support import failure, launch, load, nisa, nl, run, store

BF16 = nl.bfloat16
HWDGE = nisa.dge_mode.hwdge
SKIP = nisa.oob_mode.skip


def permuted_by_loop(x, axes):
    result = np.zeros([x.shape[axis] for axis in axes], x.dtype)
    for place in np.ndindex(x.shape):
        result[tuple(place[axis] for axis in axes)] = x[place]
    return result


@pytest.mark.parametrize("source", [load, lambda x: x], ids=["sbuf", "hbm"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((5, 7), (1, 0)), ((5, 2, 7), (2, 1, 0)), ((5, 2, 3, 7), (3, 1, 2, 0))]
)
def test_dma_transpose_of_each_rank(shape, axes, source):
    def kernel(x, axes_given):
        tile = nl.ndarray([shape[axis] for axis in axes], x.dtype)
        nisa.dma_transpose(tile, source(x), axes_given)
        return store(tile)

    x = normal(*shape)
    for axes_given in (None, axes):
        assert_same_bits(run(kernel, x, axes_given), permuted_by_loop(x, axes))


def test_dma_transpose_warns_of_the_lower_rank_that_nki_0_3_allowed():
    def kernel(x):
        tile = nl.ndarray((3, 5), x.dtype)
        nisa.dma_transpose(tile, x.reshape((5, 1, 1, 3)))
        return store(tile)

    x = normal(5, 3)
    result = launch(kernel, x)
    assert_same_bits(result.outputs, x.T)
    assert [each.code for each in result.warnings] == ["tile-shape"]


def gather_transposed(table, indices, rows, *options):
    tile = sbuf(table.shape[1], rows, dtype=table.dtype)
    nisa.dma_transpose(tile, rows_of(table, load(indices), rows), None, *options)
    return store(tile)


@pytest.mark.parametrize(("shape", "rows"), [((16, 1), 16), ((128, 2), 256), ((128, 2), 144)])
def test_an_indirect_transpose_takes_its_indices_column_by_column(shape, rows):
    table = normal(40, 6, dtype=bfloat16)
    indices = np.random.default_rng(0).integers(40, size=shape, dtype=np.uint32)
    expected = np.stack([table[indices[i % shape[0], i // shape[0]]] for i in range(rows)], axis=1)
    assert_same_bits(run(gather_transposed, table, indices, rows), expected)


@pytest.mark.parametrize(
    "options",
    [(None, nisa.dge_mode.swdge, SKIP), (nisa.dge_mode.swdge, SKIP, "name")],
    ids=["0.6", "0.3"],
)
def test_an_indirect_transpose_skips_or_faults(options):
    table, indices = normal(14, 3, dtype=bfloat16), np.arange(16, dtype=np.uint32)[:, None]
    expected = np.pad(table.T, ((0, 0), (0, 2)))
    assert_same_bits(run(gather_transposed, table, indices, 16, *options), expected)
    assert failure(gather_transposed, table, indices, 16).code == "NRT_EXEC_OOB"


def by_dma(*shape, dtype=BF16, **options):
    def kernel():
        dst = sbuf(shape[-1], *shape[1:-1], shape[0], dtype=dtype)
        nisa.dma_transpose(dst, sbuf(*shape, dtype=dtype), **options)

    return kernel


def by_gather(rows=16, index=(16, 1), dtype=BF16, index_dtype=nl.uint32):
    def kernel():
        src = rows_of(hbm(4, 8, dtype=dtype), sbuf(*index, dtype=index_dtype), rows)
        nisa.dma_transpose(sbuf(8, rows, dtype=dtype), src)

    return kernel


@pytest.mark.parametrize(
    ("kernel", "code", "words"),
    [
        (lambda: nisa.dma_transpose(hbm(2, 2), sbuf(2, 2)), "wrong-buffer", "`dst`"),
        (lambda: nisa.dma_transpose(sbuf(2, 2), psum(2, 2)), "wrong-buffer", "`src`"),
        (lambda: nisa.dma_transpose(sbuf(2, 3), sbuf(2, 3)), "tile-shape", "(3, 2)"),
        (lambda: nisa.dma_transpose(sbuf(4, 1), hbm(4)), "tile-shape", "2, 3 or 4"),
        (lambda: nisa.dma_transpose(sbuf(2, 2), sbuf(2, 2, dtype=BF16)), "wrong-dtype", "convert"),
        (by_dma(2, 2, 2, axes=(0, 2, 1)), "tile-shape", "(2, 1, 0)"),
        (by_dma(8, 4, dge_mode=HWDGE), "tile-shape", "16 rows"),
        (by_dma(4, 3, 8, dge_mode=HWDGE), "tile-shape", "16 rows"),
        (by_dma(32, 1, 8, dge_mode=HWDGE), "tile-shape", "16 rows"),
        (by_dma(16, 4, dtype=nl.float32, dge_mode=HWDGE), "wrong-dtype", "2-byte"),
        (by_dma(2, 2, dge_mode=nisa.dge_mode.swdge), "unsupported-on-device", "swdge"),
        (by_dma(2, 2, oob_mode=SKIP), "unsupported-on-device", "run-time index"),
        (by_dma(2, 2, priority=0), "unsupported-on-device", "priority"),
        (by_gather(dtype=nl.float32), "wrong-dtype", "2-byte"),
        (by_gather(index_dtype=nl.int32), "wrong-dtype", "uint32"),
        (by_gather(rows=8), "tile-shape", "multiple of 16 rows"),
        (by_gather(index=(24, 1)), "tile-shape", "multiple of 16 partitions"),
        (by_gather(rows=32, index=(16, 2)), "tile-shape", "128 partitions"),
    ],
)
def test_refusals_of_dma_transpose(kernel, code, words):
    assert_refused(kernel, code, words)


@pytest.mark.parametrize("shape", [(16, 128), (4, 4, 8), (1, 3, 32, 8)])
def test_shapes_that_the_hardware_dge_takes(shape):
    assert findings(by_dma(*shape, dge_mode=HWDGE)) == []


def test_an_indirect_transpose_needs_trn2():
    assert findings(by_gather()) == []
    assert_refused(by_gather(), "unsupported-on-device", "indirect dma_transpose", device="trn1")


def transposed(x, buffer=nl.psum, dtype=None):
    tile = nl.ndarray((x.size // x.shape[0], x.shape[0]), dtype or x.dtype, buffer)
    nisa.nc_transpose(tile, load(x))
    return store(tile)


@pytest.mark.parametrize(
    ("shape", "buffer", "engine"),
    [((128, 128), nl.psum, "tensor"), ((5, 3, 4), nl.psum, "tensor"), ((32, 7), nl.sbuf, None)],
)
def test_nc_transpose_flattens_free_axes_and_picks_its_engine(shape, buffer, engine):
    x = normal(*shape, dtype=bfloat16)
    result = launch(transposed, x, buffer, mode="benchmark")
    assert_same_bits(result.outputs, permuted_by_loop(x.reshape(shape[0], -1), (1, 0)))
    assert result.counts.instructions.get("tensor", 0) == (engine == "tensor")


SPECIAL = np.array([[1, np.inf, 2], [3, 4, 5], [6, 7, np.nan]], np.float32)


@pytest.mark.parametrize(("device", "buffer"), [("trn2", nl.psum), ("trn1", nl.sbuf)])
def test_nan_and_infinity_are_transposed_exactly(device, buffer):
    assert_same_bits(run(transposed, SPECIAL, buffer, device=device), SPECIAL.T)


def test_on_trn1_the_tensor_engine_multiplies_by_an_identity():
    with np.errstate(invalid="ignore"):
        expected = (SPECIAL[:, :, None] * np.eye(3)[:, None, :]).sum(axis=0)
    np.testing.assert_array_equal(run(transposed, SPECIAL, device="trn1"), expected)


def test_only_trn1_widens_to_float32():
    x = normal(4, 6, dtype=bfloat16)
    assert_same_bits(run(transposed, x, nl.psum, nl.float32, device="trn1"), x.T.astype("f4"))
    assert failure(transposed, x, nl.psum, nl.float32).code == "wrong-dtype"


def test_a_second_transpose_overwrites_the_first():
    def kernel(x):
        tile = psum(3, 3)
        nisa.nc_transpose(tile, load(x))
        nisa.nc_transpose(tile, load(x))
        return store(tile)

    x = normal(3, 3)
    assert_same_bits(run(kernel, x), x.T)


@pytest.mark.parametrize(("step", "warns"), [(1, True), (2, False)])
def test_fp8_on_trn2_should_leave_gaps(step, warns):
    def kernel(x):
        tile = psum(3, 4 * step, dtype=x.dtype)[:, ::step]
        nisa.nc_transpose(tile, load(x))
        return store(tile)

    x = normal(4, 3, dtype=float8_e4m3)
    result = launch(kernel, x)
    assert_same_bits(result.outputs, x.T)
    assert [each.code for each in result.warnings] == ["tile-shape"] * warns


@pytest.mark.parametrize(
    ("transpose", "buffer"), [(nisa.nc_transpose, nl.psum), (nisa.dma_transpose, nl.sbuf)]
)
def test_garbage_is_transposed_with_the_values(transpose, buffer):
    def kernel(columns):
        half_written, tile = nl.ndarray((4, 4), nl.float32), nl.ndarray((4, 4), nl.float32, buffer)
        nisa.memset(half_written[:2], 1.0)
        transpose(tile, half_written)
        return store(tile[:, :columns])

    assert findings(kernel, 2) == []
    assert failure(kernel, 3).code == "uninitialized-read"


def on(engine, dst, data):
    return lambda: nisa.nc_transpose(dst(), data(), nisa.engine[engine])


@pytest.mark.parametrize(
    ("kernel", "code", "words"),
    [
        (lambda: nisa.nc_transpose(sbuf(33, 4), sbuf(4, 33)), "tile-shape", "32 x 32"),
        (lambda: nisa.nc_transpose(psum(128, 4), sbuf(4, 129)), "tile-shape", "128 x 128"),
        (lambda: nisa.nc_transpose(psum(4, 3), sbuf(4, 3)), "tile-shape", "3 partitions of 4"),
        (lambda: nisa.nc_transpose(psum(4, 4), hbm(4, 4)), "wrong-buffer", "`data`"),
        (lambda: nisa.nc_transpose(psum(4, 4), sbuf(8, 4)[4:]), "start-partition", "`data`"),
        (lambda: nisa.nc_transpose(sbuf(4, 4), sbuf(4, 4, dtype=BF16)), "wrong-dtype", "keeps"),
        (lambda: nisa.nc_transpose(psum(4, 514)[:, 510:], sbuf(4, 4)), "tile-shape", "bank"),
        (on("tensor", lambda: sbuf(4, 4), lambda: sbuf(4, 4)), "wrong-buffer", "PSUM"),
        (on("tensor", lambda: psum(4, 4), lambda: psum(4, 4)), "wrong-buffer", "SBUF"),
        (on("vector", lambda: psum(4, 64), lambda: sbuf(64, 4)), "tile-shape", "32 x 32"),
        (on("scalar", lambda: psum(4, 4), lambda: sbuf(4, 4)), "unsupported-on-device", "scalar"),
    ],
)
def test_refusals_of_nc_transpose(kernel, code, words):
    assert_refused(kernel, code, words)
