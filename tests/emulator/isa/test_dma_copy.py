import numpy as np
import pytest
from ml_dtypes import bfloat16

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
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

SKIP = nisa.oob_mode.skip
HWDGE = nisa.dge_mode.hwdge


def column(*indices, dtype=np.int32):
    return np.array(indices, dtype)[:, None]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "float8_e4m3fn_x4"])
def test_a_copy_keeps_every_bit(dtype):
    noise = np.random.default_rng(0).integers(256, size=(5, 64), dtype=np.uint8)
    x = noise.view(getattr(nl, dtype))
    assert_same_bits(run(lambda x: store(load(x)), x, device="trn3"), x)


def test_shapes_may_differ_and_elements_go_in_row_major_order():
    def kernel(x):
        tile = nl.ndarray((4, 3, 2), x.dtype)
        nisa.dma_copy(tile, x[:, 1:9:2])
        return store(tile)

    x = normal(6, 10)
    expected = [x[row, col] for row in range(6) for col in (1, 3, 5, 7)]
    assert run(kernel, x).ravel().tolist() == expected


def test_any_partition_can_be_reached_and_the_sides_may_overlap():
    def kernel(x):
        tile = load(x)
        nisa.dma_copy(tile[1:8], tile[0:7])
        return store(tile)

    x = normal(8, 3)
    assert_same_bits(run(kernel, x), x[[0, 0, 1, 2, 3, 4, 5, 6]])


@pytest.mark.parametrize(
    ("values", "source", "target", "expected"),
    [
        ([0.5, 1.5, 2.5, -1.5, 300, -300], np.float32, np.int8, [0, 2, 2, -2, 127, -128]),
        ([1 + 2**-8, 1 + 3 * 2**-8], np.float32, bfloat16, [1, 1 + 2**-6]),
        ([2**24 + 1, 2**24 + 3, 7], np.int32, np.uint32, [2**24, 2**24 + 4, 7]),
    ],
)
def test_conversion_goes_through_float32(values, source, target, expected):
    def kernel(x):
        output = hbm(*x.shape, dtype=target)
        nisa.dma_copy(output, x)
        return output

    assert_same_bits(run(kernel, np.array([values], source)), np.array([expected], target))


@pytest.mark.parametrize(
    ("value", "target", "warns"),
    [(2**24 + 1, nl.uint32, True), (2**24 + 2, nl.uint32, False), (2**24 + 1, nl.int32, False)],
)
def test_a_conversion_warns_when_an_integer_loses_bits(value, target, warns):
    def kernel(x):
        output = hbm(1, 1, dtype=target)
        nisa.dma_copy(output, x)
        return output

    warnings = launch(kernel, column(value)).warnings
    assert [each.code for each in warnings] == ["integer-precision"] * warns


def gather(table, rows, **options):
    tile = nl.ndarray((rows.shape[0], table.shape[1]), table.dtype)
    nisa.memset(tile, -7)
    nisa.dma_copy(tile, rows_of(table, load(rows)), **options)
    return store(tile)


def scatter(table, rows, values, **options):
    nisa.dma_copy(rows_of(table, load(rows)), load(values), **options)
    return table


def test_gather():
    table = normal(9, 4)
    assert_same_bits(run(gather, table, column(8, 0, 3, 3)), table[[8, 0, 3, 3]])


@pytest.mark.parametrize("outside", [-1, 9])
def test_an_index_outside_faults_at_the_dma(outside):
    fault = failure(gather, normal(9, 4), column(1, outside))
    assert fault.code == "NRT_EXEC_OOB"
    assert line_of(fault).startswith("nisa.dma_copy(tile, rows_of")


def test_a_skipped_row_keeps_what_the_tile_held_and_is_not_counted():
    table = np.arange(2**30, 2**30 + 12, dtype=np.int32).reshape(6, 2)
    result = launch(gather, table, column(5, 6, -1, 0), kwargs={"oob_mode": SKIP}, mode="benchmark")
    assert result.outputs.tolist() == [table[5].tolist(), [-7, -7], [-7, -7], table[0].tolist()]
    assert result.counts.dma_transfers == 3
    assert result.counts.dma_bytes == 4 * 4 + 2 * 8 + 4 * 8  # indices, two rows, the store


def test_a_skipped_row_of_a_new_tile_stays_garbage():
    def kernel(table, rows):
        tile = nl.ndarray((2, 4), table.dtype)
        nisa.dma_copy(tile, rows_of(table, load(rows)), oob_mode=SKIP)
        return store(tile)

    assert findings(kernel, normal(3, 4), column(0, 2)) == []
    assert failure(kernel, normal(3, 4), column(0, 3)).code == "uninitialized-read"


def test_scatter_skips_rows_outside():
    table, values = normal(5, 3), normal(3, 3)
    expected = table.copy()
    expected[4], expected[1] = values[0], values[2]
    rows = column(4, 2**32 - 1, 1, dtype=np.uint32)
    assert_same_bits(run(scatter, table, rows, values, kwargs={"oob_mode": SKIP}), expected)


@pytest.mark.parametrize(("start", "moves"), [(0, True), (4, True), (6, False), (-1, False)])
def test_a_scalar_offset_moves_or_skips_the_whole_transfer(start, moves):
    def kernel(x, start):
        tile = sbuf(2, 3)
        nisa.dma_copy(tile, x.ap([[3, 2], [1, 3]], scalar_offset=load(start)), oob_mode=SKIP)
        return store(tile)

    x = normal(6, 3)
    expected = x[start : start + 2] if moves else np.zeros((2, 3), np.float32)
    assert_same_bits(run(kernel, x, column(start)), expected)


@pytest.mark.parametrize(
    "options",
    [
        (None, SKIP, nisa.dge_mode.swdge),
        (SKIP,),
        (SKIP, nisa.dge_mode.swdge, nisa.engine.unknown, "name"),
        (None, SKIP, nisa.dge_mode.swdge, True, "name"),
    ],
    ids=["0.6", "0.3 short", "0.3", "0.2"],
)
def test_the_argument_orders_of_each_version(options):
    def kernel(table, rows):
        tile = sbuf(2, 4)
        nisa.dma_copy(tile, rows_of(table, load(rows)), *options)
        return store(tile)

    table = normal(3, 4)
    assert run(kernel, table, column(9, 1)).tolist() == [[0] * 4, table[1].tolist()]


def test_the_0_3_order_still_meets_the_rules():
    def kernel():
        nisa.dma_copy(hbm(2, 2), sbuf(2, 2), nisa.oob_mode.error, HWDGE, nisa.engine.vector)

    assert_refused(kernel, "unsupported-on-device", "engine.vector with dge_mode.hwdge")


def test_nki_0_2_adds_repeated_rows_one_after_another():
    table, values, rows = normal(4, 3), normal(5, 3), [2, 0, 2, 2, 3]
    expected = table.copy()
    for row, addend in zip(rows, values, strict=True):
        expected[row] += addend
    options = {"dst_rmw_op": nl.add, "unique_indices": False}
    assert_same_bits(run(scatter, table, column(*rows), values, kwargs=options), expected)


def test_nki_0_2_takes_its_operator_third():
    def kernel(x, y):
        tile = load(x)
        nisa.dma_copy(tile, y, nl.add)
        return store(tile)

    x, y = normal(2, 3, 4)
    assert_same_bits(run(kernel, x, y), x + y)


def copy_with(**options):
    return lambda: nisa.dma_copy(sbuf(4, 4), sbuf(4, 4), **options)


def gather_with(mode):
    def kernel():
        table = nl.ndarray((8, 4), nl.float32, nl.private_hbm)
        nisa.dma_copy(sbuf(4, 4), rows_of(table, sbuf(4, 1, dtype=nl.int32)), dge_mode=mode)

    return kernel


@pytest.mark.parametrize(
    ("kernel", "device", "code", "words"),
    [
        (lambda: nisa.dma_copy(sbuf(4, 4), sbuf(4, 1)), "trn2", "tile-shape", "as many elements"),
        (lambda: nisa.dma_copy(hbm(4, 4), psum(4, 4)), "trn2", "wrong-buffer", "`src`"),
        (lambda: nisa.dma_copy(psum(4, 4), sbuf(4, 4)), "trn2", "wrong-buffer", "`dst`"),
        (lambda: nisa.dma_copy(sbuf(4, 4), np.ones((4, 4))), "trn2", "wrong-buffer", "ndarray"),
        (
            lambda: nisa.dma_copy(sbuf(4, 4, dtype=nl.int32), sbuf(4, 4), dge_mode=HWDGE),
            "trn2",
            "wrong-dtype",
            "hwdge cannot convert",
        ),
        (
            lambda: nisa.dma_copy(sbuf(4, 4, dtype=nl.float8_e5m2_x4), sbuf(4, 4)),
            "trn3",
            "not-emulated",
            "converts float32",
        ),
        (
            lambda: nisa.dma_copy(
                sbuf(16, 2), sbuf(16, 4).indirect(sbuf(16, 1, dtype=nl.uint16), num_elem=2)
            ),
            "trn3",
            "unsupported-on-device",
            ".indirect()",
        ),
        (copy_with(dge_mode=HWDGE), "trn1", "unsupported-on-device", "hwdge"),
        (copy_with(priority=1), "trn2", "unsupported-on-device", "priority"),
        (copy_with(priority=4), "trn3", "kernel-exception", "0, 1, 2 or 3"),
        (copy_with(engine=nisa.engine.sync), "trn2", "unsupported-on-device", "only with"),
        (copy_with(oob_mode="skip"), "trn2", "kernel-exception", "nisa.oob_mode.skip"),
        (copy_with(dge_mode=7), "trn2", "kernel-exception", "nisa.dge_mode.none"),
        (copy_with(dst_rmw_op=nl.maximum), "trn2", "unsupported-on-device", "nl.maximum"),
        (gather_with(HWDGE), "trn2", "unsupported-on-device", "cannot gather"),
        (gather_with(nisa.dge_mode.none), "trn2", "unsupported-on-device", "cannot gather"),
    ],
)
def test_refusals(kernel, device, code, words):
    assert_refused(kernel, code, words, device=device)


@pytest.mark.parametrize(
    ("kernel", "device"),
    [
        (copy_with(dge_mode=HWDGE, engine=nisa.engine.scalar), "trn2"),
        (copy_with(dge_mode=3), "trn1"),
        (copy_with(priority=0), "trn3"),
        (gather_with(nisa.dge_mode.swdge), "trn1"),
    ],
)
def test_the_near_twins_of_refusals_are_clean(kernel, device):
    assert findings(kernel, device=device) == []
