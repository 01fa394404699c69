"""Hypothesis searches for shapes that break a kernel, and shrinks what it finds."""

import numpy as np
import pytest

from example_kernels.bugs import copy_whole_tiles_only
from example_kernels.softmax import softmax
from example_kernels.test_softmax import reference
from pytest_nki import assert_close, nki_backends, nki_expect_error

hypothesis = pytest.importorskip("hypothesis")
integers = hypothesis.strategies.integers

pytestmark = nki_backends("emulator")  # on hardware, every shape would cost a compile
search = hypothesis.settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    # No launch affects the next, so all examples can share one nki_run.
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)


@search
@hypothesis.given(height=integers(1, 400), width=integers(2, 64))
def test_softmax_of_any_shape(nki_run, height, width):
    scores = np.random.default_rng(0).standard_normal((height, width), dtype=np.float32)
    assert_close(nki_run(softmax, scores), reference(scores))


@nki_expect_error(
    "unwritten-output", match=r"float32\[129, 1\]", reason="the smallest ragged shape"
)
@search
@hypothesis.given(height=integers(128, 600), width=integers(1, 64))
def test_the_search_finds_a_ragged_tile(nki_run, height, width):
    x = np.ones((height, width), dtype=np.float32)
    assert_close(nki_run(copy_whole_tiles_only, x), x)
