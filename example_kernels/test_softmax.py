import numpy as np
import pytest

from example_kernels.softmax import softmax
from pytest_nki import assert_close, nki_expect_nan


def reference(scores):
    weights = np.exp(scores.astype(np.float64))
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("height", [1, 128, 200])
def test_softmax(nki_run, normal, height, dtype):
    scores = normal(height, 256, dtype=dtype)
    assert_close(nki_run(softmax, scores), reference(scores))


def test_scores_whose_exponential_would_overflow(nki_run, normal):
    scores = 40 * normal(128, 256) + 200
    assert_close(nki_run(softmax, scores), reference(scores))


@nki_expect_nan(reason="a row that is masked everywhere has no softmax")
def test_fully_masked_row(nki_run, normal):
    scores = normal(128, 256)
    scores[7] = -np.inf
    nki_run(softmax, scores)
