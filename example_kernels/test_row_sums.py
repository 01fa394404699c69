import numpy as np

from example_kernels.row_sums import row_sums
from pytest_nki import assert_close, nki_expect_error


@nki_expect_error("unsupported-on-device", devices=["inf2", "trn1"], reason="these have no LNC 2")
def test_row_sums(nki_run, normal):
    x = normal(128, 512)
    assert_close(nki_run(row_sums[2], x), x.sum(axis=1, keepdims=True, dtype=np.float64))
