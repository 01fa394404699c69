import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.emulator.isa.tiles import (
    assert_refused,
    assert_same_bits,
    findings,
    normal,
    product_by_loop,
    psum,
    sbuf,
)
from tests.emulator.support import failure, launch, load, nisa, nl, run, store
from tests.mx_values import MX_DTYPES, quantize_by_loop, random_mx

E4M3, FP4 = nl.float8_e4m3fn_x4, nl.float4_e2m1fn_x4
UNTOUCHED = 77


def scale_row(group):
    return group // 4 * 32 + group % 4


def spread(scales):
    """Scales as SBUF holds them, with NaN in the partitions that must not be read."""
    tile = np.full((scale_row(len(scales) - 1) + 1, *scales.shape[1:]), 255, np.uint8)
    for group, row in enumerate(scales):
        tile[scale_row(group)] = row
    return tile


def quantize(x, dtype, start=0, scale_dtype=nl.uint8):
    shape = x.shape[0], x.shape[1] // 4
    data, scales = nl.ndarray(shape, dtype), nl.ndarray(shape, nl.uint8)
    nisa.memset(scales, UNTOUCHED)
    nisa.quantize_mx(data, load(x), scales[start:].view(scale_dtype))
    return store(data), store(scales)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn_x4", "float8_e5m2_x4"])
@pytest.mark.parametrize(
    ("source", "partitions", "start", "scale_dtype"),
    [(bfloat16, 32, 0, nl.uint8), (np.float16, 128, 12, nl.float8_e8m0fnu)],
)
def test_quantize(dtype, source, partitions, start, scale_dtype):
    x = (normal(partitions, 24) * 4.0 ** np.arange(-3, 3).repeat(4)).astype(source)
    x[:8, :4] = 0
    x[:8, 4:8] = 2.0**-125 if source is bfloat16 else 2.0**-24  # the smallest scale; a subnormal
    x[0, 8] = 2 - 2**-7  # rounds up into the next binade, which the doubled scale has room for
    x[0, 12] = 3e38 if source is bfloat16 else 65504
    expected_data, compact = quantize_by_loop(x, dtype)
    expected_scales = np.full((partitions, 6), UNTOUCHED, np.uint8)
    for group, row in enumerate(compact):
        expected_scales[start + scale_row(group)] = row

    data, scales = run(quantize, x, getattr(nl, dtype), start, scale_dtype, device="trn3")
    assert_same_bits(scales, expected_scales)
    assert_same_bits(data, expected_data)


def matmul(left, left_scales, right, right_scales, flags=(None,)):
    result = psum(left.shape[1], right.shape[1])
    tiles = [load(each) for each in (left, right, left_scales, right_scales)]
    for accumulate in flags:
        nisa.nc_matmul_mx(result, *tiles, accumulate=accumulate)
    return store(result)


def operands(partitions, left_dtype, right_dtype):
    rng = np.random.default_rng(partitions)
    left, left_scales, left_values = random_mx(rng, (partitions, 4), left_dtype, exponent=20)
    right, right_scales, right_values = random_mx(rng, (partitions, 5), right_dtype, exponent=-20)
    product = sum(product_by_loop(left_values[..., i], right_values[..., i]) for i in range(4))
    return (left, spread(left_scales), right, spread(right_scales)), product


@pytest.mark.parametrize("left_dtype", MX_DTYPES)
@pytest.mark.parametrize(("partitions", "right_dtype"), [(32, MX_DTYPES[0]), (128, MX_DTYPES[2])])
def test_matmul(partitions, left_dtype, right_dtype):
    inputs, expected = operands(partitions, left_dtype, right_dtype)
    result = launch(matmul, *inputs, device="trn3", mode="benchmark")
    np.testing.assert_allclose(result.outputs, expected, rtol=1e-5, atol=1e-4)
    assert result.counts.matmul_operations == 4 * partitions * 4 * 5


def test_matmul_accumulates():
    inputs, expected = operands(64, *MX_DTYPES[:2])
    result = run(matmul, *inputs, (None, False, True, None), device="trn3")
    np.testing.assert_allclose(result, 3 * expected, rtol=1e-5, atol=1e-4)
    assert failure(matmul, *inputs, (True,), device="trn3").code == "psum-accumulate"


def test_a_scale_of_255_is_nan():
    inputs, _ = operands(32, *MX_DTYPES[:2])
    inputs[1][3, 1] = 255
    result = run(matmul, *inputs, device="trn3")
    assert np.isnan(result).all(axis=1).tolist() == [False, True, False, False]


def test_indirect_data_brings_its_scales_along():
    def kernel(left, left_scales, right, right_scales, index):
        index, result, scales = load(index), psum(4, 3), sbuf(32, 5, dtype=nl.uint8)
        nisa.dma_copy(scales[:4], right_scales)
        moving, scales = load(right).indirect(index, 3), scales.indirect(index, 3)
        nisa.nc_matmul_mx(result, load(left), moving, load(left_scales), scales)
        return store(result)

    inputs, expected = operands(32, *MX_DTYPES[:2])
    index = np.resize(np.array([4, 0, 2], np.uint16), (32, 1))
    result = run(kernel, *inputs, index, device="trn3")
    np.testing.assert_allclose(result, expected[:, [4, 0, 2]], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("written", "clean"), [(8, True), (7, False)])
def test_garbage_spoils_its_group_and_no_other(written, clean):
    def kernel():
        source = nl.ndarray((32, 4), nl.bfloat16)
        nisa.memset(source[:written], 1.0)
        data, scales = nl.ndarray((32, 1), E4M3), nl.ndarray((4, 1), nl.uint8)
        nisa.quantize_mx(data, source, scales)
        return store(data[:1]), store(scales[:1])

    assert (findings(kernel, device="trn3") == []) == clean


@pytest.mark.parametrize(("fill", "clean"), [(0, True), (0x38, False)])
def test_a_garbage_scale_matters_only_to_data_that_is_not_zero(fill, clean):
    def kernel():
        octets, result = nl.ndarray((32, 8), nl.uint8), psum(2, 2)
        nisa.memset(octets, fill)
        data, scales = octets.view(E4M3), nl.ndarray((4, 2), nl.uint8)
        nisa.nc_matmul_mx(result, data, data, scales, scales)
        return store(result)

    assert (findings(kernel, device="trn3") == []) == clean


def quantizing(p=64, src=nl.bfloat16, dst=E4M3, width=8, scales=None):
    def kernel():
        scale = scales() if scales else sbuf(p, 2, dtype=nl.uint8)
        nisa.quantize_mx(sbuf(p, 2, dtype=dst), sbuf(p, width, dtype=src), scale)

    return kernel


def multiplying(p=32, m=2, dtype=FP4, scale=nl.uint8, gathered=False, **options):
    def kernel():
        data, scales = sbuf(p, m, dtype=dtype), sbuf(p, m, dtype=scale)
        moving = data.indirect(sbuf(p, 1, dtype=nl.uint16), m) if gathered else data
        nisa.nc_matmul_mx(psum(m, m), data, moving, scales, scales, **options)

    return kernel


@pytest.mark.parametrize("kernel", [quantizing(), multiplying()])
def test_mx_needs_trn3(kernel):
    assert findings(kernel, device="trn3") == []
    assert_refused(kernel, "unsupported-on-device", "_mx needs NeuronCore-v4", device="trn2")


@pytest.mark.parametrize(
    ("kernel", "code", "words"),
    [
        (quantizing(src=nl.float32), "wrong-dtype", "`src`"),
        (quantizing(dst=FP4), "wrong-dtype", "`dst`"),
        (quantizing(p=40), "tile-shape", "multiple of 32"),
        (quantizing(p=7), "tile-shape", "multiple of 32"),
        (quantizing(width=6), "tile-shape", "packs 4"),
        (quantizing(scales=lambda: sbuf(8, 2, dtype=nl.uint8)), "tile-shape", "36 partitions"),
        (quantizing(scales=lambda: sbuf(64, 3, dtype=nl.uint8)), "tile-shape", "of 2 elements"),
        (quantizing(scales=lambda: sbuf(64, 2, dtype=nl.uint8)[2:]), "start-partition", "at part"),
        (quantizing(scales=lambda: psum(64, 2, dtype=nl.uint8)), "wrong-buffer", "`dst_scale`"),
        (multiplying(dtype=nl.bfloat16), "wrong-dtype", "`stationary`"),
        (multiplying(scale=nl.int8), "wrong-dtype", "`stationary_scale`"),
        (multiplying(p=16), "tile-shape", "multiple of 32"),
        (multiplying(m=3), "tile-shape", "even"),
        (multiplying(tile_position=(0, 0), tile_size=(32, 64)), "unsupported-on-device", "column"),
        (multiplying(gathered=True), "unsupported-on-device", "one index"),
    ],
)
def test_refusals(kernel, code, words):
    assert_refused(kernel, code, words, device="trn3")
