"""A fault, a wrong number and a slowdown. pytest collects this file only when it is named."""

import numpy as np

from example_kernels import bugs
from example_kernels.gather import gather_rows
from pytest_nki import assert_close


def test_gather(nki_run, normal):
    rows = np.arange(1003, 1067, dtype=np.int32).reshape(64, 1)
    nki_run(gather_rows, normal(128, 512), rows)


def test_exponentials(nki_run, normal):
    x = normal(128, 1100)
    assert_close(nki_run(bugs.exponentials_with_a_wrong_tail, x), np.exp(x))


def test_pairs(nki_benchmark, normal):
    nki_benchmark(bugs.add_pairs_by_strided_dma, normal(128, 2048))
