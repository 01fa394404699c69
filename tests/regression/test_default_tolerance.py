"""The default atol follows the size of the values around each element."""

import ml_dtypes
import numpy as np
import pytest

from pytest_nki.regression.comparison import compare

BF16 = ml_dtypes.bfloat16
RNG = np.random.default_rng(0)
LEFT, RIGHT = RNG.standard_normal((2, 192, 192))
EXACT = LEFT @ RIGHT / 192**0.5
# What a correct kernel gives when it rounds both factors: errors of the size of a typical term.
ROUNDED = LEFT.astype(BF16).astype(float) @ RIGHT.astype(BF16).astype(float) / 192**0.5
CAUSAL = np.triu(np.ones(EXACT.shape, bool), 1)
ONES = np.ones(EXACT.shape)
FEW, HALF = (np.where(np.arange(192) % period, 1.0, 3000.0) for period in (50, 2))
SCALES = {
    "small": ONES * 1e-6,
    "large": ONES * 1e6,
    "a few large rows": ONES * FEW[:, None],
    "a few large columns": ONES * FEW,
    "every second row": ONES * HALF[:, None],
    "every second column": ONES * HALF,
    "a few small rows": ONES * 3000 / FEW[:, None],
    "falling rows": ONES * np.geomspace(1e4, 1, 192)[:, None],
}


def passes(actual, expected, **options):
    return compare(actual.astype(BF16), expected, **options).passed


@pytest.mark.parametrize("name", SCALES)
def test_rounding_passes_and_a_slip_in_the_smallest_values_fails(name):
    scale = SCALES[name]
    assert passes(ROUNDED * scale, EXACT * scale)
    slipped = np.where(scale <= 1.1 * scale.min(), ROUNDED * 1.5, ROUNDED)
    assert not passes(slipped * scale, EXACT * scale)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1), (-1, 2), (2, -1), (4, 1, 48, 192)])
def test_any_shape_has_a_scale(shape):
    assert passes(ROUNDED.reshape(shape) * 500, EXACT.reshape(shape) * 500)
    assert not passes(ROUNDED.reshape(shape) * 525, EXACT.reshape(shape) * 500)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(
    "masked",
    [
        lambda x: np.where(CAUSAL, -30000.0, x),
        lambda x: np.where(CAUSAL, -np.inf, x),
        lambda x: x - 1e6 * CAUSAL,
        lambda x: np.where(CAUSAL | np.tril(ONES, -12).astype(bool), -1e9, x),
        lambda x: x - 1e6 * CAUSAL - 1e6 * (np.arange(192) > 100),
        lambda x: np.where(RIGHT > 2, 1e7 * LEFT, x),
    ],
)
def test_huge_values_do_not_blind_the_check(masked, scale):
    expected = masked(EXACT * scale)
    assert passes(masked(ROUNDED * scale), expected)
    for row in (3, 60, 191):
        slipped = ROUNDED.copy()
        slipped[row] += 0.25
        assert not passes(masked(slipped * scale), expected)


def test_a_row_that_cancels_altogether_may_err_like_its_neighbours():
    expected = EXACT * 100
    expected[0] = 0
    assert passes(expected + (ROUNDED - EXACT) * 100, expected)
    assert not passes(expected + 10 * (expected == 0), expected)


def test_an_atol_that_is_given_is_used_as_it_is():
    assert not passes(ROUNDED * 100, EXACT * 100, atol=0.016)


@pytest.mark.parametrize("name", SCALES)
def test_what_the_root_mean_square_capped_at_one_allows_still_passes(name):
    expected = EXACT * SCALES[name]
    limit = 1e-4 * (min(np.sqrt(np.mean(expected**2)), 1) + np.abs(expected))
    assert compare(expected + 0.999 * limit, expected).passed
