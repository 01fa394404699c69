import numpy as np
import pytest

from tests.emulator.compute.harness import (
    ARITHMETIC,
    IDENTITY,
    Out,
    Padded,
    call,
    codes,
    halves,
    same,
)
from tests.emulator.support import nisa, nl

A, B, COLUMN = halves(4, 7), halves(4, 7, seed=1), halves(4, 1, seed=2)


@pytest.mark.parametrize("first", [A, np.ones_like(A)], ids=["any", "ones"])
@pytest.mark.parametrize("names", ["multiply add", "subtract subtract", "maximum less"])
@pytest.mark.parametrize(("reverse0", "reverse1"), [(False, False), (True, False), (False, True)])
def test_two_operand_scan(first, names, reverse0, reverse1):
    op0, op1 = (ARITHMETIC[name] for name in names.split())
    expected = np.empty(A.shape)
    for lane in range(4):
        state = COLUMN[lane, 0]
        for index, (a, b) in enumerate(zip(first[lane], B[lane], strict=True)):
            state = op0(state, a) if reverse0 else op0(a, state)
            state = expected[lane, index] = op1(b, state) if reverse1 else op1(state, b)
    tokens = dict(zip(("op0", "op1"), (getattr(nl, name) for name in names.split()), strict=True))
    common = {
        "dst": Out((4, 7)),
        "data0": first,
        "initial": COLUMN,
        "reverse0": reverse0,
        "reverse1": reverse1,
        **tokens,
    }
    same(call(nisa.tensor_tensor_scan, **common, data1=B), expected)
    same(
        call(nisa.tensor_tensor_scan, **common, data1=Padded(B, 5), keep=np.s_[:, :5]),
        expected[:, :5],
    )


def test_the_state_of_a_scan_stays_in_float32():
    ones = np.ones((1, 4), np.float16)
    result = call(
        nisa.tensor_tensor_scan,
        dst=Out((1, 4), nl.float16),
        data0=ones,
        data1=ones,
        initial=2048,
        op0=nl.multiply,
        op1=nl.add,
    )
    same(result, [[2048, 2050, 2052, 2052]])


@pytest.mark.parametrize(
    ("keep", "expected"), [(np.s_[:, 1:], []), (np.s_[:], ["uninitialized-read"])]
)
def test_a_zero_factor_ends_the_reach_of_garbage(keep, expected):
    factors = np.float32([[1, 0, 1]])
    assert (
        codes(
            nisa.tensor_tensor_scan,
            dst=Out((1, 3)),
            data0=factors,
            data1=factors,
            initial=Padded(factors[:, :1], 0),
            op0=nl.multiply,
            op1=nl.add,
            keep=keep,
        )
        == expected
    )


@pytest.mark.parametrize("name", IDENTITY)
@pytest.mark.parametrize("loads", [False, True])
def test_cumulative_continues_across_instructions(name, loads):
    op, command = getattr(nl, name), nisa.reduce_cmd

    def in_two_parts(dst, src, column):
        start = (column, command.load_reduce) if loads else ()
        nisa.tensor_scalar_cumulative(dst[:, :3], src[:, :3], nl.add, op, 0.25, *start)
        nisa.tensor_scalar_cumulative(
            dst[:, 3:], src[:, 3:], nl.add, op, 0.25, None, command.reduce
        )

    expected = np.empty(A.shape)
    for lane in range(4):
        register = COLUMN[lane, 0] if loads else IDENTITY[name]
        for index in range(7):
            register = expected[lane, index] = ARITHMETIC[name](A[lane, index] + 0.25, register)
    common = {"dst": Out((4, 7)), "column": COLUMN}
    same(call(in_two_parts, **common, src=A), expected)
    assert codes(in_two_parts, **common, src=Padded(A, 2), keep=np.s_[:, :2]) == []
    assert codes(in_two_parts, **common, src=Padded(A, 2), keep=np.s_[:, 2:3]) == [
        "uninitialized-read"
    ]
