"""Each collective against a plain loop over the ranks."""

import functools

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

from tests.emulator.ranks.support import copied, everyone, ncc, on_each, results, scratch, shares
from tests.emulator.support import nisa, nl, run

LISTS = [[[0, 1, 2, 3]], [[0, 2], [3, 1]], [[0], [1], [2], [3]]]
OPERATORS = [(nl.add, np.add), (nl.minimum, np.minimum), (nl.maximum, np.maximum)]
PLACES = [(nl.private_hbm, 1), (nl.private_hbm, 2), (nl.shared_hbm, 2), (nl.sbuf, 1), (nl.sbuf, 2)]


def through(collective, shape, buffer=nl.private_hbm):
    """A kernel that calls ``collective(srcs, dsts)`` on a copy of its input."""

    def kernel(x):
        dst = scratch(shape, x.dtype, buffer)
        collective([copied(x, buffer)], [dst])
        return copied(dst, nl.shared_hbm)

    return kernel


def members(lists, rank):
    return next(each for each in lists if rank in each)


@pytest.mark.parametrize(("buffer", "lnc"), PLACES)
@pytest.mark.parametrize(("lists", "operators"), list(zip(LISTS, OPERATORS, strict=True)))
def test_reductions(lists, operators, buffer, lnc):
    x, group, rows = shares(4, 8, 3), ncc.ReplicaGroup(lists), 8 // len(lists[0])
    op, ufunc = operators
    whole = through(lambda *both: ncc.all_reduce(*both, group, op), (8, 3), buffer)
    part = through(lambda *both: ncc.reduce_scatter(*both, group, 0, op), (rows, 3), buffer)
    wholes, parts = results(whole, x, lnc=lnc), results(part, x, lnc=lnc)
    for rank in range(4):
        total = functools.reduce(ufunc, [x[each] for each in members(lists, rank)])
        start = members(lists, rank).index(rank) * rows
        assert_array_equal(wholes[rank], total)
        assert_array_equal(parts[rank], total[start : start + rows])


@pytest.mark.parametrize(
    ("dtype", "terms", "total"),
    [(bfloat16, [256, 1, 1], 258), (np.int32, [2**30, 1, 2], 2**30 + 3)],
)
def test_a_sum_rounds_once_and_integers_not_at_all(dtype, terms, total):
    kernel = through(lambda *both: ncc.all_reduce(*both, everyone(3), nl.add), (1, 1))
    assert_array_equal(results(kernel, np.array(terms, dtype).reshape(3, 1, 1)), total)


@pytest.mark.parametrize("lists", LISTS)
@pytest.mark.parametrize(("buffer", "dim"), [(nl.private_hbm, 0), (nl.sbuf, 0), (nl.sbuf, 1)])
def test_all_gather(lists, buffer, dim):
    x, shape = shares(4, 2, 3), [2, 3]
    shape[dim] *= len(lists[0])
    kernel = through(
        lambda *both: ncc.all_gather(*both, ncc.ReplicaGroup(lists), dim), shape, buffer
    )
    for rank, result in enumerate(results(kernel, x)):
        assert_array_equal(result, np.concatenate([x[each] for each in members(lists, rank)], dim))


@pytest.mark.parametrize("lists", LISTS)
def test_all_to_all(lists):
    x, rows = shares(4, 8, 3), 8 // len(lists[0])
    kernel = through(lambda *both: ncc.all_to_all(*both, ncc.ReplicaGroup(lists), 0), (8, 3))
    for rank, result in enumerate(results(kernel, x)):
        start = members(lists, rank).index(rank) * rows
        expected = [x[sender, start : start + rows] for sender in members(lists, rank)]
        assert_array_equal(result, np.concatenate(expected))


def test_several_tensors_at_once_and_in_place():
    def kernel(x, y):
        both = [copied(x), copied(y)]
        ncc.all_reduce(both, both[:], everyone(3), nl.add).depends_on()
        return [copied(each, nl.shared_hbm) for each in both]

    x, y = shares(3, 4), shares(3, 2, 5, dtype=np.int32)
    for first, second in results(kernel, x, y):
        assert_array_equal(first, x.sum(0))
        assert_array_equal(second, y.sum(0))


def test_shared_hbm_is_reduced_once_after_both_cores_have_written_their_halves():
    def kernel(x):
        own, both = nl.program_id(0), scratch(x.shape, buffer=nl.shared_hbm)
        result = scratch(x.shape, buffer=nl.shared_hbm)
        for _ in range(2):
            nisa.dma_copy(both[own], x[own])
            ncc.all_reduce([both], [both], everyone(3), nl.add)
            nisa.dma_copy(result[own], both[own])
        return result

    x = shares(3, 2, 4, 5)
    assert_array_equal(results(kernel, x, lnc=2), [x.sum(0)] * 3)


def test_one_core_may_call_a_collective_alone():
    def kernel(x):
        result = scratch(x.shape, buffer=nl.shared_hbm)
        if nl.program_id(0) == 0:
            both = copied(x, nl.shared_hbm)
            ncc.all_reduce([both], [both], everyone(2), nl.add)
            nisa.dma_copy(result, both)
        nisa.core_barrier(result, (0, 1))
        return result

    x = shares(2, 4, 5)
    assert_array_equal(results(kernel, x, lnc=2), [x.sum(0)] * 2)


def test_collective_permute():
    x, pairs = shares(3, 2, 2), [(0, 2), (2, 1), (1, 0)]
    kernel = through(lambda *both: ncc.collective_permute(*both, pairs), (2, 2))
    assert_array_equal(results(kernel, x), [x[1], x[2], x[0]])


def row_of(table, register):
    width = table.shape[1]
    return table.ap([[width, 1], [1, width]], scalar_offset=register, indirect_dim=0)


@pytest.mark.parametrize("lists", [[[0, 1]], [[0, 1, 2]], [[0, 1, 2, 3], [7, 6, 5, 4]]])
def test_a_ring_brings_every_members_data_and_says_whose_it_is(lists):
    group, ranks = ncc.ReplicaGroup(lists), sum(map(len, lists))

    def kernel(x):
        tables = [copied(nl.zeros((ranks, 3), nl.float32), nl.shared_hbm) for _ in range(2)]
        held = [copied(x), copied(x)]
        for step in range(len(lists[0])):
            for channel in (0, 1):
                owner = ncc.collective_permute_implicit_current_processing_rank_id(
                    step, group, channel
                )
                nisa.dma_copy(row_of(tables[channel], owner), held[channel])
            sent, held = held, [scratch(x.shape), scratch(x.shape)]
            ncc.collective_permute_implicit(
                [[each] for each in sent], [[each] for each in held], group, [0, 1]
            )
        return tables

    x = shares(ranks, 1, 3)
    for rank, tables in enumerate(results(kernel, x)):
        expected = [x[each, 0] * (each in members(lists, rank)) for each in range(ranks)]
        assert_array_equal(tables, [expected] * 2)


@pytest.mark.parametrize("ranks", [3, 4, 5, 8])
def test_a_ring_is_not_in_the_lists_order(ranks):
    def step(srcs, dsts):
        ncc.collective_permute_implicit([srcs], [dsts], everyone(ranks))

    ids = np.arange(ranks, dtype=np.float32).reshape(ranks, 1, 1)
    senders = [each.item() for each in results(through(step, (1, 1)), ids)]
    assert sorted(senders) == list(range(ranks))
    assert senders != [(rank - 1) % ranks for rank in range(ranks)]
    assert ranks == 3 or senders != [(rank + 1) % ranks for rank in range(ranks)]


def test_a_reducing_ring_adds_up_all_ranks():
    def kernel(x):
        own, total = copied(x), copied(nl.zeros(x.shape, x.dtype))
        for _ in range(4):
            so_far, total = total, scratch(x.shape)
            ncc.collective_permute_implicit_reduce(
                [[so_far]], [[own]], [[total]], everyone(4), nl.add
            )
        return copied(total, nl.shared_hbm)

    x = shares(4, 2, 3)
    assert_array_equal(results(kernel, x), [x.sum(0)] * 4)


def varying(collective, size, buffer=nl.private_hbm):
    def kernel(x, metadata):
        dst = copied(nl.zeros((1, size), x.dtype))
        metadata = copied(
            metadata.reshape((1, *metadata.shape)) if buffer is nl.sbuf else metadata, buffer
        )
        collective([copied(x)], [dst], metadata)
        return copied(dst, nl.shared_hbm), copied(metadata, nl.shared_hbm)

    return kernel


def split_all_to_all(srcs, dsts, metadata):
    ncc.all_to_all_v_trigger(ncc.all_to_all_v_prepare(srcs, dsts, everyone(3), metadata))


def whole_all_to_all(srcs, dsts, metadata):
    ncc.all_to_all_v(srcs, dsts, everyone(3), metadata)


@pytest.mark.parametrize("buffer", [nl.private_hbm, nl.sbuf])
@pytest.mark.parametrize("collective", [whole_all_to_all, split_all_to_all])
def test_all_to_all_v(collective, buffer):
    x, counts = shares(3, 9), [[1, 0, 3], [2, 2, 0], [4, 1, 1]]
    metadata = np.array([[own, [5, 0, 2], [77] * 3] for own in counts], np.uint32)
    for rank, (got, after) in enumerate(results(varying(collective, 12, buffer), x, metadata)):
        expected = np.zeros(12)
        for sender in range(3):
            for at in range(counts[sender][rank]):
                expected[4 * sender + at] = x[sender, [5, 0, 2][rank] + at]
        assert_array_equal(got[0], expected)
        assert_array_equal(after.reshape(3, 3)[2], [own[rank] for own in counts])


def test_all_to_all_v_with_offsets_to_receive_at():
    def collective(srcs, dsts, metadata):
        ncc.all_to_all_v(
            srcs, dsts, everyone(8), metadata, recv_counts_known=True, has_rdispls=True
        )

    x, rows = shares(8, 8), [[1] * 8, range(8), [77] * 8, range(7, -1, -1)]
    metadata = np.array([rows] * 8, np.uint32)
    outputs = results(varying(collective, 8), x, metadata, device="trn3", lnc=2)
    for rank, (got, after) in enumerate(outputs):
        assert_array_equal(got[0], x[::-1, rank])
        assert_array_equal(after, rows)


@pytest.mark.parametrize("split", [False, True])
def test_all_gather_v(split):
    def collective(srcs, dsts, metadata):
        if split:
            ncc.all_gather_v_trigger(ncc.all_gather_v_prepare(srcs, dsts, everyone(4), metadata))
        else:
            ncc.all_gather_v(srcs, dsts, everyone(4), metadata)

    x, counts = shares(4, 6), [3, 0, 1, 2]
    metadata = np.full((4, 3, 4), 999, np.uint32)
    metadata[:, 0, 0], metadata[:, 1, 0] = counts, range(4)
    expected = np.zeros((4, 3))
    for sender, count in enumerate(counts):
        expected[sender, :count] = x[sender, sender : sender + count]
    for got, after in results(varying(collective, 12), x, metadata, lnc=2):
        assert_array_equal(got.reshape(4, 3), expected)
        assert_array_equal(after[2], counts)


@pytest.mark.parametrize(("count", "start"), [(3, 7), (5, 0)])
def test_metadata_that_points_outside_a_buffer_is_a_fault(count, start):
    metadata = np.zeros((3, 3, 3), np.uint32)
    metadata[1, :2, 1] = count, start
    (error,) = on_each(varying(whole_all_to_all, 12), shares(3, 9), metadata).errors
    assert (error.code, error.ranks) == ("NRT_EXEC_OOB", [1])


def test_a_rank_knows_its_number_and_its_place_only_at_run_time():
    group = ncc.ReplicaGroup.from_partition_op(4, ncc.rg_partition_op.mod, 2)

    def kernel(table):
        registers = ncc.rank_id(), ncc.self_index_in_replica_group(group)
        return [copied(row_of(table, each), nl.shared_hbm) for each in registers]

    table = np.arange(4, dtype=np.int32).reshape(4, 1)
    assert np.reshape(results(kernel, [table] * 4), (4, 2)).T.tolist() == [
        [0, 1, 2, 3],
        [0, 0, 1, 1],
    ]


@pytest.mark.parametrize(
    "use", [lambda rank: rank == 0, lambda rank: rank != 1, lambda rank: [1, 2][rank], int]
)
def test_the_rank_cannot_steer_python(use):
    def kernel(x):
        use(ncc.rank_id())
        return copied(x, nl.shared_hbm)

    assert on_each(kernel, shares(2, 1)).errors[0].phase == "compile"


@pytest.mark.parametrize(
    ("op", "operand", "lists"),
    [
        ("div", 3, [[0, 1, 2], [3, 4, 5]]),
        ("mod", 3, [[0, 3], [1, 4], [2, 5]]),
        ("bitwise_and", 0, [[0, 1, 2, 3, 4, 5]]),
        ("bitwise_and", 2, [[0, 1, 4, 5], [2, 3]]),
    ],
)
def test_from_partition_op(op, operand, lists):
    made = ncc.ReplicaGroup.from_partition_op(6, ncc.rg_partition_op[op], operand)
    assert made == ncc.ReplicaGroup(lists)


def test_a_plain_launch_is_a_world_of_one_and_compiles_for_any():
    def kernel(ranks):
        return through(lambda *both: ncc.all_gather(*both, everyone(ranks), 0), (ranks, 2))

    x = shares(1, 2)
    assert_array_equal(run(kernel(1), x), x)
    assert run(kernel(8), x, mode="compile") is None


def test_a_rank_selects_along_an_axis_of_one_element_as_along_the_one_outside_it():
    def kernel(table):
        view = table.ap([[3, 1], [1, 3]], scalar_offset=ncc.rank_id(), indirect_dim=1)
        return copied(view, nl.shared_hbm)

    table = shares(2, 1, 3)
    assert_array_equal(results(kernel, [table] * 2), table)
    assert on_each(kernel, [table] * 3).errors[0].ranks == [2]
