import ml_dtypes
import numpy as np
import pytest

from pytest_nki.regression.comparison import compare

BFLOAT16 = ml_dtypes.bfloat16


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def diagnose(actual, expected, **options):
    (mismatch,) = compare(actual, expected, **options).mismatches
    return mismatch.record


def spoiled(expected, index, value=None):
    actual = expected.copy()
    actual[index] = normal(*expected.shape, seed=9)[index] if value is None else value
    return actual


def tiles_transposed(x):
    return x.reshape(4, 128, 4, 128).transpose(0, 3, 2, 1).reshape(512, 512)


S = np.s_
SQUARE, RAGGED = (512, 512), (300, 700)
BUGS = {
    "zeros": (SQUARE, np.zeros_like, "all-zeros", "all zeros"),
    "unwritten": (SQUARE, lambda x: x * np.nan, "never-written", "never written"),
    "hole": (SQUARE, lambda x: spoiled(x, S[7:9], np.nan), "never-written", "never written"),
    "zero-rows": (SQUARE, lambda x: spoiled(x, S[7:9], 0), "never-written", "is zero"),
    "first": (SQUARE, lambda x: spoiled(x, S[128:]), "first-tile-only", "rows 0:128"),
    "first-nan": (SQUARE, lambda x: spoiled(x, S[128:], np.nan), "first-tile-only", "never wri"),
    "first-free": ((64, 2048), lambda x: spoiled(x, S[:, 512:]), "first-tile-only", "mns 0:512"),
    "first-3d": ((384, 3, 8), lambda x: spoiled(x, S[128:]), "first-tile-only", "slices 0:128"),
    "first-vector": ((1000,), lambda x: spoiled(x, S[128:]), "first-tile-only", "elements 0:128"),
    "first-corner": (
        (384, 1536),
        lambda x: spoiled(spoiled(x, S[128:]), S[:, 512:]),
        "first-tile-only",
        "rows 0:128, columns 0:512",
    ),
    "last": (SQUARE, lambda x: spoiled(x, S[:384]), "last-tile-only", "rows 384:512"),
    "last-ragged": (RAGGED, lambda x: spoiled(x, S[:256]), "last-tile-only", "rows 256:300"),
    "lone": (SQUARE, lambda x: spoiled(x, S[384:]), "one-tile", "rows 384:512"),
    "edge": (RAGGED, lambda x: spoiled(x, S[256:]), "ragged-edge", "rows 256:300"),
    "edge-one-row": ((129, 64), lambda x: spoiled(x, S[128:]), "ragged-edge", "rows 128:129"),
    "edge-free": (RAGGED, lambda x: spoiled(x, S[:, 512:], 0), "ragged-edge", "columns 512:700"),
    "edges": (
        RAGGED,
        lambda x: spoiled(spoiled(x, S[256:]), S[:, 512:]),
        "ragged-edge",
        "rows 256:300 and columns 512:700",
    ),
    "half": (SQUARE, lambda x: spoiled(x, S[256:]), "core-half", "rows 256:512"),
    "half-free": ((128, 96), lambda x: spoiled(x, S[:, :48]), "core-half", "columns 0:48"),
    "half-batch": ((2, 64, 64), lambda x: spoiled(x, S[1]), "core-half", "slices 1:2"),
    "half-doubled": (SQUARE, lambda x: spoiled(x, S[256:], 2 * x[256:]), "core-half", "* 2"),
    "odd-tiles": (SQUARE, lambda x: spoiled(x, np.r_[128:256, 384:512]), "core-half", "odd tiles"),
    "transposed": (SQUARE, np.transpose, "transposed", "is transposed"),
    "transposed-shape": (RAGGED, np.transpose, "transposed", "is transposed"),
    "transposed-flat": (RAGGED, lambda x: x.T.reshape(x.shape), "transposed", "laid out"),
    "transposed-tiles": (SQUARE, tiles_transposed, "transposed", "each 128 x 128 tile"),
    "one-row": (SQUARE, lambda x: np.tile(x[5], (512, 1)), "rows-repeated", "rows 5:6"),
    "one-tile": (SQUARE, lambda x: np.tile(x[:128], (4, 1)), "rows-repeated", "rows 0:128 fill"),
    "last-tile": (SQUARE, lambda x: np.tile(x[384:], (4, 1)), "rows-repeated", "rows 384:512"),
    "pairs": (SQUARE, lambda x: np.repeat(x[::2], 2, axis=0), "rows-repeated", "1 holds 0"),
    "reversed": (SQUARE, lambda x: x[::-1], "rows-reordered", "0 holds 511"),
    "down": (SQUARE, lambda x: np.roll(x, 1, 0), "rows-shifted", "rows are shifted by +1"),
    "up": (SQUARE, lambda x: np.roll(x, -128, 0), "rows-shifted", "rows are shifted by -128"),
    "padded": (SQUARE, lambda x: np.pad(x, ((3, 0), (0, 0)))[:512], "rows-shifted", "by +3"),
    "sideways": (RAGGED, lambda x: np.roll(x, 2, 1), "rows-shifted", "columns are shifted by +2"),
    "vector": ((5000,), lambda x: np.roll(x, 7), "rows-shifted", "elements are shifted by +7"),
    "factor": (SQUARE, lambda x: x * 2, "constant-factor", "expected * 2"),
    "small-factor": (SQUARE, lambda x: x / 128, "constant-factor", "(1/128)"),
    "sign": (SQUARE, np.negative, "constant-factor", "expected * -1"),
    "offset": (SQUARE, lambda x: x + 1.5, "constant-offset", "expected + 1."),
    "row-offset": (SQUARE, lambda x: x + normal(512, 1, seed=1), "partition-offset", "each row"),
    "row-factor": (SQUARE, lambda x: x * (5 + normal(512, 1, seed=1)), "partition-factor", "row"),
    "bias": (SQUARE, lambda x: x + normal(1, 512, seed=1), "column-offset", "each column"),
}


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_gets_its_pattern(bug, dtype):
    shape, damage, name, words = BUGS[bug]
    expected = normal(*shape).astype(dtype).astype(np.float32)
    record = diagnose(damage(expected).astype(dtype), expected)
    assert record.pattern == name, record.report
    assert words in record.report


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16, np.int32, np.bool_])
@pytest.mark.parametrize(
    "shape", [(3,), (4, 4), (2, 8), (1000,), (128, 1), (1, 600), (130, 9), (256, 64), (4, 130, 6)]
)
def test_random_noise_gets_no_pattern(shape, dtype):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        expected = rng.standard_normal(shape) * 100
        share = (1.0, 0.5, 0.1, 0.01)[seed % 4]
        noise = rng.standard_normal(shape) * (100, 50)[seed // 4] * (rng.random(shape) < share)
        actual = expected + noise
        if dtype is np.bool_:
            actual, expected = actual > 0, expected > 0
        for mismatch in compare(actual.astype(dtype), expected.astype(dtype)).mismatches:
            if mismatch.actual.any():
                assert mismatch.record.pattern is None, mismatch.record.report


@pytest.mark.parametrize("bug", ["transposed", "down", "factor", "offset", "row-offset", "zeros"])
def test_one_element_that_does_not_fit_withdraws_the_claim(bug):
    shape, damage, name, _ = BUGS[bug]
    expected = normal(*shape)
    actual = damage(expected).copy()
    actual[301, 77] += 40
    assert diagnose(actual, expected).pattern != name


def test_a_stray_error_outside_the_edge_is_not_an_edge():
    expected = normal(*RAGGED)
    assert diagnose(spoiled(spoiled(expected, S[256:]), S[3, 3]), expected).pattern is None


def test_one_error_inside_the_edge_is_not_an_edge():
    expected = normal(*RAGGED)
    assert diagnose(spoiled(expected, S[299, 3]), expected).pattern is None


def test_a_constant_output_is_neither_an_offset_nor_repeated_rows():
    expected = normal(128, 64)
    assert diagnose(np.full((128, 64), 500, BFLOAT16), expected).pattern is None


def test_tiny_garbage_is_not_a_factor():
    assert diagnose(normal(128, 64, seed=1) * 1e-9, normal(128, 64)).pattern is None


def test_the_zeros_of_a_relu_do_not_hide_a_region():
    expected = np.maximum(normal(*SQUARE), 0)
    assert diagnose(spoiled(expected, S[128:], 0), expected).pattern == "first-tile-only"


def test_the_lnc_decides_between_a_tile_and_a_core():
    expected = normal(256, 64)
    actual = spoiled(expected, S[128:])
    assert diagnose(actual, expected, lnc=2).pattern == "core-half"
    on_one_core = diagnose(actual, expected, lnc=1)
    assert on_one_core.pattern == "first-tile-only"
    assert "core" not in on_one_core.report
    unknown = diagnose(actual, expected).report
    assert "first tile" in unknown
    assert "one core's half" in unknown


def test_counting_data_that_is_shifted_is_not_called_an_offset():
    expected = np.arange(256 * 16, dtype=np.int32).reshape(256, 16)
    assert diagnose(np.roll(expected, 1, 0), expected).pattern == "rows-shifted"


def test_noise_just_over_the_limit_is_rounding():
    expected = normal(128, 512)
    actual = expected * (1 + 3e-4 * np.random.default_rng(1).uniform(-1, 1, expected.shape))
    record = diagnose(actual.astype(np.float32), expected)
    assert record.pattern == "rounding-noise"
    assert "just over the limit" in record.report


def test_last_bit_errors_under_an_exact_comparison_are_rounding():
    expected = normal(16, 16)
    actual = np.nextafter(expected, normal(16, 16, seed=1) * np.inf)
    assert diagnose(actual, expected, rtol=0, atol=0).pattern == "rounding-noise"


def test_narrowly_missing_a_wide_tolerance_is_not_rounding():
    expected = normal(128, 64)
    actual = expected + np.random.default_rng(1).uniform(-0.6, 0.6, expected.shape)
    assert diagnose(actual, expected, atol=0.5).pattern is None


@pytest.mark.parametrize("narrow", [BFLOAT16, np.float16])
def test_a_float32_output_that_passed_through_a_narrow_tile(narrow):
    expected = normal(128, 64)
    record = diagnose(expected.astype(narrow).astype(np.float32), expected)
    assert record.pattern == "narrow-precision"
    assert f"precision of {np.dtype(narrow).name}" in record.report


def test_integers_that_passed_through_float32():
    expected = np.random.default_rng(0).integers(0, 2**30, (8, 8), dtype=np.int32)
    actual = expected.astype(np.float32).astype(np.int32)
    assert diagnose(actual, expected).pattern == "through-float32"
