"""``assert_close`` against ``numpy.testing.assert_allclose`` on two arrays of 256 MB each."""

import contextlib
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Figure, ratio
from pytest_nki import assert_close
from pytest_nki.core.dtypes import Array

_SHAPE = (8192, 8192)


def _check(compare: Callable[..., None], actual: Array, expected: Array) -> None:
    with contextlib.suppress(AssertionError):
        compare(actual, expected, rtol=1e-4, atol=1e-4)


def _peak_bytes(work: Callable[[], object]) -> int:
    """NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _outputs(expected: Array) -> Iterator[tuple[str, Array]]:
    actual = expected * np.float32(1 + 1e-6)
    yield "that agree", actual
    actual[-1, -1] += 1
    yield "with one wrong element", actual
    yield "off by a factor everywhere", np.multiply(expected, 2, out=actual)


def measure() -> Iterator[Figure]:
    expected = np.random.default_rng(0).standard_normal(_SHAPE, dtype=np.float32)
    for case, actual in _outputs(expected):
        ours = partial(_check, assert_close, actual, expected)
        numpys = partial(_check, np.testing.assert_allclose, actual, expected)
        name = f"assert_close / assert_allclose, 256 MB arrays {case}"
        yield Figure(f"{name}: time", ratio(ours, numpys, rounds=3), limit=1)
        yield Figure(f"{name}: extra memory", _peak_bytes(ours) / _peak_bytes(numpys), limit=1)
