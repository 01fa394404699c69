"""Hypothesis searches for shapes that break a kernel, and shrinks what it finds."""

import numpy as np
import pytest

from example_kernels.bugs import copy_whole_tiles_only
from example_kernels.softmax import softmax
from example_kernels.test_softmax import reference
from pytest_nki import assert_close, nki_backends, nki_expect_error

hypothesis = pytest.importorskip("hypothesis")
integers = hypothesis.strategies.integers

# On hardware, every shape would cost a compile. The tests call their kernels directly, since
# Hypothesis distrusts a fixture that is not made anew for each example.
pytestmark = nki_backends("emulator")
search = hypothesis.settings(max_examples=25, deadline=None, derandomize=True, database=None)


@search
@hypothesis.given(height=integers(1, 400), width=integers(2, 64))
def test_softmax_of_any_shape(height, width):
    scores = np.random.default_rng(0).standard_normal((height, width), dtype=np.float32)
    assert_close(softmax(scores), reference(scores))


@nki_expect_error(
    "unwritten-output", match=r"float32\[129, 1\]", reason="the smallest ragged shape"
)
@search
@hypothesis.given(height=integers(128, 600), width=integers(1, 64))
def test_the_search_finds_a_ragged_tile(height, width):
    x = np.ones((height, width), dtype=np.float32)
    assert_close(copy_whole_tiles_only(x), x)
