import numpy as np
import pytest

from example_kernels.gather import gather_rows, gather_rows_or_zeros
from pytest_nki import assert_close, nki_expect_oob


@pytest.fixture
def table(normal):
    return normal(128, 512)


@pytest.fixture
def rows():
    return np.arange(127, 0, -2, dtype=np.int32).reshape(64, 1)


def test_gather(nki_run, table, rows):
    assert_close(nki_run(gather_rows, table, rows), table[rows[:, 0]])


@nki_expect_oob
def test_gather_past_the_end(nki_run, table, rows):
    nki_run(gather_rows, table, rows + 1000)


@nki_expect_oob(reason="unlike NumPy, a DMA does not count back from the end")
def test_gather_with_negative_index(nki_run, table, rows):
    rows[5] = -1
    nki_run(gather_rows, table, rows)


def test_rows_outside_the_table_can_be_skipped(nki_run, table, rows):
    expected = table[rows[:, 0]]
    rows[5], expected[5] = 128, 0
    assert_close(nki_run(gather_rows_or_zeros, table, rows), expected)
