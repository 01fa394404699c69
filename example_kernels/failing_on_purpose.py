"""Three failures, to show the reports. pytest collects this file only when it is named."""

import numpy as np

from example_kernels import bugs
from example_kernels.gather import gather_rows
from pytest_nki import assert_close


def test_gather(nki_run, normal):
    rows = np.arange(1003, 1067, dtype=np.int32).reshape(64, 1)
    nki_run(gather_rows, normal(128, 512), rows)


def test_sum(nki_run, normal):
    x = normal(4, 128, 64)
    assert_close(nki_run(bugs.sum_without_memset, x), x.sum(axis=0))


def test_double(nki_run, normal):
    x = normal(512, 256)
    assert_close(nki_run(bugs.double_the_first_tile_only, x), 2 * x)
