"""Activation functions, with their scaling before and their reduction after."""

from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic.activations import ACTIVATIONS, VALID_MAGNITUDES, prelu
from pytest_nki.emulator.arithmetic.operators import OPERATORS, Operator, operators_named
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.enums import reduce_cmd as Command
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.accumulators import Accumulator, check_command
from pytest_nki.emulator.isa.lanes import (
    Stage,
    combine,
    evaluate,
    read_floats,
    read_scalar,
    write_floats,
)
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.flows import ELEMENTWISE, INSPECT, UNMARKED
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import ABSENT, Operand, Value, draft, runs_on, step, takes
from pytest_nki.emulator.rules.engines import (
    broken_call,
    check_column,
    check_elementwise,
    check_gpsimd_reaches,
    check_limit,
    check_same_dtype,
    check_scalar_scatter,
)
from pytest_nki.emulator.rules.operands import check_dtype, check_member
from pytest_nki.emulator.rules.operators import operator_among
from pytest_nki.emulator.sanitizers.precision import range_check_for
from pytest_nki.emulator.state.findings import rule
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import (
    is_held_to,
)

__all__ = ["activate2", "activation", "activation_reduce", "exponential"]

_IDLE = Command.idle
_ADD, _SUBTRACT, _MULTIPLY, _BYPASS, _PRELU = (
    OPERATORS[name] for name in ("add", "subtract", "multiply", "bypass", "prelu")
)
_FUNCTIONS = frozenset(OPERATORS[name] for name in ACTIVATIONS)
# Source: "Supported Activation Functions". On GpSimd, each is valid for all inputs.
_ON_GPSIMD = ("exp", "log", "log1p", "rsqrt", "sigmoid", "silu", "softplus", "sqrt")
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


@instruction("scalar")
def activation(
    dst: Operand,
    op: Any,
    data: Operand,
    bias: Any = None,
    scale: Any = 1.0,
    reduce_op: Any = None,
    reduce_res: Operand | None = None,
    reduce_cmd: Command = _IDLE,
    engine: Engine = Engine.scalar,
    name: str | None = None,
) -> None:
    reduces = reduce_cmd is not _IDLE or reduce_res is not None
    since = 4 if is_held_to(releases.ACTIVATION_ON_GPSIMD_NEEDS_TRN3) else 3
    _choose_engine(engine, since, reduces, dst, data)
    results = _scale_and_activate(dst, op, data, bias, scale)
    if not reduces:
        write_floats(dst, results)
    else:
        _reduce_and_write(dst, results, reduce_op, _SUM, reduce_res, reduce_cmd)
    takes(costs.reducing, reduce_res is not None, data, dst)


@instruction("scalar")
def activation_reduce(
    dst: Operand,
    op: Any,
    data: Operand,
    reduce_op: Any,
    reduce_res: Operand | None,
    bias: Any = None,
    scale: Any = 1.0,
    name: str | None = None,
) -> None:
    results = _scale_and_activate(dst, op, data, bias, scale)
    _reduce_and_write(dst, results, reduce_op, _SUM, reduce_res, Command.reset_reduce)
    takes(costs.reducing, reduce_res is not None, data, dst)


@instruction("scalar", since=4)
def activate2(
    dst: Operand,
    op: Any,
    data: Operand,
    imm0: Any,
    imm1: Any,
    op0: Any,
    op1: Any,
    relu_param: Any = 0.0,
    reverse0: bool = False,
    reverse1: bool = False,
    reduce_op: Any = None,
    reduce_res: Operand | None = None,
    reduce_cmd: Command = _IDLE,
    engine: Engine = Engine.scalar,
    name: str | None = None,
) -> None:
    _choose_engine(engine, 4, reduce_cmd is not _IDLE or reduce_res is not None, dst, data)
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
    if isinstance(imm0, Operand) and isinstance(imm1, Operand):
        check_same_dtype(imm0=imm0, imm1=imm1)

    stages: list[Stage] = []
    if first is not _BYPASS:
        stages.append((first, read_scalar("imm0", imm0, data, any_dtype=True), reverse0))
    if second is not _BYPASS:
        stages.append((second, read_scalar("imm1", imm1, data, any_dtype=True), reverse1))
    if function is _PRELU:
        values = evaluate(read_floats(data), stages)
        slope = read_scalar("relu_param", relu_param, data, any_dtype=True)
        is_negative = step(UNMARKED, lambda each: each < 0, values)
        results = lanes.select(is_negative, step(ELEMENTWISE, prelu, values, slope), values)
    else:
        results = _evaluated(dst, data, stages, function)
    _reduce_and_write(dst, results, reduce_op, _ACTIVATE2_REDUCTIONS, reduce_res, reduce_cmd)
    takes(costs.reducing, reduce_res is not None, data, dst)


@instruction("vector", since=4)
def exponential(
    dst: Operand,
    src: Operand,
    max_value: Any = 0.0,
    reduce_res: Operand | None = None,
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

    shifted = combine(_SUBTRACT, read_floats(src), read_scalar("max_value", max_value, src))
    results = step(ELEMENTWISE, np.exp, shifted)
    total = Accumulator("vector", src.shape[0]).run(reduce_cmd, _ADD, results, loaded)
    write_floats(dst, results)
    if reduce_res is not None:
        write_floats(reduce_res, total)
    takes(costs.four_at_once, src, dst)


def _choose_engine(engine: Any, since: int, reduces: bool, dst: Operand, data: Operand) -> None:
    """``since`` is the first generation whose GpSimd Engine has this instruction."""
    if engine is Engine.scalar or isinstance(engine, str):  # Until NKI 0.6, `name` stood here.
        return
    check_member("engine", engine, Engine)
    if engine is not Engine.gpsimd:
        rule("unsupported-on-device", f"an activation runs on scalar or gpsimd, not {engine.name}")
        return
    needs_generation(since, "an activation on the GpSimd Engine")
    runs_on(engine)
    check_gpsimd_reaches(dst=dst, data=data)
    if reduces:
        rule("unsupported-on-device", "only the Scalar Engine can reduce in an activation")


def _checked_function(dst: Operand, op: Any, data: Operand) -> Operator:
    check_elementwise(dst=dst, data=data)
    check_scalar_scatter(dst)
    function = operator_among("op", op, _FUNCTIONS)
    on_gpsimd = draft().engine == "gpsimd"
    if on_gpsimd and function.name not in _ON_GPSIMD:
        listed = ", ".join(f"nl.{name}" for name in _ON_GPSIMD)
        rule("unsupported-on-device", f"the GpSimd Engine has no {function}, only {listed}")
    if function.name == "log1p" and not on_gpsimd:
        help = "call nisa.activation with engine=nisa.engine.gpsimd"
        rule("unsupported-on-device", "only the GpSimd Engine has nl.log1p", help)
    return function


def _scale_and_activate(dst: Operand, op: Any, data: Operand, bias: Any, scale: Any) -> Value:
    function = _checked_function(dst, op, data)
    stages: list[Stage] = []
    if scale is not None and (type(scale) is not float or scale != 1.0):
        stages.append((_MULTIPLY, read_scalar("scale", scale, data), False))
    if bias is not None:
        _check_bias(function, bias)
        stages.append((_ADD, read_scalar("bias", bias, data, any_dtype=True), False))
    return _evaluated(dst, data, stages, function)


def _evaluated(dst: Operand, data: Operand, stages: list[Stage], function: Operator) -> Value:
    source = read_floats(data)
    since = len(draft().steps)
    values = evaluate(source, stages)
    if function.name in VALID_MAGNITUDES and draft().engine != "gpsimd":
        step(INSPECT, range_check_for(function), values)
    results = step(ELEMENTWISE, ACTIVATIONS[function.name], values)
    if dst.dtype.is_integer and data.dtype.is_integer and function in _KEEP_INTEGERS:
        lanes.check_integer_results(results, source, since=since)
    return results


def _check_bias(function: Operator, bias: Any) -> None:
    """Source: activation, and "NKI Engine Selection" for the reciprocal."""
    if not isinstance(bias, Operand):
        # Devices contradict the reference here: nl.copy takes a constant, and only a constant.
        if not (current_core().legacy or function.name == "copy"):
            needs_generation(3, "a constant `bias` (rather than a tile)")
    elif bias.dtype is dtypes.tfloat32:
        rule("wrong-dtype", "the `bias` of an activation cannot be tfloat32")
    if function.name == "reciprocal":
        needs_generation(3, "nl.reciprocal with a `bias`")


def _reduce_and_write(
    dst: Operand,
    results: Value,
    reduce_op: Any,
    reductions: frozenset[Operator],
    reduce_res: Operand | None,
    command: Command,
) -> None:
    check_command(command, _SCALAR_COMMANDS)
    if reduce_res is not None:
        check_column("reduce_res", reduce_res, dst)
    needs_operator = reduce_op is not None or command in (Command.reduce, Command.reset_reduce)
    operator = operator_among("reduce_op", reduce_op, reductions) if needs_operator else _ADD
    of_integers = reduce_res is not None and reduce_res.dtype.is_integer and dst.dtype.is_integer
    total = Accumulator("scalar", dst.shape[0]).run(command, operator, results, ABSENT, of_integers)
    write_floats(dst, results)
    if reduce_res is not None:
        write_floats(reduce_res, total)
