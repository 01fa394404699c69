import math

import numpy as np
import pytest

from pytest_nki.core.dtypes import dtype_named
from tests.emulator.compute.harness import Out, Padded, call, codes, halves, same
from tests.emulator.support import nisa, nl

X = halves(4, 20)


def positions(row, wanted, slots):
    found = [-1] * 8
    for slot in slots:
        free = [i for i, x in enumerate(row) if x == wanted[slot] and i not in found]
        found[slot] = free[0] if free else -1
    return found


@pytest.mark.parametrize("src", [X, X[:, :8], X.reshape(4, 2, 10)], ids=["wide", "eight", "3d"])
def test_max8_keeps_duplicates(src):
    same(
        call(nisa.max8, dst=Out((4, 8)), src=src),
        [sorted(row.ravel(), reverse=True)[:8] for row in src],
    )


@pytest.mark.parametrize(("dtype", "modulus"), [(nl.uint16, 2**16), (nl.uint32, 2**32)])
def test_find_index8_steps_through_duplicates_and_marks_misses(dtype, modulus):
    wanted = np.tile(np.float32([1, 1, 7, 0, 1, -2, math.nan, 1]), (4, 1))
    expected = [positions(row, wanted[0], range(8)) for row in X]
    same(
        call(nisa.nc_find_index8, dst=Out((4, 8), dtype), data=X, vals=wanted),
        np.mod(expected, modulus),
    )


def test_match_replace8_on_the_documented_example():
    values, indices = call(
        nisa.nc_match_replace8,
        dst=Out((1, 11)),
        data=np.float32([[1, 2, 3, 4] + [8] * 7]),
        vals=np.float32([[3] + [8] * 7]),
        imm=-math.inf,
        dst_idx=Out((1, 8), nl.uint32),
    )
    same(indices, [[2, 10, 9, 8, 7, 6, 5, 4]])
    same(values, [[1, 2, -math.inf, 4] + [-math.inf] * 7])


def test_match_replace8_in_place_replaces_only_first_occurrences():
    def in_place(data, vals):
        nisa.nc_match_replace8(data, data, vals, 1.0)
        return data

    wanted, expected = halves(4, 8, seed=1), X.copy()
    for lane in range(4):
        for position in positions(X[lane], wanted[lane], reversed(range(8))):
            if position >= 0:
                expected[lane, position] = 1
    same(call(in_place, data=X, vals=wanted), expected)


def test_garbage_matters_to_a_search_only_before_its_match():
    data = np.arange(1, 13, dtype=np.float32)[None]
    dst = Out((1, 8), nl.uint32)
    assert codes(nisa.nc_find_index8, dst=dst, data=Padded(data, 8), vals=data[:, :8]) == []
    assert codes(nisa.nc_find_index8, dst=dst, data=Padded(data, 7), vals=data[:, :8]) == [
        "uninitialized-read"
    ]
    assert codes(nisa.max8, dst=Out((1, 8)), src=Padded(data, 11)) == ["uninitialized-read"]


def test_nonzero_with_count_touches_every_sixteenth_partition():
    src = halves(49, 8)
    src[0], src[16], src[32] = [0, 1, 1, 0, 0, 1, 0, 0], 0, 1
    expected = np.full((49, 9), 77)
    for lane in range(0, 49, 16):
        found = [index + 16 for index in range(8) if src[lane, index] != 0]
        expected[lane] = found + [-1] * (8 - len(found)) + [len(found)]
    result = call(
        nisa.nonzero_with_count, dst=Out((49, 9), nl.int32, fill=77), src=src, index_offset=16
    )
    same(result, expected)
    assert result[0].tolist() == [17, 18, 21, -1, -1, -1, -1, -1, 3]


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_sequence_bounds(dtype):
    ids = np.array([[1, 1, 0, 2, 2, 2, 1, 0]], dtype)
    same(
        call(nisa.sequence_bounds, dst=Out((1, 2, 8), dtype), segment_ids=ids),
        [[[0, 0, 8, 3, 3, 3, 6, 8], [2, 2, -1, 6, 6, 6, 7, -1]]],
    )


def test_topk_reads_and_writes_snakes():
    src = (np.random.default_rng(0).permutation(96).reshape(32, 3) - 40).astype(
        dtype_named("bfloat16")
    )
    values, indices = call(
        nisa.topk,
        val_dst=Out((32, 20), nl.bfloat16, fill=99.0),
        idx_dst=Out((32, 20), nl.uint32, fill=99),
        src=src,
        n=42,
        allow=["tile-shape"],  # a warning, for the odd number of columns
    )
    expected_values, expected_indices = np.full((2, 32, 20), 99.0)
    for first in (0, 16):
        ranked = sorted((float(src[first + i % 16, i // 16]), i) for i in range(42))[-20:]
        for rank, (value, index) in enumerate(ranked):
            place = first + rank % 16, rank // 16
            expected_values[place], expected_indices[place] = value, index
    same(values, expected_values)
    same(indices, expected_indices)
