"""The table of engines, operators and dtypes. Each refusal has a twin that is clean."""

import numpy as np
import pytest

from tests.emulator.compute.harness import Out, Psum, call, codes
from tests.emulator.support import nisa, nl

GPSIMD = nisa.engine.gpsimd
FLOATS = np.full((4, 8), 4, np.float32)
INTS = FLOATS.astype(np.int32)
REFUSED = ["unsupported-on-device"]


@pytest.mark.parametrize(
    ("device", "data", "op", "expected"),
    [
        ("trn1", FLOATS, nl.add, REFUSED),
        ("inf2", INTS, nl.maximum, REFUSED),
        ("inf2", INTS, nl.less, REFUSED),
        ("inf2", INTS.astype(np.int16), nl.add, REFUSED),
        ("inf2", INTS, nl.subtract, []),
        ("inf2", INTS, nl.bitwise_and, []),
        ("inf2", FLOATS, nl.power, []),
        ("trn2", FLOATS, nl.multiply, []),
        ("trn2", FLOATS, nl.equal, ["unsupported-on-device?"]),
        ("trn2", INTS, nl.equal, []),
    ],
)
def test_tensor_tensor_on_gpsimd(device, data, op, expected):
    operands = {"dst": Out(data.shape, data.dtype), "data1": data, "data2": data}
    assert codes(nisa.tensor_tensor, **operands, op=op, engine=GPSIMD, device=device) == expected


@pytest.mark.parametrize(("device", "expected"), [("trn1", ["integer-precision?"]), ("trn2", [])])
def test_the_first_generation_compares_wide_integers_as_floats(device, expected):
    large = np.full((4, 8), 2**24 + 1, np.int32)
    operands = {"dst": Out((4, 8), nl.int32), "data1": large, "data2": INTS}
    assert codes(nisa.tensor_tensor, **operands, op=nl.maximum, device=device) == expected


@pytest.mark.parametrize(
    ("device", "op", "bias", "expected"),
    [
        ("trn1", nl.copy, FLOATS[:, :1], REFUSED),
        ("trn1", nl.copy, 4.0, []),
        ("trn1", nl.relu, FLOATS[:, :1], []),
        ("trn1", nl.log, 4.0, REFUSED),
        ("trn2", nl.copy, FLOATS[:, :1], []),
        ("trn2", nl.log, 4.0, []),
    ],
)
def test_the_bias_of_an_activation(device, op, bias, expected):
    operands = {"dst": Out((4, 8)), "data": FLOATS, "bias": bias}
    assert codes(nisa.activation, **operands, op=op, device=device) == expected


def test_the_copy_activation_adds_its_constant_on_trn1():
    result = call(
        nisa.activation, dst=Out((4, 8)), op=nl.copy, data=FLOATS, bias=3.0, device="trn1"
    )
    assert (result == 7).all()


WITH_SCALARS = {
    "tensor_scalar": lambda dst, x, op, k: nisa.tensor_scalar(dst, x, op, k),
    "second operator": lambda dst, x, op, k: nisa.tensor_scalar(dst, x, nl.add, 0.0, False, op, k),
    "scalar_tensor_tensor": lambda dst, x, op, k: nisa.scalar_tensor_tensor(
        dst, x, op, k, nl.add, nl.zeros(x.shape, nl.float32)
    ),
    "tensor_scalar_reduce": lambda dst, x, op, k: nisa.tensor_scalar_reduce(dst, x, op, k, nl.add),
    "tensor_scalar_cumulative": lambda dst, x, op, k: nisa.tensor_scalar_cumulative(
        dst, x, op, nl.add, k
    ),
}


@pytest.mark.parametrize("function", WITH_SCALARS.values(), ids=list(WITH_SCALARS))
@pytest.mark.parametrize(("op", "k"), [(nl.rsqrt, 0.0), (nl.power, 2.0)])
def test_an_operator_of_gpsimd_cannot_reach_psum(function, op, k):
    assert codes(function, dst=Out((4, 8)), x=Psum(FLOATS), op=op, k=k) == ["wrong-buffer"]
    assert codes(function, dst=Out((4, 8)), x=FLOATS, op=op, k=k) == []


@pytest.mark.parametrize(("dtype", "expected"), [(nl.uint32, ["wrong-dtype"]), (nl.int32, [])])
def test_a_bitwise_tensor_scalar_keeps_the_dtype(dtype, expected):
    operands = {"dst": Out((4, 8), dtype), "data": INTS}
    assert codes(nisa.tensor_scalar, **operands, op0=nl.bitwise_and, operand0=7) == expected


@pytest.mark.parametrize(
    ("op", "operand", "expected"),
    [
        (nl.multiply, INTS[:, :1], ["wrong-dtype?"]),
        (nl.equal, INTS[:, :1], ["wrong-dtype"]),
        (nl.multiply, FLOATS[:, :1], []),
        (nl.multiply, 3, []),
    ],
)
def test_an_integer_tile_as_a_scalar_operand(op, operand, expected):
    operands = {"dst": Out((4, 8), nl.int32), "data": INTS, "operand0": operand}
    assert codes(nisa.tensor_scalar, **operands, op0=op) == expected


@pytest.mark.parametrize(
    ("data", "total", "expected"),
    [
        (INTS, nl.float32, ["wrong-dtype?"]),
        (FLOATS, nl.int32, ["wrong-dtype?"]),
        (FLOATS, nl.float32, []),
    ],
)
def test_tensor_scalar_reduce_wants_floats(data, total, expected):
    operands = {"dst": Out((4, 8)), "data": data, "reduce_res": Out((4, 1), total)}
    found = codes(
        nisa.tensor_scalar_reduce, **operands, op0=nl.equal, operand0=4.0, reduce_op=nl.add
    )
    assert found == expected
