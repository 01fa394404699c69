"""Instructions whose result has the shape of their operands."""

from typing import Any

from pytest_nki.emulator.api.legacy.mapping import Masked
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.enums import reduce_cmd as Command
from pytest_nki.emulator.isa import activations, elementwise, random_numbers, reductions, scans

__all__ = [
    "activation",
    "activation_reduce",
    "dropout",
    "reciprocal",
    "scalar_tensor_tensor",
    "tensor_scalar",
    "tensor_scalar_cumulative",
    "tensor_scalar_reduce",
    "tensor_tensor",
    "tensor_tensor_scan",
]


def activation(
    op: Any,
    data: Any,
    *,
    bias: Any = None,
    scale: Any = 1.0,
    reduce_op: Any = None,
    reduce_res: Any = None,
    reduce_cmd: Command = Command.idle,
    mask: Any = None,
    dtype: Any = None,
    **hints: Any,
) -> NkiTensor:
    return Masked(
        activations.activation,
        {"data": data},
        mask,
        elementwise=reduce_cmd is Command.idle,
        op=op,
        bias=bias,
        scale=scale,
        reduce_op=reduce_op,
        reduce_res=reduce_res,
        reduce_cmd=reduce_cmd,
    ).result(dtype)


def activation_reduce(
    op: Any, data: Any, *, reduce_op: Any, reduce_res: Any, **rest: Any
) -> NkiTensor:
    command = Command.reset_reduce
    return activation(
        op, data, reduce_op=reduce_op, reduce_res=reduce_res, reduce_cmd=command, **rest
    )


def reciprocal(data: Any, *, dtype: Any = None, mask: Any = None, **hints: Any) -> NkiTensor:
    return Masked(elementwise.reciprocal, {"data": data}, mask).result(dtype)


def dropout(
    data: Any, prob: Any, *, mask: Any = None, dtype: Any = None, **hints: Any
) -> NkiTensor:
    return Masked(random_numbers.dropout, {"data": data}, mask, prob=prob).result(dtype)


def tensor_tensor(
    data1: Any,
    data2: Any,
    op: Any,
    *,
    dtype: Any = None,
    mask: Any = None,
    engine: Engine = Engine.unknown,
    **hints: Any,
) -> NkiTensor:
    tiles = {"data1": data1, "data2": data2}
    return Masked(elementwise.tensor_tensor, tiles, mask, op=op, engine=engine).result(dtype)


def tensor_scalar(
    data: Any,
    op0: Any,
    operand0: Any,
    reverse0: bool = False,
    op1: Any = None,
    operand1: Any = None,
    reverse1: bool = False,
    *,
    dtype: Any = None,
    mask: Any = None,
    engine: Engine = Engine.unknown,
    **hints: Any,
) -> NkiTensor:
    return Masked(
        elementwise.tensor_scalar,
        {"data": data},
        mask,
        op0=op0,
        operand0=operand0,
        reverse0=reverse0,
        op1=op1,
        operand1=operand1,
        reverse1=reverse1,
        engine=engine,
    ).result(dtype)


def scalar_tensor_tensor(
    *,
    data: Any,
    op0: Any,
    operand0: Any,
    op1: Any,
    operand1: Any,
    reverse0: bool = False,
    reverse1: bool = False,
    dtype: Any = None,
    mask: Any = None,
    **hints: Any,
) -> NkiTensor:
    return Masked(
        elementwise.scalar_tensor_tensor,
        {"data": data, "operand1": operand1},
        mask,
        op0=op0,
        operand0=operand0,
        op1=op1,
        reverse0=reverse0,
        reverse1=reverse1,
    ).result(dtype)


def tensor_scalar_reduce(
    *,
    data: Any,
    op0: Any,
    operand0: Any,
    reduce_op: Any,
    reduce_res: Any,
    reverse0: bool = False,
    dtype: Any = None,
    mask: Any = None,
    **hints: Any,
) -> NkiTensor:
    return Masked(
        reductions.tensor_scalar_reduce,
        {"data": data},
        mask,
        op0=op0,
        operand0=operand0,
        reduce_op=reduce_op,
        reduce_res=reduce_res,
        reverse0=reverse0,
    ).result(dtype)


def tensor_tensor_scan(
    data0: Any,
    data1: Any,
    initial: Any,
    op0: Any,
    op1: Any,
    reverse0: bool = False,
    reverse1: bool = False,
    *,
    dtype: Any = None,
    mask: Any = None,
    **hints: Any,
) -> NkiTensor:
    return Masked(
        scans.tensor_tensor_scan,
        {"data0": data0, "data1": data1},
        mask,
        elementwise=False,
        initial=initial,
        op0=op0,
        op1=op1,
        reverse0=reverse0,
        reverse1=reverse1,
    ).result(dtype)


def tensor_scalar_cumulative(
    *,
    src: Any,
    dst: Any,
    op0: Any,
    op1: Any,
    imm0: Any,
    imm1: Any = None,
    reduce_cmd: Command = Command.reset_reduce,
    mask: Any = None,
    **hints: Any,
) -> None:
    Masked(
        scans.tensor_scalar_cumulative,
        {"dst": dst, "src": src},
        mask,
        elementwise=False,
        op0=op0,
        op1=op1,
        imm0=imm0,
        imm1=imm1,
        reduce_cmd=reduce_cmd,
    ).in_place()
