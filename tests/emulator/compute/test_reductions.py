import statistics
from functools import reduce

import numpy as np
import pytest

from tests.emulator.compute.harness import (
    ARITHMETIC,
    BITWISE,
    IDENTITY,
    Out,
    Padded,
    attempt,
    call,
    close,
    codes,
    each,
    halves,
    same,
)
from tests.emulator.support import nisa, nl

X, COLUMN = halves(4, 6), halves(4, 1, seed=1)
BITS = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 3), np.int32)


@pytest.mark.parametrize("name", [*IDENTITY, "logical_and", "logical_or", "logical_xor"])
@pytest.mark.parametrize(("axis", "kept"), [(3, 6), ([2, 3], 2), ((1, 2, 3), 1), (-1, 6)])
def test_reduce_over_the_last_axes(name, axis, kept):
    data = halves(4, 2, 3, 2)
    result = call(
        nisa.tensor_reduce,
        dst=Out((4, kept)),
        op=getattr(nl, name),
        data=data,
        axis=axis,
        negate=True,
    )
    rows = data.reshape(4, kept, -1).tolist()
    same(result, [[-reduce(ARITHMETIC[name], group) for group in row] for row in rows])


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor"])
def test_bitwise_reductions_are_exact(name):
    result = call(
        nisa.tensor_reduce, dst=Out((3, 1), nl.int32), op=getattr(nl, name), data=BITS, axis=1
    )
    same(result, [[reduce(BITWISE[name], row)] for row in BITS.tolist()])


def test_narrow_floats_are_summed_in_float32():
    data = np.float16([[2048] + [1] * 4])
    same(
        call(nisa.tensor_reduce, dst=Out((1, 1), nl.float16), op=nl.add, data=data, axis=1),
        [[2052]],
    )


def test_an_integer_sum_past_float32_is_warned_of():
    assert codes(
        nisa.tensor_reduce,
        dst=Out((1, 1), nl.int32),
        op=nl.add,
        data=np.int32([[2**24, 1]]),
        axis=1,
    ) == ["integer-precision?"]


def test_axis_one_of_nki_0_2_still_means_the_last_with_a_warning():
    data = X.reshape(4, 2, 3)
    result = attempt(nisa.tensor_reduce, dst=Out((4, 2)), op=nl.max, data=data, axis=1)
    same(result.outputs, [[max(group) for group in row] for row in data])
    assert [(each.code, each.severity) for each in result.diagnostics] == [
        ("tile-shape", "warning")
    ]
    assert codes(nisa.tensor_reduce, dst=Out((4, 3)), op=nl.max, data=data, axis=1) == [
        "tile-shape"
    ]


@pytest.mark.parametrize(
    ("keep", "expected"), [(np.s_[:, :1], []), (np.s_[:, 1:], ["uninitialized-read"])]
)
def test_garbage_spoils_only_its_own_group(keep, expected):
    def grouped(dst, data):
        nisa.tensor_reduce(dst, nl.add, data.reshape((4, 2, 3)), 2)

    assert codes(grouped, dst=Out((4, 2)), data=Padded(X, 5), keep=keep) == expected
    assert (
        codes(
            nisa.tensor_partition_reduce, dst=Out((1, 6)), op=nl.add, data=Padded(X, 1), keep=keep
        )
        == expected
    )


@pytest.mark.parametrize(
    ("op", "plain", "data"),
    [
        (nl.add, sum, X),
        (nl.average, statistics.fmean, X),
        (nl.max, max, X),
        (nl.bitwise_or, lambda column: reduce(BITWISE["bitwise_or"], column), BITS),
        (nl.bitwise_and, lambda column: reduce(BITWISE["bitwise_and"], column), BITS),
    ],
)
def test_reduce_across_partitions(op, plain, data):
    result = call(
        nisa.tensor_partition_reduce, dst=Out((1, data.shape[1]), data.dtype), op=op, data=data
    )
    same(result, [[plain(column) for column in data.T.tolist()]])


@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "minimum"])
@pytest.mark.parametrize("loads", [False, True])
def test_tensor_scalar_reduce_chains_and_negates_only_what_it_writes(name, loads):
    op, command = getattr(nl, name), nisa.reduce_cmd
    start = {"reduce_cmd": command.load_reduce, "reduce_init": 3.0} if loads else {}

    def chain(dst, first, second, data, column):
        nisa.tensor_scalar_reduce(
            dst, data, nl.add, column, op, first, reduce_res_negate=True, **start
        )
        nisa.tensor_scalar_reduce(dst, data, nl.abs, None, op, second, reduce_cmd=command.reduce)

    values, first, second = call(
        chain, dst=Out((4, 6)), first=Out((4, 1)), second=Out((4, 1)), data=X, column=COLUMN
    )
    same(values, each(abs, X))
    for lane, row in enumerate(X.tolist()):
        shifted = [x + COLUMN[lane, 0] for x in row]
        state = reduce(ARITHMETIC[name], shifted, 3 if loads else IDENTITY[name])
        assert first[lane, 0] == -state
        assert second[lane, 0] == reduce(ARITHMETIC[name], map(abs, row), state)


@pytest.mark.parametrize("count", [1, 2, 7, 512])
def test_bn_stats_describes_even_and_odd_elements(count):
    def triple(values):
        if not values:
            return [0, 0, 0]
        return [len(values), statistics.fmean(values), statistics.pvariance(values) * len(values)]

    data = halves(2, count)
    close(
        call(nisa.bn_stats, dst=Out((2, 6)), data=data),
        [triple(row[0::2]) + triple(row[1::2]) for row in data.tolist()],
    )


def test_bn_aggr_pools_tiles_of_different_sizes():
    def pooled(dst, data):
        stats = nl.ndarray((3, 12), nl.float32)
        nisa.bn_stats(stats[:, :6], data[:, :40])
        nisa.bn_stats(stats[:, 6:], data[:, 40:])
        nisa.bn_aggr(dst, stats)

    data = halves(3, 41) + 100
    close(
        call(pooled, dst=Out((3, 2)), data=data),
        [[statistics.fmean(row), statistics.pvariance(row)] for row in data.tolist()],
    )
    assert codes(pooled, dst=Out((3, 2)), data=Padded(data, 39)) == ["uninitialized-read"]


@pytest.mark.parametrize("op", [nl.multiply, nl.logical_and, nl.bitwise_and])
def test_a_written_zero_hides_the_garbage_in_a_product(op):
    def product(first):
        data = Padded(np.full((2, 4), first, np.int32), written=1)
        return {"dst": Out((2, 1), nl.int32), "op": op, "data": data, "axis": 1}

    same(call(nisa.tensor_reduce, **product(0)), np.zeros((2, 1)))
    assert codes(nisa.tensor_reduce, **product(1)) == ["uninitialized-read"]
