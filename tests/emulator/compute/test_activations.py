import math
from functools import reduce

import numpy as np
import pytest

from tests.emulator.compute.harness import (
    ARITHMETIC,
    Out,
    Psum,
    attempt,
    call,
    close,
    codes,
    each,
    halves,
    same,
)
from tests.emulator.support import nisa, nl

X, SCALE, BIAS = halves(4, 6), halves(4, 1, seed=1), halves(4, 1, seed=2)
COMMAND = nisa.reduce_cmd


def sums(rows):
    return [[math.fsum(row)] for row in rows]


def test_scale_then_bias_then_function_then_sum():
    expected = each(lambda x, scale, bias: math.exp(x * scale + bias), X, SCALE, BIAS)
    common = {
        "dst": Out((4, 2, 3)),
        "op": nl.exp,
        "data": Psum(X),
        "scale": SCALE,
        "bias": BIAS.astype(np.float16),
        "reduce_op": nl.add,
        "reduce_res": Out((4, 1)),
    }
    for values, total in (
        call(nisa.activation, **common, reduce_cmd=COMMAND.reset_reduce),
        call(nisa.activation_reduce, **common),
    ):
        close(values.reshape(4, 6), expected)
        close(total, sums(expected))


@pytest.mark.parametrize(
    ("commands", "times"),
    [
        ("reset_reduce reduce reduce", 3),
        ("reset_reduce idle reduce", 2),
        ("reset_reduce reset", 0),
        ("reset reduce idle", 1),
        ("reset_reduce reset_reduce", 1),
    ],
)
def test_the_registers_persist_between_instructions(commands, times):
    def chain(data, total):
        scratch, other = nl.empty_like(data), nl.empty_like(total)
        for command in commands.split():
            nisa.activation(scratch, nl.copy, data, reduce_op=nl.add, reduce_cmd=COMMAND[command])
            nisa.tensor_scalar_reduce(scratch, data, nl.add, 5.0, nl.add, other)
        nisa.activation(scratch, nl.copy, data, reduce_res=total)

    same(call(chain, data=X, total=Out((4, 1))), np.multiply(sums(X), times))


def test_reducing_without_a_reset_reads_garbage():
    assert codes(
        nisa.activation,
        dst=Out((4, 6)),
        op=nl.exp,
        data=X,
        reduce_op=nl.add,
        reduce_res=Out((4, 1)),
        reduce_cmd=COMMAND.reduce,
    ) == ["uninitialized-read"]


def test_the_sum_is_taken_before_the_cast_and_survives_aliasing():
    def aliased(dst, data):
        nisa.activation_reduce(dst, nl.copy, data, nl.add, dst[:, :1])

    same(
        call(aliased, dst=Out((1, 4), nl.int8), data=np.full((1, 4), 0.5, np.float32)),
        [[2, 0, 0, 0]],
    )


def test_sin_leaves_its_range_as_the_hardware_does():
    result = attempt(nisa.activation, dst=Out((1, 3)), op=nl.sin, data=np.float32([[9, -9, 3]]))
    np.testing.assert_allclose(result.outputs, [[27.65, -27.65, math.sin(3)]], atol=0.005)
    assert [(each.code, each.severity) for each in result.diagnostics] == [
        ("unsupported-on-device", "warning")
    ]


@pytest.mark.parametrize(
    ("op", "inside", "outside"),
    [
        (nl.log, 1e-19, 1e-20),
        (nl.arctan, -1.5, -1.6),
        (nl.reciprocal, 4e12, 5e12),
        (nl.sqrt, 0, 1e-36),
        (nl.rsqrt, math.inf, 1e30),
    ],
)
def test_inputs_outside_the_valid_range_are_warned_of(op, inside, outside):
    for value, expected in ((inside, []), (outside, ["unsupported-on-device?"])):
        assert (
            codes(nisa.activation, dst=Out((1, 1)), op=op, data=np.float32([[value]])) == expected
        )


@pytest.mark.parametrize(
    "pair",
    [
        "multiply add",
        "multiply subtract",
        "multiply bypass",
        "add bypass",
        "subtract bypass",
        "bypass bypass",
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_activate2_pipeline(pair, reverse):
    names = pair.split()

    def plain(value, imm0, slope):
        for name, imm in zip(names, (imm0, 0.5), strict=True):
            if name != "bypass":
                value = ARITHMETIC[name](imm, value) if reverse else ARITHMETIC[name](value, imm)
        return value if value >= 0 else value * slope

    result = call(
        nisa.activate2,
        dst=Out((4, 6)),
        op=nl.prelu,
        data=X,
        imm0=SCALE,
        imm1=0.5,
        op0=getattr(nl, names[0]),
        op1=getattr(nl, names[1]),
        relu_param=BIAS,
        reverse0=reverse and names[0] != "bypass",
        reverse1=reverse and names[1] != "bypass",
    )
    same(result, each(plain, X, SCALE, BIAS))


@pytest.mark.parametrize("name", ["add", "maximum", "minimum", "abs_max", "abs_min"])
def test_activate2_reductions(name):
    _, total = call(
        nisa.activate2,
        dst=Out((4, 6)),
        op=nl.copy,
        data=X,
        imm0=0.0,
        imm1=0.0,
        op0=nl.bypass,
        op1=nl.bypass,
        reduce_op=getattr(nl, name),
        reduce_res=Out((4, 1)),
        reduce_cmd=COMMAND.reset_reduce,
    )
    same(total, [[reduce(ARITHMETIC[name], row)] for row in X.tolist()])


def test_exponential_loads_and_continues_its_sum():
    def twice(dst, total, src, largest):
        nisa.exponential(dst, src, largest, None, COMMAND.load_reduce, 10.0)
        nisa.exponential(dst, src, largest, total, COMMAND.reduce)

    values, total = call(twice, dst=Out((4, 6)), total=Out((4, 1)), src=X, largest=BIAS)
    expected = each(lambda x, largest: math.exp(x - largest), X, BIAS)
    close(values, expected)
    close(total, 10 + 2 * np.array(sums(expected)))


def test_an_idle_vector_instruction_spoils_the_registers():
    def interrupted(dst, total, src):
        for command in (COMMAND.reset_reduce, COMMAND.idle, COMMAND.reduce):
            nisa.exponential(dst, src, reduce_res=total, reduce_cmd=command)

    assert codes(interrupted, dst=Out((4, 6)), total=Out((4, 1)), src=X) == ["uninitialized-read"]
