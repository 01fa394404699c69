"""Element-wise operators on tiles and scalars."""

from collections.abc import Callable
from typing import Any

import numpy as np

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
from pytest_nki.emulator.machine.flows import ELEMENTWISE
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import (
    ABSENT,
    Operand,
    Value,
    draft,
    given,
    runs_on,
    step,
    takes,
    write,
)
from pytest_nki.emulator.memory.storage import PSUM, SBUF
from pytest_nki.emulator.rules.engines import (
    ARITHMETIC,
    BINARY_ARITHMETIC,
    BITVEC,
    MISSING_IN_HARDWARE,
    broken_call,
    check_column,
    check_direct,
    check_elementwise,
    check_gpsimd_reaches,
    check_scalar_scatter,
    choose_engine,
    report_both_in_psum,
)
from pytest_nki.emulator.rules.operators import ON_FIRST_GPSIMD, operator_among
from pytest_nki.emulator.rules.starts import check_inputs_start_together
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import current_core

__all__ = ["reciprocal", "scalar_tensor_tensor", "tensor_scalar", "tensor_tensor"]

_UNKNOWN = Engine.unknown
_POWER = OPERATORS["power"]
_BYPASS = OPERATORS["bypass"]
_BINARY = BINARY_ARITHMETIC | {each for each in BITVEC if not each.unary}
_ANY = ARITHMETIC | BITVEC | {_BYPASS}
_ADDRESS_OPERATORS = operators_named("add multiply")
_SCALAR_ENGINE_FORMS = (["multiply", "add"], ["multiply"], ["add"])


@instruction("vector")
def tensor_tensor(
    dst: Operand,
    data1: Operand,
    data2: Operand,
    op: Any,
    engine: Engine = _UNKNOWN,
    name: str | None = None,
) -> None:
    check_elementwise(dst=dst, data1=data1, data2=data2)
    check_direct(data2=data2)
    check_inputs_start_together(data1, data2)
    operator = operator_among("op", op, _BINARY)
    if data2.buffer is PSUM and data1.buffer is PSUM:
        report_both_in_psum("data1", "data2")
    if operator is _POWER:
        choose_engine(engine, [Engine.gpsimd])
        runs_on("gpsimd")
        check_gpsimd_reaches(dst=dst, data1=data1, data2=data2)
    elif engine is not _UNKNOWN:
        choose_engine(engine, [Engine.vector, Engine.gpsimd], dst=dst, data1=data1, data2=data2)

    if operator.kind == "bitvec":
        bits = combine(operator, lanes.read_bits("data1", data1), lanes.read_bits("data2", data2))
        lanes.write_bits(dst, bits)
    elif (
        dst.dtype.is_integer
        and operator not in MISSING_IN_HARDWARE
        and _is_exact(engine, dst, data1, data2)
    ):
        if operator in ON_FIRST_GPSIMD or current_core().generation > 2 or current_core().legacy:
            _in_integers(dst, data1, [(operator, _read_integers(data2), False)])
        else:
            # Trn1's GpSimd lacks the operator, so the work is done in float32. Stored baselines
            # count it under GpSimd, as the reference does.
            runs_on("gpsimd")
            _in_floats(dst, data1, [(operator, read_floats(data2), False)])
    else:
        _in_floats(dst, data1, [(operator, read_floats(data2), False)])
    takes(costs.tensor_tensor, op, dst, data1, data2)


@instruction("vector")
def tensor_scalar(
    dst: Operand,
    data: Operand,
    op0: Any,
    operand0: Any,
    reverse0: bool = False,
    op1: Any = None,
    operand1: Any = None,
    reverse1: bool = False,
    engine: Engine = _UNKNOWN,
    name: str | None = None,
) -> None:
    check_elementwise(dst=dst, data=data)
    # AWS's kernel library leaves op0 out for a clamp that has only its second bound.
    first = _BYPASS if op0 is None and op1 is not None else operator_among("op0", op0, _ANY)
    stages = [(first, "operand0", operand0, reverse0)]
    if op1 is not None:
        second = operator_among("op1", op1, _ANY)
        if first is _BYPASS:
            first, stages = second, []
        if second is not _BYPASS or not stages:
            stages.append((second, "operand1", operand1, reverse1))
        if second is not _BYPASS and (first.kind == "bitvec") != (second.kind == "bitvec"):
            refuse(
                "unsupported-on-device",
                f"tensor_scalar cannot mix bitwise and arithmetic operators: {first}, {second}",
                "use two instructions",
            )
    elif operand1 is not None:
        broken_call("`operand1` is given, but `op1` is not")
    if engine is not _UNKNOWN:
        _check_engine(engine, [stage[0] for stage in stages], dst, data)

    if first.kind == "bitvec":
        on_bits = [scalar_stage(*stage, data, lanes.read_scalar_bits) for stage in stages]
        lanes.write_bits(dst, evaluate(lanes.read_bits("data", data), on_bits))
    elif dst.dtype.is_integer and _is_address_arithmetic(engine, dst, data, stages):
        check_direct(dst=dst, data=data)
        _in_integers(dst, data, [scalar_stage(*stage, data, _integer_scalar) for stage in stages])
    else:
        _in_floats(dst, data, [scalar_stage(*stage, data) for stage in stages])
    takes(costs.copy_or_scale, engine is _UNKNOWN, data, dst)


@instruction("vector")
def scalar_tensor_tensor(
    dst: Operand,
    data: Operand,
    op0: Any,
    operand0: Any,
    op1: Any,
    operand1: Operand,
    reverse0: bool = False,
    reverse1: bool = False,
    reduce_cmd: Any = None,
    reduce_op: Any = None,
    reduce_res: Operand | None = None,
    name: str | None = None,
    *,
    dtype: Any = None,  # in no reference, but AWS's kernel library passes it; dst decides
) -> None:
    """It uses the accumulator only if one of the three `reduce_` arguments is given."""
    if isinstance(reduce_cmd, str):  # Until NKI 0.6, `name` stood here.
        reduce_cmd = None
    check_elementwise(dst=dst, data=data, operand1=operand1)
    check_direct(dst=dst, data=data, operand1=operand1)
    if data.buffer is PSUM and operand1.buffer is PSUM:
        report_both_in_psum("data", "operand1")
    first = operator_among("op0", op0, ARITHMETIC)
    second = operator_among("op1", op1, BINARY_ARITHMETIC)
    scaling = scalar_stage(first, "operand0", operand0, reverse0, data, _scalar_of_any_dtype)
    results = float_results(dst, data, [scaling, (second, read_floats(operand1), reverse1)])
    if any(each is not None for each in (reduce_cmd, reduce_op, reduce_res)):
        _sum_and_write(dst, results, reduce_cmd, reduce_op, reduce_res)
    else:
        write_floats(dst, results)
    takes(costs.scalar_tensor_tensor, op0, op1, dst, data, operand1)


@instruction("vector")
def reciprocal(dst: Operand, data: Operand, name: str | None = None) -> None:
    check_elementwise(dst=dst, data=data)
    check_direct(dst=dst, data=data)
    write_floats(dst, step(ELEMENTWISE, np.reciprocal, read_floats(data)))
    takes(costs.passes, 8, data, dst)


def float_results(dst: Operand, data: Operand, stages: list[Stage]) -> Value:
    """The stages in float32, with a warning if that rounds integers on their way to ``dst``."""
    source = read_floats(data)
    since = len(draft().steps)
    results = evaluate(source, stages)
    if dst.dtype.is_integer and data.dtype.is_integer:
        lanes.check_integer_results(results, source, since=since)
    return results


def _sum_and_write(
    dst: Operand, results: Value, command: Any, reduce_op: Any, reduce_res: Operand | None
) -> None:
    command = Command.reset_reduce if command is None else command
    check_command(command, (Command.reset_reduce, Command.reduce))
    add = OPERATORS["add"]
    operator_among("reduce_op", add if reduce_op is None else reduce_op, frozenset({add}))
    if reduce_res is not None:
        check_column("reduce_res", reduce_res, dst)
    total = Accumulator("vector", dst.shape[0]).run(command, add, results, ABSENT)
    write_floats(dst, results)
    if reduce_res is not None:
        write_floats(reduce_res, total)


def _in_floats(dst: Operand, data: Operand, stages: list[Stage]) -> None:
    write_floats(dst, float_results(dst, data, stages))


def _in_integers(dst: Operand, data: Operand, stages: list[Stage]) -> None:
    """GpSimd's native 32-bit arithmetic, which wraps around."""
    runs_on("gpsimd")
    stages = [(_INTEGER_POWER if each[0] is _POWER else each[0], *each[1:]) for each in stages]
    write(dst, lanes.converted(evaluate(_read_integers(data), stages), dst.numpy_dtype))


def _integer_power(base: Any, exponent: Any) -> Any:
    # NumPy refuses negative exponents, whose results are fractions unless the base is 1 or -1.
    return np.where((exponent >= 0) | (np.abs(base) == 1), base ** np.abs(exponent), 0)


_INTEGER_POWER = Operator("power", "arithmetic", _integer_power)


def _is_exact(engine: Engine, *tiles: Operand) -> bool:
    """Source: tensor_tensor, on the automatic dispatch of int32 and uint32 to GpSimd."""
    return engine in (_UNKNOWN, Engine.gpsimd) and all(
        lanes.is_wide_integer(tile) and tile.buffer is SBUF for tile in tiles
    )


def _is_address_arithmetic(
    engine: Engine, dst: Operand, data: Operand, stages: list[tuple[Operator, str, Any, bool]]
) -> bool:
    """tensor_scalar mentions an int32 "address-arithmetic pattern" without defining it.

    Only the calls that float32 arithmetic would refuse count as one: those with an integer tile
    for an operand, or with GpSimd for their engine.
    """
    operands = [stage[2] for stage in stages]
    tiles = [each for each in operands if not isinstance(each, (int, np.integer))]
    return (
        bool(tiles or engine is Engine.gpsimd)
        and all(stage[0] in _ADDRESS_OPERATORS for stage in stages)
        and _is_exact(engine, dst, data, *tiles)
    )


def _read_integers(tile: Operand) -> Value:
    return lanes.converted(lanes.read_rows(tile), np.int64)


def _integer_scalar(name: str, operand: Any, data: Operand) -> Value:
    if not isinstance(operand, Operand):
        return given(np.int64(int(operand) % 2**32))
    check_column(name, operand, data)
    return _read_integers(operand)


def _scalar_of_any_dtype(name: str, operand: Any, data: Operand) -> Value:
    return read_scalar(name, operand, data, any_dtype=True)


def _check_engine(engine: Engine, operators: list[Operator], dst: Operand, data: Operand) -> None:
    """Source: tensor_scalar, on which engine has which operators."""
    if operators[0].kind == "bitvec":
        choose_engine(engine, [Engine.vector])
        return
    choose_engine(engine, [Engine.vector, Engine.scalar, Engine.gpsimd], dst=dst, data=data)
    names = [operator.name for operator in operators]
    if engine is Engine.scalar:
        check_scalar_scatter(dst)
        if names in _SCALAR_ENGINE_FORMS:
            # Source: the operator table of SDK 2.26.
            needs_generation(3, "tensor_scalar on the Scalar Engine")
        elif (core := current_core()).generation <= 3:
            rule(
                "unsupported-on-device",
                f"tensor_scalar on {core.device.name}'s Scalar Engine cannot do "
                + " then ".join(names),
                "use nisa.engine.vector; trn2's has only multiply, add, and multiply then add",
                legacy=False,
            )
    # Only a warning: the reference also says that GpSimd has "limited arithmetic operators".
    elif engine is Engine.gpsimd and names != ["rsqrt"] and not lanes.is_wide_integer(dst):
        warn("unsupported-on-device", "AWS allows tensor_scalar on GpSimd only for nl.rsqrt")


def scalar_stage(
    operator: Operator,
    name: str,
    operand: Any,
    reverse: bool,
    data: Operand,
    read_operand: Callable[[str, Any, Operand], Value] = read_scalar,
) -> Stage:
    if not operator.unary:
        return operator, read_operand(name, operand, data), reverse
    is_given = operand is not None and (isinstance(operand, Operand) or operand != 0)
    if is_given and operator is not _BYPASS:
        broken_call(f"`{name}` must be None or 0, since {operator} takes one operand")
    return operator, ABSENT, False
