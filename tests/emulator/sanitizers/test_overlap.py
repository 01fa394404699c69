"""Tiles with explicit addresses, and ``overlapping-tiles``."""

import random

import numpy as np
import pytest

from pytest_nki.emulator.sanitizers import overlap
from tests.emulator.support import failure, launch, line_of, nisa, nl, run, store


def two_tiles(address, read_first_early=False, dtype=nl.int32):
    first = nl.ndarray((32, 4), nl.int32, address=(0, 16))
    second = nl.ndarray((32, 4), dtype, address=address)
    nisa.memset(first, 1)
    early = store(first) if read_first_early else None
    nisa.memset(second, 2)
    copy = nl.ndarray((32, 4), nl.int32)
    if not read_first_early:
        nisa.tensor_copy(copy, first)
    return early or store(copy), store(second)


@pytest.mark.parametrize("address", [(0, 0), (0, 32), (32, 16), (0, 33)])
def test_neighbours_do_not_overlap(address):
    first, second = run(two_tiles, address)
    assert (first == 1).all()
    assert (second == 2).all()


@pytest.mark.parametrize(
    ("address", "dtype"),
    [((0, 16), nl.int32), ((0, 28), nl.int32), ((0, 1), nl.int32), ((0, 31), nl.int8)],
)
def test_reading_an_overwritten_tile_names_both_lines(address, dtype):
    diagnostic = failure(two_tiles, address, False, dtype)
    assert diagnostic.code == "overlapping-tiles"
    assert line_of(diagnostic) == "nisa.tensor_copy(copy, first)"
    start = two_tiles.__code__.co_firstlineno
    assert f":{start + 3}, and then `second`" in diagnostic.evidence[0]
    assert diagnostic.evidence[0].endswith(f":{start + 5}")


def test_reuse_after_the_last_read_is_fine():
    assert (run(two_tiles, (0, 16), True)[0] == 1).all()


def test_waived_tiles_share_real_memory():
    first, _ = run(two_tiles, (0, 24), allow=["overlapping-tiles"])
    assert first[0].tolist() == [1, 1, 2, 2]


def test_a_tile_that_only_reads_another_is_an_alias():
    def kernel():
        words = nl.ndarray((2, 2), nl.uint32, address=(0, 0))
        halves = nl.ndarray((2, 4), nl.uint16, address=(0, 0))
        nisa.memset(words, 0x00020001)
        before = store(halves)
        nisa.memset(words, 0x00040003)
        return before, store(halves)

    before, after = run(kernel)
    assert (before[0].tolist(), after[0].tolist()) == ([1, 2, 1, 2], [3, 4, 3, 4])


def test_what_an_earlier_pass_of_a_loop_left_is_garbage():
    def kernel():
        outputs = []
        for index in range(2):
            tile = nl.ndarray((2, 2), nl.int32, address=(0, 0))
            if index == 0:
                nisa.memset(tile, 1)
            outputs.append(store(tile))
        return outputs

    assert failure(kernel).code == "uninitialized-read"


def test_two_accumulators_in_one_psum_bank():
    def kernel(second_bank):
        tile = nl.ndarray((4, 4), nl.float32)
        nisa.memset(tile, 1.0)
        banks = (0, second_bank)
        totals = [nl.ndarray((4, 4), nl.float32, nl.psum, address=(0, b * 2048)) for b in banks]
        for total in totals * 2:
            nisa.nc_matmul(total, tile, tile)
        return [store(total) for total in totals]

    np.testing.assert_array_equal(run(kernel, 1), np.full((2, 4, 4), 8))
    assert failure(kernel, 0).code == "overlapping-tiles"


def test_tiles_in_one_place_still_meet_once_its_array_is_forgotten(monkeypatch):
    monkeypatch.setattr(overlap, "_MOST_SHARED_BYTES", 0)

    def kernel():
        first = nl.ndarray((32, 4), nl.int32, address=(0, 0))
        nisa.memset(first, 1)
        nl.ndarray((32, 4), nl.int32, address=(0, 64))
        second = nl.ndarray((32, 4), nl.int32, address=(0, 0))
        nisa.memset(second[:, 2:], 2)
        return store(first)

    assert failure(kernel).code == "overlapping-tiles"
    assert run(kernel, allow=["overlapping-tiles"])[0].tolist() == [1, 1, 2, 2]


def test_random_placements_agree_with_an_owner_for_each_byte():
    def kernel(tiles, steps):
        placed = [nl.ndarray((2, 4), dtype, nl.psum, address=(0, 0)) for dtype in tiles]
        for tile in placed:
            nisa.memset(tile, 0)
        for writes, index, start, stop in steps:
            part = placed[index][:, start:stop]
            if writes:
                nisa.memset(part, 0)
            else:
                nisa.tensor_copy(nl.ndarray(part.shape, part.dtype), part)

    rng = random.Random(0)
    found = 0
    for _ in range(150):
        tiles = [rng.choice([nl.int8, nl.int16, nl.int32]) for _ in range(2)]
        owners, steps, clobbered = {}, [], False
        for index, dtype in enumerate(tiles):
            owners |= dict.fromkeys(range(4 * dtype.itemsize), index)
        for position in range(6):
            index, start = rng.randrange(2), rng.randrange(4)
            stop, size = rng.randint(start + 1, 4), tiles[index].itemsize
            steps.append((position < 4, index, start, stop))
            if position < 4:
                owners |= dict.fromkeys(range(start * size, stop * size), index)
            else:
                clobbered |= any(owners[b] != index for b in range(start * size, stop * size))
        codes = {each.code for each in launch(kernel, tiles, steps).errors}
        assert codes == ({"overlapping-tiles"} if clobbered else set()), (tiles, steps)
        found += clobbered
    assert 20 < found < 130
