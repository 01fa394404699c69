import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3, float8_e4m3fn, float8_e5m2

from tests.emulator.isa.tiles import (
    assert_refused,
    assert_same_bits,
    findings,
    hbm,
    normal,
    product_by_loop,
    psum,
    sbuf,
)
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

DOUBLE_ROW = nisa.matmul_perf_mode.double_row
FP8 = nl.float8_e4m3


def assert_product(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def matmul(stationary, moving, *options, **named):
    result = psum(stationary.shape[-1], moving.shape[-1])
    nisa.nc_matmul(result, load(stationary), load(moving), *options, **named)
    return store(result)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (np.float32, np.float32),
        (bfloat16, bfloat16),
        (np.float16, bfloat16),
        (float8_e4m3, float8_e5m2),
        (float8_e4m3fn, np.float16),
    ],
)
@pytest.mark.parametrize(("k", "m", "n"), [(1, 1, 1), (128, 17, 19)])
def test_products_accumulate_in_float32(left, right, k, m, n):
    stationary, moving = normal(k, m, dtype=left), normal(k, n, dtype=right, seed=1)
    result = launch(matmul, stationary, moving, device="trn3", mode="benchmark")
    assert_product(result.outputs, product_by_loop(stationary, moving))
    assert result.counts.matmul_operations == k * m * n


def test_float16_inputs_do_not_overflow():
    x = np.full((2, 1), 60000, np.float16)
    assert run(matmul, x, x).item() == np.float32(2 * 60000**2)


def test_free_dimensions_are_flattened():
    def kernel(stationary, moving):
        result = psum(6, 5, 4)
        nisa.nc_matmul(result, load(stationary), load(moving))
        return store(result)

    stationary, moving = normal(7, 2, 3), normal(7, 2, 2, 5)
    expected = product_by_loop(stationary.reshape(7, 6), moving.reshape(7, 20))
    assert_product(run(kernel, stationary, moving).reshape(6, 20), expected)


@pytest.mark.parametrize("mode", [DOUBLE_ROW, "double_row"])
def test_double_row_also_contracts_the_first_free_dimension(mode):
    stationary, moving = normal(9, 2, 3, dtype=float8_e4m3), normal(9, 2, 5, dtype=float8_e5m2)
    expected = sum(product_by_loop(stationary[:, half], moving[:, half]) for half in (0, 1))
    result = launch(matmul, stationary, moving, kwargs={"perf_mode": mode}, mode="benchmark")
    assert_product(result.outputs, expected)
    assert result.counts.matmul_operations == 18 * 3 * 5


def test_nki_0_2_has_no_accumulate_before_the_tiling():
    stationary, moving = normal(9, 2, 3, dtype=float8_e4m3), normal(9, 2, 5, dtype=float8_e4m3)
    expected = sum(product_by_loop(stationary[:, half], moving[:, half]) for half in (0, 1))
    hints = False, False, False
    assert_product(run(matmul, stationary, moving, *hints, (0, 0), (64, 128), DOUBLE_ROW), expected)
    refusal = failure(matmul, stationary, moving, *hints, (32, 0), (64, 128), DOUBLE_ROW)
    assert "tile_position (32, 0)" in refusal.message


def test_column_tiles_fill_their_own_partitions():
    def kernel(stationary, moving):
        result, right = psum(128, 3), load(moving)
        for start in range(0, 128, 32):
            part = nl.ds(start, 32)
            left = load(stationary[:, part])
            nisa.nc_matmul(result[part], left, right, tile_position=(0, start), tile_size=(64, 32))
        return store(result)

    stationary, moving = normal(5, 128), normal(5, 3)
    assert_product(run(kernel, stationary, moving), product_by_loop(stationary, moving))


def in_turn(x, flags, preset=None):
    tile, result = load(x), psum(3, 3)
    if preset is not None:
        nisa.memset(result, preset)
    for accumulate in flags:
        nisa.nc_matmul(result, tile, tile, accumulate=accumulate)
    return store(result)


@pytest.mark.parametrize(
    ("flags", "preset", "terms"),
    [
        ((None, None, None), None, 3),
        ((False, True, True), None, 3),
        ((None, None, False, None), None, 2),
        ((None, None), 5.0, 2),
        ((0, 1), 5.0, 2),
    ],
)
def test_accumulation(flags, preset, terms):
    x = normal(4, 3)
    assert_product(run(in_turn, x, flags, preset), terms * product_by_loop(x, x))


@pytest.mark.parametrize(
    ("device", "preset"), [("trn1", 5.0), ("trn2", 5.0), ("trn2", None), ("trn3", None)]
)
def test_accumulating_where_no_matmul_started_is_undefined(device, preset):
    finding = failure(in_turn, normal(4, 3), (True,), preset, device=device)
    assert finding.code == "psum-accumulate"
    assert line_of(finding).startswith("nisa.nc_matmul")


def test_trn3_accumulates_onto_any_written_value():
    x = normal(4, 3)
    assert_product(run(in_turn, x, (True,), 5.0, device="trn3"), 5 + product_by_loop(x, x))


def test_overlapping_regions_accumulate_where_they_overlap():
    def kernel(stationary, moving):
        result = psum(2, 6)
        for shift in range(3):
            nisa.nc_matmul(result[:, shift : shift + 4], load(stationary), load(moving))
        return store(result)

    stationary, moving = normal(3, 2), normal(3, 4)
    expected = np.zeros((2, 6))
    for shift in range(3):
        expected[:, shift : shift + 4] += product_by_loop(stationary, moving)
    assert_product(run(kernel, stationary, moving), expected)


def test_a_bfloat16_result_is_rounded_after_each_matmul():
    def kernel(one, terms):
        result = psum(1, 1, dtype=nl.bfloat16)
        for term in range(3):
            nisa.nc_matmul(result, load(one), load(terms[:, term : term + 1]))
        return store(result)

    # 256 + 1 is a tie, which rounds back to 256; rounding once would give 258.
    terms = np.array([[256, 1, 1]], np.float32)
    assert run(kernel, np.ones((1, 1), np.float32), terms, device="trn3").item() == 256


def transpose_mode(x, selection):
    result = psum(x.shape[1], selection.shape[1], dtype=x.dtype)
    nisa.nc_matmul(result, load(x), load(selection), is_transpose=True)
    return store(result)


def test_transpose_mode_is_exact_from_trn2_on():
    x = np.array([[1, np.inf], [-0.0, 4], [np.nan, 7]], np.float32)
    identity = np.eye(3, dtype=np.float32)
    assert_same_bits(run(transpose_mode, x, identity), x.T)
    assert_same_bits(run(transpose_mode, x, identity[:, [2, 0, 1]].copy()), x[[2, 0, 1]].T)
    assert np.isnan(run(transpose_mode, x, identity, device="trn1")[0]).all()


def test_transpose_mode_does_not_guess_at_other_matrices():
    assert failure(transpose_mode, normal(3, 3), normal(3, 3)).code == "not-emulated"


def test_indirect_operands_take_offsets_from_groups_of_32_partitions():
    def kernel(stationary, moving, index):
        result = psum(3, 40)
        nisa.nc_matmul(result, load(stationary), load(moving).indirect(load(index), num_elem=40))
        return store(result)

    stationary, moving = normal(32, 3, dtype=bfloat16), normal(32, 50, dtype=bfloat16)
    index = np.random.default_rng(0).integers(50, size=(32, 2), dtype=np.uint16)
    gathered = np.stack([moving[:, index[i % 32, i // 32]] for i in range(40)], axis=1)
    result = run(kernel, stationary, moving, index, device="trn3")
    assert_product(result, product_by_loop(stationary, gathered))


def padded_contraction(x, padding):
    """The last two rows of one input are garbage; those of the other are ``padding``."""
    ragged, padded, result = nl.ndarray((6, 3), x.dtype), nl.ndarray((6, 3), x.dtype), psum(3, 3)
    nisa.memset(padded, padding)
    nisa.dma_copy(padded[:4], x)
    nisa.reciprocal(ragged, ragged)  # Garbage may be anything, infinity included.
    nisa.dma_copy(ragged[:4], x)
    nisa.nc_matmul(result, ragged, padded)
    return store(result)


def test_garbage_times_a_written_zero_is_no_fault():
    x = normal(4, 3)
    assert_product(run(padded_contraction, x, 0.0), product_by_loop(x, x))
    assert failure(padded_contraction, x, 1.0).code == "uninitialized-read"


@pytest.mark.parametrize(("rows", "columns", "clean"), [(2, 2, True), (3, 2, False), (2, 3, False)])
def test_a_garbage_column_spoils_only_its_own_results(rows, columns, clean):
    def kernel(x):
        tile, result = nl.ndarray((4, 3), x.dtype), psum(3, 3)
        nisa.dma_copy(tile[:, :2], x)
        nisa.nc_matmul(result, tile, tile)
        return store(result[:rows, :columns])

    assert (findings(kernel, normal(4, 2)) == []) == clean


def call(m=4, n=4, k=4, left=nl.float32, right=None, out=nl.float32, split=(), **options):
    def kernel():
        stationary, moving = sbuf(k, *split, m, dtype=left), sbuf(k, *split, n, dtype=right or left)
        nisa.nc_matmul(psum(min(m, 128), n, dtype=out), stationary, moving, **options)

    return kernel


def tiled(position, size, **options):
    return call(tile_position=position, tile_size=size, **options)


def doubled(**options):
    return call(**{"left": FP8, "split": (2,), "perf_mode": DOUBLE_ROW} | options)


def indirectly(dtype=nl.bfloat16, start=0, **options):
    def kernel():
        index = sbuf(64, 1, dtype=nl.uint16)[start : start + 32]
        moving = sbuf(32, 8, dtype=dtype).indirect(index, num_elem=4)
        out = dtype if options.get("is_transpose") else nl.float32
        nisa.nc_matmul(psum(4, 4, dtype=out), sbuf(32, 4, dtype=dtype), moving, **options)

    return kernel


def into(columns):
    return lambda: nisa.nc_matmul(psum(4, 1024)[:, columns], sbuf(4, 4), sbuf(4, 64))


def with_index_at(address):
    def kernel():
        index = nl.ndarray((32, 1), nl.uint16, address=address)
        data = nl.ndarray((32, 4), nl.bfloat16, address=(0, 64))
        nisa.memset(index, 0)
        nisa.memset(data, 0)
        nisa.nc_matmul(psum(4, 4), data, data.indirect(index, num_elem=4))

    return kernel


UNSUPPORTED = "unsupported-on-device"


@pytest.mark.parametrize(
    ("kernel", "device", "code", "words"),
    [
        (lambda: nisa.nc_matmul(sbuf(2, 2), sbuf(2, 2), sbuf(2, 2)), "trn2", "wrong-buffer", "dst"),
        (lambda: nisa.nc_matmul(psum(2, 2), hbm(2, 2), sbuf(2, 2)), "trn2", "wrong-buffer", "stat"),
        (lambda: nisa.nc_matmul(psum(2, 2), sbuf(2, 2), psum(2, 2)), "trn2", "wrong-buffer", "mov"),
        (lambda: nisa.nc_matmul(psum(2, 2), sbuf(3, 2), sbuf(2, 2)), "trn2", "tile-shape", "same"),
        (lambda: nisa.nc_matmul(psum(3, 2), sbuf(2, 2), sbuf(2, 3)), "trn2", "tile-shape", "gives"),
        (
            lambda: nisa.nc_matmul(psum(2, 2), sbuf(4, 2)[2:], sbuf(2, 2)),
            "trn2",
            "start-partition",
            "`stationary`",
        ),
        (call(m=129), "trn3", "tile-shape", "limit is 128"),
        (call(n=513), "trn2", "tile-shape", "limit on trn2 is 512"),
        (into(slice(480, 544)), "trn2", "tile-shape", "spans bytes 1920:2176"),
        (into(slice(0, 1024, 16)), "trn1", "tile-shape", "one PSUM bank"),
        (with_index_at((32, 0)), "trn3", "start-partition", "index"),
        (call(left=nl.int32), "trn2", "wrong-dtype", "int32"),
        (call(left=nl.float8_e5m2_x4), "trn3", "wrong-dtype", "float8_e5m2_x4"),
        (call(right=nl.bfloat16), "trn2", "wrong-dtype", "cannot mix"),
        (call(left=nl.float8_e4m3fn), "trn2", UNSUPPORTED, "float8_e4m3fn"),
        (call(left=nl.float8_e4m3fn, right=FP8), "trn3", "wrong-dtype", "cannot mix"),
        (call(out=nl.bfloat16), "trn2", UNSUPPORTED, "bfloat16"),
        (call(out=nl.float16), "trn3", "wrong-dtype", "writes float32"),
        (call(left=nl.bfloat16, is_transpose=True), "trn2", "wrong-dtype", "keeps its dtype"),
        (call(perf_mode="fast"), "trn2", "kernel-exception", "double_row"),
        (doubled(), "trn1", UNSUPPORTED, "double_row"),
        (doubled(left=nl.bfloat16), "trn2", "wrong-dtype", "bfloat16"),
        (doubled(split=(4,)), "trn2", "tile-shape", "must be 2"),
        (doubled(tile_position=(0, 0), tile_size=(128, 64)), "trn2", UNSUPPORTED, "column tiling"),
        (doubled(out=FP8, is_transpose=True), "trn3", UNSUPPORTED, "is_transpose"),
        (tiled((0, 0), ()), "trn2", "tile-shape", "pass both"),
        (tiled((0,), (64, 64)), "trn2", "tile-shape", "pair"),
        (tiled((0, 0), (16, 128)), "trn2", "tile-shape", "32, 64 or 128"),
        (tiled((0, 0), (32, 128)), "trn1", UNSUPPORTED, "tile_size of 32"),
        (tiled((0, 32), (64, 64)), "trn2", "tile-shape", "multiple"),
        (tiled((128, 0), (64, 64)), "trn2", "tile-shape", "inside"),
        (tiled((0, 0), (64, 64), k=65), "trn2", "tile-shape", "larger than"),
        (tiled((0, 0), (64, 64), m=65), "trn2", "tile-shape", "larger than"),
        (indirectly(nl.float32), "trn3", "wrong-dtype", "`moving`"),
        (indirectly(start=16), "trn3", "start-partition", "index"),
        (indirectly(is_transpose=True), "trn3", UNSUPPORTED, "is_transpose"),
        (indirectly(tile_position=(64, 0), tile_size=(64, 128)), "trn3", UNSUPPORTED, "(0, 0)"),
    ],
)
def test_refusals(kernel, device, code, words):
    assert_refused(kernel, code, words, device=device)


@pytest.mark.parametrize(
    ("kernel", "device"),
    [
        (call(m=128, n=512, k=128), "trn1"),
        (call(n=4096), "trn3"),
        (call(n=8192, out=nl.bfloat16), "trn3"),
        (call(left=nl.tfloat32, right=nl.float32), "trn1"),
        (call(left=nl.bfloat16, is_transpose=True), "trn1"),
        (doubled(m=128, n=512, tile_position=(32, 0), tile_size=(32, 128)), "trn2"),
        (tiled((64, 64), (64, 64), k=64, m=64), "trn1"),
        (indirectly(start=32), "trn3"),
        (with_index_at((0, 0)), "trn3"),
        (into(slice(448, 512)), "trn2"),
        (into(slice(512, 576)), "trn2"),
        (into(slice(480, 544)), "trn3"),
    ],
)
def test_the_limits_themselves_are_allowed(kernel, device):
    assert findings(kernel, device=device) == []
