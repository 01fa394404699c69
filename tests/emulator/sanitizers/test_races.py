"""``core-race``, whichever core comes first."""

import random

import numpy as np
import pytest

from tests.emulator.support import failure, launch, load, nisa, nl, run, store

ROWS = np.arange(16, dtype=np.float32).reshape(2, 8) + 1


def swap(tensor):
    other = 1 - nl.program_id()
    tile = nl.ndarray((1, 1), nl.float32)
    nisa.memset(tile, 0.0)
    nisa.sendrecv(tile, nl.ndarray((1, 1), nl.float32), other, other, 0)


SYNCS = {"barrier": lambda tensor: nisa.core_barrier(tensor, (0, 1)), "sendrecv": swap}


def hand_over(tensor, producer, sync):
    scratch = nl.ndarray(tensor.shape, tensor.dtype, nl.shared_hbm)
    output = nl.ndarray(tensor.shape, tensor.dtype, nl.shared_hbm)
    if nl.program_id() == producer:
        nisa.dma_copy(scratch, tensor)
    if sync:
        SYNCS[sync](scratch)
    if nl.program_id() != producer:
        nisa.dma_copy(output, scratch)
    return output


@pytest.mark.parametrize("producer", [0, 1])
@pytest.mark.parametrize("data", [ROWS, ROWS * 0])
def test_a_read_of_what_the_other_core_writes_names_both_lines(producer, data):
    [diagnostic] = launch(hand_over, data, producer, None, lnc=2).diagnostics
    assert diagnostic.code == "core-race"
    start = hand_over.__code__.co_firstlineno
    assert {(line[:12], int(line.rpartition(":")[2])) for line in diagnostic.evidence} == {
        (f"core {producer} write", start + 4),
        (f"core {1 - producer} reads", start + 8),
    }


@pytest.mark.parametrize("producer", [0, 1])
@pytest.mark.parametrize("sync", SYNCS)
def test_a_meeting_orders_the_cores(producer, sync):
    np.testing.assert_array_equal(run(hand_over, ROWS, producer, sync, lnc=2), ROWS)


def test_interleaved_columns_do_not_conflict():
    def kernel(tensor):
        output = nl.ndarray(tensor.shape, tensor.dtype, nl.shared_hbm)
        mine = np.s_[:, nl.program_id() :: 2]
        nisa.dma_copy(output[mine], tensor[mine])
        nisa.dma_copy(output[mine], load(output[mine]))
        return output

    np.testing.assert_array_equal(run(kernel, ROWS, lnc=2), ROWS)


def test_both_cores_may_store_the_same_values_but_not_different_ones():
    def kernel(tensor, sharded):
        output = nl.ndarray((1, 8), tensor.dtype, nl.shared_hbm)
        nisa.dma_copy(output, tensor[1:])
        row = nl.program_id() if sharded else 0
        nisa.dma_copy(output, tensor[row])
        return output

    np.testing.assert_array_equal(run(kernel, ROWS, False, lnc=2), ROWS[:1])
    diagnostic = failure(kernel, ROWS, True, lnc=2)
    assert diagnostic.message.startswith("both cores write `output`")
    assert diagnostic.evidence[2] == "they differ in 8 elements, the first at [0, 0]"


def test_an_unsharded_kernel_may_read_back_what_it_stored():
    def kernel(tensor):
        scratch, output = (nl.ndarray((2, 8), nl.float32, nl.shared_hbm) for _ in range(2))
        nisa.dma_copy(scratch, tensor)
        nisa.dma_copy(output, scratch)
        return output

    np.testing.assert_array_equal(run(kernel, ROWS, lnc=2), ROWS)


def test_an_unsharded_update_in_place_is_a_race():
    def kernel(tensor):
        tile = load(tensor)
        nisa.tensor_scalar(tile, tile, nl.add, 1.0)
        nisa.dma_copy(tensor, tile)
        return tensor

    assert failure(kernel, ROWS.copy(), lnc=2).code == "core-race"
    assert run(kernel, ROWS.copy(), lnc=2, allow=["core-race"])[0, 0] == 3


def test_scatters_conflict_only_on_the_same_rows():
    def kernel(tensor, rows, output):
        core = nl.program_id()
        index = load(rows[core : core + 1])
        nisa.dma_copy(output.vector_select(0, index), load(tensor[core : core + 1]))
        return output

    output = np.zeros((4, 8), np.float32)
    assert run(kernel, ROWS, np.int32([[3], [1]]), output, lnc=2)[:, 0].tolist() == [0, 9, 0, 1]
    assert failure(kernel, ROWS, np.int32([[2], [2]]), output, lnc=2).code == "core-race"


def test_private_hbm_is_each_cores_own():
    def kernel(tensor):
        core = nl.program_id()
        scratch = nl.ndarray((8,), nl.float32, nl.private_hbm)
        output = nl.ndarray((2, 8), nl.float32, nl.shared_hbm)
        nisa.dma_copy(scratch, tensor[core])
        nisa.core_barrier(output, (0, 1))
        nisa.dma_copy(output[core], scratch)
        return output

    np.testing.assert_array_equal(run(kernel, ROWS, lnc=2), ROWS)


@pytest.mark.parametrize("skipped", [[9, 9], [9, 0]])
def test_skipped_rows_are_not_accessed(skipped):
    def kernel(tensor, rows, output):
        if nl.program_id() == 0:
            nisa.dma_copy(output[1:], tensor[1:])
        else:
            target = output.vector_select(0, load(rows))
            nisa.dma_copy(target, load(tensor), oob_mode=nisa.oob_mode.skip)
        return output

    output = run(kernel, ROWS, np.int32(skipped).reshape(2, 1), np.zeros_like(ROWS), lnc=2)
    np.testing.assert_array_equal(output, [ROWS[1] * (0 in skipped), ROWS[1]])


def test_random_accesses_agree_with_a_check_of_every_pair():
    def kernel(tensor, phases):
        for accesses in phases:
            for number, (core, writes, key) in enumerate(accesses):
                if core == nl.program_id():
                    tile = nl.ndarray(tensor[key].shape, nl.float32)
                    nisa.memset(tile, 10.0 * phases.index(accesses) + number + 1)
                    nisa.dma_copy(*((tensor[key], tile) if writes else (tile, tensor[key])))
            nisa.core_barrier(tensor, (0, 1))
        return tensor

    rng = random.Random(0)
    cells = np.arange(48).reshape(6, 8)

    def random_access():
        top, left = rng.randrange(6), rng.randrange(8)
        key = np.s_[top : rng.randint(top + 1, 6), left : 8 : rng.randint(1, 3)]
        return rng.randrange(2), rng.random() < 0.4, key

    races = 0
    for _ in range(150):
        phases = [[random_access() for _ in range(4)] for _ in range(2)]
        expected = any(
            one[0] != other[0] and one[1] and np.intersect1d(cells[one[2]], cells[other[2]]).size
            for accesses in phases
            for one in accesses
            for other in accesses
        )
        errors = launch(kernel, np.zeros((6, 8), np.float32), phases, lnc=2).errors
        assert {each.code for each in errors} == ({"core-race"} if expected else set()), phases
        races += expected
    assert 20 < races < 130


def test_the_cause_comes_before_its_effect():
    def garbage_on_one_core(tensor):
        tile = nl.ndarray((2, 8), nl.float32)
        if nl.program_id() == 0:
            nisa.dma_copy(tile, tensor)
        return store(tile)

    def both_to_one_row(tensor):
        output = nl.ndarray((2, 8), nl.float32, nl.shared_hbm)
        nisa.dma_copy(output[0], tensor[nl.program_id()])
        return output

    assert failure(garbage_on_one_core, ROWS, lnc=2).code == "uninitialized-read"
    assert failure(both_to_one_row, ROWS, lnc=2).code == "core-race"
