import numpy as np
import pytest

from tests.emulator.compute.harness import Out, Padded, attempt, call, codes, same
from tests.emulator.support import nisa, nl

DATA = np.arange(32 * 20, dtype=np.int32).reshape(32, 20) + 2**25


def test_n_gather_indexes_the_flattened_free_axes():
    indices = np.random.default_rng(0).integers(0, 20, (32, 6), np.uint32)
    result = call(
        nisa.nc_n_gather, dst=Out((32, 6), nl.int32), data=DATA.reshape(32, 4, 5), indices=indices
    )
    same(result, [[DATA[lane, index] for index in indices[lane]] for lane in range(32)])


@pytest.mark.parametrize(("run_length", "valid"), [(1, 32), (4, 32), (2, 19)])
def test_local_gather_shares_indices_within_sixteen_partitions(run_length, valid):
    index = np.random.default_rng(0).integers(0, 17, (32, 2), np.uint16)
    expected = [
        [
            DATA[lane, index[lane // 16 * 16 + i % 16, i // 16] + step]
            for i in range(valid)
            for step in range(run_length)
        ]
        for lane in range(32)
    ]
    result = call(
        nisa.local_gather,
        dst=Out(np.shape(expected), nl.int32),
        src_buffer=DATA,
        index=index,
        num_elem_per_idx=run_length,
        num_valid_indices=valid,
    )
    same(result, expected)


def test_an_index_past_the_end_is_named():
    indices = np.zeros((32, 2), np.uint32)
    indices[3, 1] = 20
    (report,) = attempt(
        nisa.nc_n_gather, dst=Out((32, 2), nl.int32), data=DATA, indices=indices
    ).errors
    assert report.code == "NRT_EXEC_OOB"
    assert "index 20 in partition 3" in report.evidence[0]


@pytest.mark.parametrize(
    ("keep", "expected"), [(np.s_[:, :1], []), (np.s_[:, 1:], ["uninitialized-read"])]
)
def test_garbage_in_data_or_indices_follows_the_gather(keep, expected):
    indices = np.tile(np.uint32([2, 7]), (32, 1))
    dst = Out((32, 2), nl.int32)
    assert (
        codes(nisa.nc_n_gather, dst=dst, data=Padded(DATA, 5), indices=indices, keep=keep)
        == expected
    )
    assert (
        codes(nisa.nc_n_gather, dst=dst, data=DATA, indices=Padded(indices, 1), keep=keep)
        == expected
    )
