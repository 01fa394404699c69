import numpy as np
import pytest

from tests.emulator.compute.harness import (
    Out,
    Padded,
    Psum,
    attempt,
    call,
    codes,
    each,
    halves,
    same,
)
from tests.emulator.support import nisa, nl

X = halves(4, 12)


def test_a_copy_keeps_bits_and_a_cast_rounds_and_saturates():
    big = np.int32([[2**24 + 1, -7]])
    same(call(nisa.tensor_copy, dst=Out((1, 2), nl.int32), src=big, engine=nisa.engine.scalar), big)
    result = call(
        nisa.tensor_copy,
        dst=Out((1, 4), nl.int8),
        src=Psum(np.float32([[0.5, 1.5, 300, -1e9]])),
        dtype=nl.int8,
    )
    same(result, [[0, 2, 127, -128]])
    assert codes(nisa.tensor_copy, dst=Out((1, 2), nl.uint32), src=big) == ["integer-precision?"]


def test_the_first_scalar_engine_copies_through_float32():
    result = attempt(
        nisa.tensor_copy,
        dst=Out((1, 1), nl.int32),
        src=np.int32([[2**24 + 1]]),
        engine=nisa.engine.scalar,
        device="trn1",
        allow=["unsupported-on-device"],
    )
    same(result.outputs, [[2**24]])


def test_a_copy_between_overlapping_views_reads_first():
    def shift(tile):
        nisa.tensor_copy(tile[:, 1:], tile[:, :-1])
        return tile

    same(call(shift, tile=X), np.hstack([X[:, :1], X[:, :-1]]))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("src", [X, 2.5], ids=["tile", "number"])
def test_predicated_copy(src, reverse):
    flags = (halves(4, 12, seed=5) % 3).astype(np.uint8)
    result = call(
        nisa.tensor_copy_predicated,
        dst=Out((4, 3, 4), fill=9.0),
        src=src,
        predicate=flags,
        reverse_pred=reverse,
    )
    same(result.reshape(4, 12), each(lambda x, flag: x if bool(flag) != reverse else 9, src, flags))


def test_predicated_copy_of_an_integer_is_exact():
    result = call(
        nisa.tensor_copy_predicated,
        dst=Out((1, 2), nl.int32, fill=0),
        src=2**24 + 1,
        predicate=np.uint8([[0, 1]]),
    )
    same(result, [[0, 2**24 + 1]])


@pytest.mark.parametrize(
    ("predicate", "fill", "expected"),
    [
        (np.uint8([[1, 0]]), 0.0, []),
        (np.uint8([[1, 1]]), 0.0, ["uninitialized-read"]),
        (np.uint8([[1, 0]]), None, ["uninitialized-read"]),
        (Padded(np.uint8([[1, 0]]), 1), 0.0, ["uninitialized-read"]),
    ],
)
def test_predicated_copy_moves_only_chosen_garbage(predicate, fill, expected):
    assert (
        codes(
            nisa.tensor_copy_predicated,
            dst=Out((1, 2), fill=fill),
            src=Padded(X[:1, :2], 1),
            predicate=predicate,
        )
        == expected
    )


def test_shuffle_repeats_its_mask_in_each_quadrant():
    src = halves(64, 2, 3)
    mask = [255 if lane % 5 == 0 else (lane * 7) % 32 for lane in range(32)]
    expected = np.full(src.shape, 9.0)
    for row in range(64):
        if mask[row % 32] != 255:
            expected[row] = src[row // 32 * 32 + mask[row % 32]]
    same(
        call(nisa.nc_stream_shuffle, dst=Out(src.shape, fill=9.0), src=src, shuffle_mask=mask),
        expected,
    )


def test_shuffle_spreads_one_partition_over_one_quadrant_only():
    arguments = {"src": X[:1], "shuffle_mask": [0] * 32}
    same(call(nisa.nc_stream_shuffle, dst=Out((20, 12)), **arguments), [X[0]] * 20)
    assert codes(nisa.nc_stream_shuffle, dst=Out((40, 12)), **arguments) == ["uninitialized-read"]


@pytest.mark.parametrize(("start", "expected"), [(64, []), (32, ["start-partition"])])
def test_the_larger_tile_of_a_shuffle_sets_the_alignment_of_both(start, expected):
    def shuffle(tile):
        nisa.nc_stream_shuffle(tile[:64], tile[start : start + 32], [255] * 32)
        return tile

    assert codes(shuffle, tile=halves(128, 1)) == expected
