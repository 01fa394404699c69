import itertools
import math

import numpy as np
import pytest

from tests.emulator.compute.harness import (
    ARITHMETIC,
    BITWISE,
    Out,
    Padded,
    Psum,
    attempt,
    call,
    close,
    codes,
    each,
    halves,
    same,
)
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

X, Y, COLUMN = halves(4, 12), halves(4, 12, seed=1), halves(4, 1, seed=2)
BIG = np.int32([[2**24 + 1, -(2**31), 2**31 - 1]])


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_operators(name):
    op, plain = getattr(nl, name), ARITHMETIC[name]
    same(
        call(nisa.tensor_tensor, dst=Out((4, 12)), data1=X, data2=Psum(Y), op=op), each(plain, X, Y)
    )
    scalar = {"dst": Out((4, 12)), "data": X, "op0": op}
    same(call(nisa.tensor_scalar, **scalar, operand0=COLUMN), each(plain, X, COLUMN))
    same(call(nisa.tensor_scalar, **scalar, operand0=1, reverse0=True), each(plain, 1, X))


@pytest.mark.parametrize("name", BITWISE)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_bitwise_operators_see_bit_patterns(name, dtype):
    limits, modulus = np.iinfo(dtype), 256 ** np.dtype(dtype).itemsize
    x = np.array([[limits.min, limits.max, limits.min + 77, 5]], dtype)
    y = np.array([[1, 7, 3, 0]], dtype)

    def plain(a, b):
        return (BITWISE[name](a % modulus, b) - limits.min) % modulus + limits.min

    dst, op = Out((1, 4), dtype), getattr(nl, name)
    same(call(nisa.tensor_tensor, dst=dst, data1=x, data2=y, op=op), each(plain, x, y))
    same(call(nisa.tensor_scalar, dst=dst, data=x, op0=op, operand0=3), each(plain, x, 3))


def test_two_bitwise_operators_and_a_mask_past_int32():
    result = call(
        nisa.tensor_scalar,
        dst=Out((1, 3), nl.int32),
        data=BIG,
        op0=nl.invert,
        operand0=None,
        op1=nl.bitwise_and,
        operand1=0xFFFFFFF0,
    )
    same(result, each(lambda x: ~x & -16, BIG))


@pytest.mark.parametrize(
    ("op", "plain"),
    [
        (nl.abs, abs),
        (nl.square, lambda x: x * x),
        (nl.relu, lambda x: max(x, 0)),
        (nl.rsqrt, lambda x: x**-0.5),
        (nl.reciprocal, lambda x: 1 / x),
    ],
)
def test_unary_operators(op, plain):
    data = X + (2.25 if op is nl.rsqrt else 0.25)
    close(
        call(nisa.tensor_scalar, dst=Out((4, 12)), data=data, op0=op, operand0=0.0),
        each(plain, data),
    )


@pytest.mark.parametrize(("reverse0", "reverse1"), list(itertools.product([False, True], repeat=2)))
def test_two_stages_and_their_reversal(reverse0, reverse1):
    def plain(x, first, second):
        middle = first - x if reverse0 else x - first
        return second - middle if reverse1 else middle - second

    common = {
        "dst": Out((4, 12)),
        "data": X,
        "op0": nl.subtract,
        "operand0": COLUMN,
        "op1": nl.subtract,
        "reverse0": reverse0,
        "reverse1": reverse1,
    }
    same(call(nisa.tensor_scalar, **common, operand1=3.0), each(plain, X, COLUMN, 3))
    same(
        call(nisa.scalar_tensor_tensor, **common, operand1=Y, dtype=nl.float32),
        each(plain, X, COLUMN, Y),
    )


def test_a_clamp_may_leave_out_its_first_operator():
    result = call(
        nisa.tensor_scalar,
        dst=Out((4, 12)),
        data=X,
        op0=None,
        operand0=None,
        op1=nl.maximum,
        operand1=0.5,
    )
    same(result, each(max, X, 0.5))


def test_operands_may_differ_in_rank_and_ufuncs_are_tokens():
    result = call(
        nisa.tensor_tensor, dst=Out((4, 2, 6)), data1=X.reshape(4, 3, 4), data2=Y, op=np.add
    )
    same(result.reshape(4, 12), X + Y)


def test_stages_run_in_float32_and_round_once():
    data = np.float16([[2048, 60000]])
    result = call(
        nisa.tensor_scalar,
        dst=Out((1, 2), nl.float16),
        data=data,
        op0=nl.add,
        operand0=10001.0,
        op1=nl.subtract,
        operand1=9999.0,
    )
    same(result, [[2050, 60000]])


def test_power_and_reciprocal():
    base = np.abs(X) + 1
    close(
        call(nisa.tensor_tensor, dst=Out((4, 12)), data1=base, data2=Y, op=nl.power),
        each(pow, base, Y),
    )
    same(
        call(nisa.reciprocal, dst=Out((1, 4)), data=np.int8([[2, -4, 0, 1]])),
        [[0.5, -0.25, math.inf, 1]],
    )


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "maximum", "equal"])
def test_wide_integers_in_sbuf_are_exact_and_wrap(name):
    other = np.int32([[2**24, 3, 2**31 - 2]])
    result = call(
        nisa.tensor_tensor, dst=Out((1, 3), nl.int32), data1=BIG, data2=other, op=getattr(nl, name)
    )
    same(result, each(lambda x, y: (ARITHMETIC[name](x, y) + 2**31) % 2**32 - 2**31, BIG, other))


def test_integer_powers():
    result = call(
        nisa.tensor_tensor,
        dst=Out((1, 3), nl.int32),
        data1=np.int32([[3, -1, 5]]),
        data2=np.int32([[19, -3, -1]]),
        op=nl.power,
    )
    same(result, [[3**19, -1, 0]])


def test_an_integer_tile_as_operand_makes_address_arithmetic():
    result = call(
        nisa.tensor_scalar,
        dst=Out((1, 1), nl.int32),
        data=np.int32([[4097]]),
        op0=nl.multiply,
        operand0=4097,
        op1=nl.add,
        operand1=np.int32([[2]]),
        allow=["wrong-dtype"],  # a warning: the verifier is reported to refuse it
    )
    same(result, [[4097 * 4097 + 2]])


@pytest.mark.parametrize(
    "change", [{"engine": nisa.engine.vector}, {"dst": Out((1, 1), nl.int32, nl.psum)}]
)
def test_the_vector_engine_rounds_wide_integers_and_warns(change):
    arguments = {"dst": Out((1, 1), nl.int32), "data1": BIG[:, :1], "data2": np.int32([[0]])}
    result = attempt(nisa.tensor_tensor, **arguments | change, op=nl.add)
    same(result.outputs, [[2**24]])
    assert [each.code for each in result.diagnostics] == ["integer-precision"]
    assert "16777217 into 16777216" in result.diagnostics[0].message


@pytest.mark.parametrize(
    ("value", "op", "operand", "expected"),
    [
        (2**24, nl.add, 1, ["integer-precision?"]),
        (4097, nl.multiply, 4097, ["integer-precision?"]),
        (0, nl.less, 2**24 + 1, ["integer-precision?"]),
        (2**24, nl.add, 2, []),
        (2**20, nl.multiply, 1024, []),
    ],
)
def test_integer_precision_is_reported_only_when_bits_are_lost(value, op, operand, expected):
    assert (
        codes(
            nisa.tensor_scalar,
            dst=Out((1, 1), nl.int32),
            data=np.int32([[value]]),
            op0=op,
            operand0=operand,
        )
        == expected
    )


@pytest.mark.parametrize(("factor", "expected"), [(0.0, []), (1.0, ["uninitialized-read"])])
def test_a_written_zero_hides_garbage_even_when_it_became_infinite(factor, expected):
    def masked(dst, data, mask):
        nisa.reciprocal(data, data)
        nisa.tensor_tensor(dst, data, mask, nl.multiply)

    result = attempt(
        masked,
        dst=Out((1, 2)),
        data=Padded(np.float32([[4, 9]]), 1),
        mask=np.float32([[1, factor]]),
    )
    assert [each.code for each in result.diagnostics] == expected
    if not expected:
        same(result.outputs, [[0.25, 0]])


def test_a_large_integer_constant_is_only_a_float_to_a_float_tile():
    assert (
        codes(nisa.tensor_scalar, dst=Out((4, 12)), data=X, op0=nl.add, operand0=-999999999) == []
    )


def test_divide_is_refused_at_its_line_and_can_be_waived():
    def kernel(x):
        tile = load(x)
        nisa.tensor_scalar(tile, tile, nl.divide, 2.0)
        return store(tile)

    report = failure(kernel, X)
    assert (report.code, line_of(report)) == (
        "unsupported-on-device",
        "nisa.tensor_scalar(tile, tile, nl.divide, 2.0)",
    )
    assert "reciprocal" in report.help[0]
    same(run(kernel, X, allow=["unsupported-on-device"]), X / 2)


def test_a_compute_engine_cannot_start_at_any_partition():
    def kernel(start):
        tile = nl.zeros((128, 4), nl.float32)
        nisa.tensor_scalar(tile[:8], tile[:8], nl.add, tile[start : start + 8, :1])
        return store(tile)

    assert failure(kernel, 8).code == "start-partition"
    assert not launch(kernel, 32).diagnostics


@pytest.mark.parametrize(
    ("op0", "op1", "definition"),
    [
        ("bypass", None, lambda x: x),
        ("bypass", "bypass", lambda x: x),
        ("bypass", "add", lambda x: x + 5),
        ("multiply", "bypass", lambda x: x * 3),
        ("bypass", "bitwise_or", lambda x: x | 5),
        ("bitwise_and", "bypass", lambda x: x & 3),
    ],
)
def test_bypass_skips_a_stage_of_tensor_scalar(op0, op1, definition):
    data = np.arange(-6, 6, dtype=np.int32).reshape(2, 6)
    first = {"op0": getattr(nl, op0), "operand0": 3}
    second = {"op1": getattr(nl, op1), "operand1": 5} if op1 else {}
    actual = call(nisa.tensor_scalar, dst=Out((2, 6), nl.int32), data=data, **first, **second)
    same(actual, each(definition, data))
