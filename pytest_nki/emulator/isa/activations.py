"""Activation functions, with their scaling before and their reduction after."""

import math
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic.activations import ACTIVATIONS, VALID_MAGNITUDES, prelu
from pytest_nki.emulator.arithmetic.operators import OPERATORS, Operator, operators_named
from pytest_nki.emulator.checks.definedness import Undefined, either, selected
from pytest_nki.emulator.checks.operands import check_dtype
from pytest_nki.emulator.findings import rule, warn
from pytest_nki.emulator.instruction import instruction, needs_generation
from pytest_nki.emulator.isa.accumulators import (
    ScalarAccumulator,
    VectorAccumulator,
    check_command,
)
from pytest_nki.emulator.isa.constants import reduce_cmd as Command
from pytest_nki.emulator.isa.elementwise import Step, evaluate
from pytest_nki.emulator.isa.engine_rules import (
    are_alike,
    broken_call,
    check_elementwise,
    check_limit,
    check_same_dtype,
    check_scalar_scatter,
    operator_among,
)
from pytest_nki.emulator.isa.lanes import (
    Lanes,
    check_column,
    check_exact,
    combine,
    in_float64,
    may_have_rounded,
    read_floats,
    read_scalar,
    stays_integer,
    write_floats,
)
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.state import current_core

__all__ = ["activate2", "activation", "activation_reduce", "exponential"]

_IDLE = Command.idle
_ADD, _SUBTRACT, _MULTIPLY, _BYPASS, _PRELU = (
    OPERATORS[name] for name in ("add", "subtract", "multiply", "bypass", "prelu")
)
_FUNCTIONS = frozenset(OPERATORS[name] for name in ACTIVATIONS)
_SCALAR_COMMANDS = (_IDLE, Command.reset, Command.reduce, Command.reset_reduce)
_VECTOR_COMMANDS = (_IDLE, Command.reset_reduce, Command.reduce, Command.load_reduce)
_KEEP_INTEGERS = operators_named("abs copy relu square")
_SUM = operators_named("add")
_ACTIVATE2_REDUCTIONS = operators_named("add maximum minimum abs_max abs_min")
_ACTIVATE2_FIRST = operators_named("multiply add subtract bypass")
_ACTIVATE2_SECOND = operators_named("add subtract bypass")
_EXPONENTIAL_FLOATS = [
    dtypes.TYPES[name] for name in ("float8_e4m3", "float8_e5m2", "float16", "bfloat16", "float32")
]
_EXPONENTIAL_INTEGERS = [dtypes.int8, dtypes.int16, dtypes.int32, dtypes.uint8, dtypes.uint16]
# Range reduction in float32 overshoots a bound slightly, where the fit is still good.
_RANGE_MARGIN = 1.001


@instruction("scalar")
def activation(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    bias: Any = None,
    scale: Any = 1.0,
    reduce_op: Any = None,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: Command = _IDLE,
    name: str | None = None,
) -> None:
    results = _scale_and_activate(dst, op, data, bias, scale)
    if reduce_cmd is _IDLE and reduce_res is None:
        write_floats(dst, *results)
    else:
        _reduce_and_write(dst, results, reduce_op, _SUM, reduce_res, reduce_cmd)


@instruction("scalar")
def activation_reduce(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    reduce_op: Any,
    reduce_res: NkiTensor | None,
    bias: Any = None,
    scale: Any = 1.0,
    name: str | None = None,
) -> None:
    results = _scale_and_activate(dst, op, data, bias, scale)
    _reduce_and_write(dst, results, reduce_op, _SUM, reduce_res, Command.reset_reduce)


@instruction("scalar", since=4)
def activate2(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    imm0: Any,
    imm1: Any,
    op0: Any,
    op1: Any,
    relu_param: Any = 0.0,
    reverse0: bool = False,
    reverse1: bool = False,
    reduce_op: Any = None,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: Command = _IDLE,
    name: str | None = None,
) -> None:
    function = _checked_function(dst, op, data)
    first = operator_among("op0", op0, _ACTIVATE2_FIRST)
    second = operator_among("op1", op1, _ACTIVATE2_SECOND)
    if second is not _BYPASS and first is not _MULTIPLY:
        rule(
            "unsupported-on-device",
            f"activate2 cannot do {first} then {second}",
            "only nl.multiply may be followed by a second operator",
        )
    if (reverse0 and first is _BYPASS) or (reverse1 and second is _BYPASS):
        broken_call("nl.bypass has no operands to reverse")
    if isinstance(imm0, NkiTensor) and isinstance(imm1, NkiTensor):
        check_same_dtype(imm0=imm0, imm1=imm1)

    steps: list[Step] = []
    if first is not _BYPASS:
        steps.append((first, read_scalar("imm0", imm0, data, any_dtype=True), reverse0))
    if second is not _BYPASS:
        steps.append((second, read_scalar("imm1", imm1, data, any_dtype=True), reverse1))
    if function is _PRELU:
        values, undefined = evaluate(read_floats(data), steps)
        slope, slope_undefined = read_scalar("relu_param", relu_param, data, any_dtype=True)
        undefined = either(undefined, selected(values < 0, slope_undefined, None))
        results: Lanes = prelu(values, slope), undefined
    else:
        results = _evaluated(dst, data, steps, function)
    _reduce_and_write(dst, results, reduce_op, _ACTIVATE2_REDUCTIONS, reduce_res, reduce_cmd)


@instruction("vector", since=4)
def exponential(
    dst: NkiTensor,
    src: NkiTensor,
    max_value: Any = 0.0,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: Command = _IDLE,
    reduce_init: Any = 0.0,
    name: str | None = None,
) -> None:
    check_elementwise(dst=dst, src=src)
    check_dtype("dst", dst, [*_EXPONENTIAL_FLOATS, *_EXPONENTIAL_INTEGERS, dtypes.tfloat32])
    check_dtype("src", src, [*_EXPONENTIAL_FLOATS, *_EXPONENTIAL_INTEGERS, dtypes.uint32])
    check_limit("dimensions", max(len(dst.shape), len(src.shape)), 2, 4)
    check_command(reduce_cmd, _VECTOR_COMMANDS)
    if reduce_res is not None:
        check_column("reduce_res", reduce_res, src)
        check_dtype("reduce_res", reduce_res, [*_EXPONENTIAL_FLOATS, dtypes.tfloat32])
    if reduce_cmd is not Command.load_reduce and reduce_init not in (None, 0):
        broken_call("`reduce_init` counts only with reduce_cmd.load_reduce")
    loaded = read_scalar("reduce_init", 0.0 if reduce_init is None else reduce_init, src)

    values, undefined = combine(
        _SUBTRACT, read_floats(src), read_scalar("max_value", max_value, src)
    )
    results = np.exp(values), undefined
    total = current_core().part(VectorAccumulator).run(reduce_cmd, _ADD, results, loaded)
    write_floats(dst, *results)
    if reduce_res is not None:
        write_floats(reduce_res, *total)


def _checked_function(dst: NkiTensor, op: Any, data: NkiTensor) -> Operator:
    if not are_alike(dst, data):
        check_elementwise(dst=dst, data=data)
    if dst.dynamic is not None:
        check_scalar_scatter(dst)
    function = operator_among("op", op, _FUNCTIONS)
    if function is _PRELU:  # Source: the NKI 0.4 release notes.
        needs_generation(4, "nl.prelu")
    return function


def _scale_and_activate(dst: NkiTensor, op: Any, data: NkiTensor, bias: Any, scale: Any) -> Lanes:
    function = _checked_function(dst, op, data)
    steps: list[Step] = []
    if scale is not None and (type(scale) is not float or scale != 1.0):
        steps.append((_MULTIPLY, read_scalar("scale", scale, data), False))
    if bias is not None:
        _check_bias(function, bias)
        steps.append((_ADD, read_scalar("bias", bias, data, any_dtype=True), False))
    return _evaluated(dst, data, steps, function)


def _evaluated(dst: NkiTensor, data: NkiTensor, steps: list[Step], function: Operator) -> Lanes:
    source = read_floats(data)
    values, undefined = evaluate(source, steps) if steps else source
    if function.name in VALID_MAGNITUDES:
        _check_range(function, values, undefined)
    activate = ACTIVATIONS[function.name]
    values = activate(values)
    if dst.dtype.is_integer and function in _KEEP_INTEGERS and may_have_rounded(data, values):
        check_exact((values, undefined), activate(evaluate(in_float64(source), steps)[0]))
    return values, undefined


def _check_bias(function: Operator, bias: Any) -> None:
    """Source: activation, and "NKI Engine Selection" for the reciprocal."""
    if not isinstance(bias, NkiTensor):
        if not current_core().legacy:
            needs_generation(3, "a constant `bias` (rather than a tile)")
    elif bias.dtype is dtypes.tfloat32:
        rule("wrong-dtype", "the `bias` of an activation cannot be tfloat32")
    if function.name == "reciprocal":
        needs_generation(3, "nl.reciprocal with a `bias`")


def _check_range(function: Operator, values: Array, undefined: Undefined) -> None:
    """Zeros and infinities pass: padding is full of them, and they have exact answers."""
    lowest, highest = VALID_MAGNITUDES[function.name]
    magnitudes = np.abs(values)
    if lowest <= magnitudes.min() and magnitudes.max() <= highest:
        return
    too_small = (magnitudes < lowest) & (magnitudes > 0)
    outside = too_small | (magnitudes > highest * _RANGE_MARGIN) & (magnitudes < math.inf)
    if undefined is not None:
        outside &= undefined == 0
    if outside.any() and not current_core().rehearsing:
        warn(
            "unsupported-on-device",
            f"the Scalar Engine's {function} gives invalid results for {values[outside][0]:.6g}: "
            f"it takes magnitudes from {lowest:.6g} to {highest:.6g}",
            "bring the input into that range first",
        )


def _reduce_and_write(
    dst: NkiTensor,
    results: Lanes,
    reduce_op: Any,
    reductions: frozenset[Operator],
    reduce_res: NkiTensor | None,
    command: Command,
) -> None:
    check_command(command, _SCALAR_COMMANDS)
    if reduce_res is not None:
        check_column("reduce_res", reduce_res, dst)
    needs_operator = reduce_op is not None or command in (Command.reduce, Command.reset_reduce)
    operator = operator_among("reduce_op", reduce_op, reductions) if needs_operator else _ADD
    accumulator = current_core().part(ScalarAccumulator)
    total = accumulator.run(command, operator, results, of_integers=stays_integer(dst, reduce_res))
    write_floats(dst, *results)
    if reduce_res is not None:
        write_floats(reduce_res, *total)
