import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.emulator.isa.tiles import (
    assert_refused,
    assert_same_bits,
    hbm,
    normal,
    psum,
    rows_of,
    sbuf,
)
from tests.emulator.support import failure, launch, load, nisa, nl, run, store


def test_sources_of_any_shape_and_dtype_are_summed_in_float32_and_rounded_once():
    def kernel(a, b, c):
        total = hbm(4, 6, dtype=nl.bfloat16)
        nisa.dma_compute(total, [a, load(b), c], nl.add)
        return total

    a, b, c = normal(4, 6, dtype=bfloat16), normal(2, 12), np.arange(24, dtype=np.int8)
    sums = [np.float32(a.flat[i]) + b.flat[i] + np.float32(c[i]) for i in range(24)]
    result = launch(kernel, a, b, c, mode="benchmark")
    assert_same_bits(result.outputs, np.array(sums).astype(bfloat16).reshape(4, 6))
    assert result.counts.dma_bytes == 24 * 4 + 24 * (2 + 4 + 1)


def test_nki_0_2_takes_the_scales_first():
    def kernel(a, b):
        total = hbm(*a.shape)
        nisa.dma_compute(total, (a, b), [1.0, 1.0], nl.add)
        return total

    a, b = normal(2, 3, 5)
    assert_same_bits(run(kernel, a, b), a + b)


@pytest.mark.parametrize(("addend", "warns"), [(1, True), (2, False)])
def test_a_sum_of_integers_warns_when_it_loses_bits(addend, warns):
    def kernel(a, b):
        total = hbm(1, 1, dtype=nl.int32)
        nisa.dma_compute(total, [a, b], nl.add)
        return total

    result = launch(kernel, np.array([[2**24]], np.int32), np.array([[addend]], np.int32))
    assert [each.code for each in result.warnings] == ["integer-precision"] * warns


def scatter_add(table, rows, values, oob_mode):
    view = rows_of(table, load(rows))
    nisa.dma_compute(view, [view, load(values)], nl.add, oob_mode=oob_mode)
    return table


def gather_add(table, rows, values, oob_mode):
    tile = load(values)
    nisa.dma_compute(tile, [rows_of(table, load(rows)), tile[:, :]], nl.add, oob_mode=oob_mode)
    return store(tile)


@pytest.mark.parametrize(("rows", "mode"), [([3, 0, 4], "error"), ([3, 5, -1], "skip")])
@pytest.mark.parametrize("kernel", [scatter_add, gather_add])
def test_read_modify_write(kernel, rows, mode):
    table, values = normal(5, 4), normal(3, 4)
    scattered, gathered = table.copy(), values.copy()
    for position, row in enumerate(rows):
        if 0 <= row < 5:
            scattered[row] += values[position]
            gathered[position] += table[row]
    result = run(kernel, table, np.array(rows, np.int32)[:, None], values, nisa.oob_mode[mode])
    assert_same_bits(result, scattered if kernel is scatter_add else gathered)


@pytest.mark.parametrize(
    ("kernel", "rows", "mode", "warns"),
    [
        (scatter_add, [3, 0, 3], "run", True),
        (scatter_add, [3, 0, 4], "run", False),
        (scatter_add, [5, 0, 5], "run", False),  # both are skipped
        (scatter_add, [3, 0, 3], "compile", False),
        (gather_add, [3, 0, 3], "run", False),
    ],
)
def test_a_scatter_warns_of_a_repeated_index(kernel, rows, mode, warns):
    rows = np.array(rows, np.int32)[:, None]
    result = launch(kernel, normal(5, 4), rows, normal(3, 4), nisa.oob_mode.skip, mode=mode)
    assert [(each.severity, each.code) for each in result.diagnostics] == [
        ("warning", "unsupported-on-device")
    ] * warns
    assert all("index 3 is repeated" in each.message for each in result.warnings)


@pytest.mark.parametrize("kernel", [scatter_add, gather_add])
def test_an_index_outside_faults(kernel):
    rows = np.array([[5]], np.int32)
    fault = failure(kernel, normal(5, 4), rows, normal(1, 4), nisa.oob_mode.error)
    assert fault.code == "NRT_EXEC_OOB"


def test_adding_to_an_output_that_was_never_written_is_garbage():
    def kernel(x):
        total = hbm(*x.shape)
        nisa.dma_compute(total, [total, x], nl.add)
        return total

    assert failure(kernel, normal(2, 2)).code == "uninitialized-read"


def summing(sources, op=nl.add, **options):
    return lambda: nisa.dma_compute(sbuf(2, 2), sources(), op, **options)


def gathering(sources, **options):
    def kernel():
        tile, index = sbuf(2, 2), sbuf(2, 1, dtype=nl.int32)
        nisa.dma_compute(tile, sources(tile, rows_of(hbm(4, 2), index)), nl.add, **options)

    return kernel


def two():
    return [sbuf(2, 2), sbuf(2, 2)]


def at_a_scalar_offset():
    return [hbm(4, 2).ap([[2, 2], [1, 2]], scalar_offset=sbuf(1, 1, dtype=nl.int32))]


@pytest.mark.parametrize(
    ("kernel", "code", "words"),
    [
        (summing(lambda: [sbuf(2, 2), sbuf(2, 3)]), "tile-shape", "`srcs[1]`"),
        (summing(lambda: [sbuf(2, 2)] * 17), "tile-shape", "at most 16"),
        (summing(lambda: [psum(2, 2)]), "wrong-buffer", "`srcs[0]`"),
        (summing(lambda: sbuf(2, 2)), "kernel-exception", "list of tensors"),
        (summing(list), "kernel-exception", "list of tensors"),
        (summing(two, nl.multiply), "unsupported-on-device", "nl.multiply"),
        (summing(two, scales=[1.0, 0.5]), "unsupported-on-device", "must be 1.0"),
        (summing(two, scales=[1.0]), "kernel-exception", "2 scales"),
        (summing(two, oob_mode=nisa.oob_mode.skip), "unsupported-on-device", "run-time index"),
        (summing(at_a_scalar_offset), "unsupported-on-device", "scalar_offset"),
        (gathering(lambda t, rows: [t, rows, t]), "unsupported-on-device", "adds one tensor"),
        (gathering(lambda t, rows: [sbuf(2, 2), rows]), "unsupported-on-device", "adds one tensor"),
        (
            gathering(lambda t, rows: [t, rows], unique_indices=False),
            "unsupported-on-device",
            "unique_indices",
        ),
    ],
)
def test_refusals(kernel, code, words):
    assert_refused(kernel, code, words)
