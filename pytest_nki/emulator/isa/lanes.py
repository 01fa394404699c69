"""Steps that many plans share. An engine's lanes see an operand as one row for each partition."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from operator import methodcaller
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.casts import cast, to_float32
from pytest_nki.emulator.arithmetic.operators import Operator, operators_named
from pytest_nki.emulator.dtypes import NkiType, bool_, float32, int32, uint32
from pytest_nki.emulator.machine.flows import (
    ELEMENTWISE,
    INSPECT,
    MOVE,
    PRODUCT,
    READ,
    SELECT,
    SOURCE,
    UNMARKED,
    Flow,
    Marked,
)
from pytest_nki.emulator.machine.plans import (
    ABSENT,
    Operand,
    RunTimeOperand,
    Value,
    draft,
    given,
    read,
    step,
    write,
)
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import Label
from pytest_nki.emulator.rules.engines import check_column, check_not_packed
from pytest_nki.emulator.sanitizers.definedness import Origins
from pytest_nki.emulator.sanitizers.precision import (
    check_exact,
    check_fit_float32,
    may_have_rounded,
    warn_of_rounding,
)
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import current_core, current_instruction

NUMBERS = (float, int, np.number, np.bool_, Real)
ZERO_ABSORBS = operators_named("multiply bitwise_and logical_and")

# An operator, its second operand, and whether that operand goes on the left.
Stage = tuple[Operator, Value, bool]


def is_wide_integer(tile: Any) -> bool:
    return isinstance(tile, Operand) and (tile.dtype is int32 or tile.dtype is uint32)


def reshaped(values: Value, *shape: int) -> Value:
    return step(MOVE, methodcaller("reshape", shape), values)


def converted(values: Value, dtype: Any) -> Value:
    """NumPy's own conversion, which wraps integers around."""
    return step(ELEMENTWISE, methodcaller("astype", dtype, copy=False), values)


def reinterpreted(values: Value, dtype: Any) -> Value:
    return step(ELEMENTWISE, methodcaller("view", dtype), values)


def as_floats(values: Value, dtype: NkiType) -> Value:
    return values if dtype is float32 else step(ELEMENTWISE, to_float32, values)


def read_rows(tile: Operand, where: Value | None = None) -> Value:
    values = read(tile, where)
    return values if tile.ndim == 2 else reshaped(values, tile.shape[0], -1)


def read_floats(tile: Operand) -> Value:
    check_not_packed(tile)
    values = read_rows(tile)
    if is_wide_integer(tile):
        step(INSPECT, check_fit_float32, values)
    return as_floats(values, tile.dtype)


def write_floats(tile: Operand, values: Value) -> None:
    check_not_packed(tile)
    write(tile, values)


def read_as(name: str, operand: Any, dst: Operand) -> Value:
    """A tile or a constant in the dtype of ``dst``; what needs no cast keeps its bits."""
    if isinstance(operand, Operand) and operand.dtype is dst.dtype:
        return read_rows(operand)
    check_not_packed(dst)
    if isinstance(operand, Operand):
        return step(ELEMENTWISE, partial(cast, dtype=dst.numpy_dtype), read_floats(operand))
    if dst.dtype.is_integer and isinstance(operand, (int, np.integer)):
        return given(np.array(int(operand) % 2**32).astype(dst.numpy_dtype))
    return given_as(constant(name, operand, "a number or a tile"), dst)


def given_as(number: Any, dst: Operand) -> Value:
    """A constant, cast to the dtype of ``dst`` by way of float32."""
    wide = np.array(number, np.float32)
    place = given(cast(wide, dst.numpy_dtype))
    if dst.dtype.is_float and dst.itemsize < 4:
        draft().unrounded[place] = wide
    return place


def read_bits(name: str, tile: Operand) -> Value:
    """Bit patterns, widened with zeros to uint32."""
    _check_holds_bits(name, tile)
    return converted(reinterpreted(read_rows(tile), f"u{tile.itemsize}"), np.uint32)


def write_bits(tile: Operand, bits: Value) -> None:
    _check_holds_bits("dst", tile)
    write(tile, reinterpreted(converted(bits, f"u{tile.itemsize}"), tile.numpy_dtype))


def read_scalar(name: str, operand: Any, data: Operand, any_dtype: bool = False) -> Value:
    """A constant, or a tile with one value for each partition of ``data``, as float32."""
    if not isinstance(operand, Operand):
        rounded = constant(name, operand, "a number or a tile")
        is_integer = data.dtype.is_integer and isinstance(operand, (int, np.integer))
        if is_integer and abs(int(operand)) < 2**32 and int(rounded) != int(operand):
            warn_of_rounding(int(operand), int(rounded))
        return given(np.asarray(rounded))  # NumPy takes a 0-d array more quickly than a scalar
    check_column(name, operand, data)
    if operand.dtype is not float32 and not any_dtype:
        # Source: "Data types" of tensor_scalar, activation and their relatives.
        rule(
            "wrong-dtype",
            f"`{name}` of {current_instruction()} is {operand.dtype}, but must be float32",
            "cast it first, with nisa.tensor_copy into a float32 tile",
            legacy=False,
        )
    return read_floats(operand)


def read_scalar_bits(name: str, operand: Any, data: Operand) -> Value:
    if isinstance(operand, Operand):
        check_column(name, operand, data)
        return read_bits(name, operand)
    if not (isinstance(operand, NUMBERS) and float(operand).is_integer()):
        refuse("wrong-dtype", f"`{name}` of a bitwise operator must be an integer, not {operand!r}")
    return given(np.uint32(int(float(operand)) % 2**32))


def constant(name: str, value: Any, expected: str = "a number known at compile time") -> Any:
    if not isinstance(value, NUMBERS) and not hasattr(type(value), "__float__"):
        refuse(
            "kernel-exception",
            f"`{name}` of {current_instruction()} must be {expected}, but it is {value!r}",
        )
    if getattr(value, "ndim", 0):
        refuse("kernel-exception", f"`{name}` of {current_instruction()} cannot be a NumPy array")
    return np.float32(value)


def flow_of(operator: Operator) -> Flow:
    return PRODUCT if operator in ZERO_ABSORBS else ELEMENTWISE


def combine(operator: Operator, left: Value, right: Value, reverse: bool = False) -> Value:
    if operator.unary:
        return step(ELEMENTWISE, lambda values: operator.apply(values, None), left)
    return step(flow_of(operator), operator.apply, *((right, left) if reverse else (left, right)))


def evaluate(values: Value, stages: list[Stage]) -> Value:
    for operator, operand, reverse in stages:
        values = combine(operator, values, operand, reverse)
    return values


def select(condition: Value, on_true: Value, on_false: Value) -> Value:
    """Garbage that is not chosen does not count."""
    return step(SELECT, np.where, condition, on_true, on_false)


def check_integer_results(results: Value, first: Value, *others: Value, since: int) -> None:
    """Warn if float32 rounded integers on their way from the inputs to ``results``.

    The steps that the plan gained after its first ``since`` are taken again, in float64.
    """
    steps = [each for each in draft().steps[since:] if each[0] not in (READ, INSPECT)]
    computed = {each[2] for each in steps}
    used = {place for each in steps for place in (each[3], each[4], *each[5])}
    outside = sorted(used - computed - {first, *others, ABSENT})
    places = (first, *others, *outside)

    def exactly(rounded: Array, *inputs: Any) -> Array | None:
        if not may_have_rounded(rounded):
            return None
        values = dict(zip(places, inputs, strict=True))
        for place in first, *others:
            values[place] = np.asarray(values[place], np.float64)
        for _, function, result, left, right, rest in steps:
            values[result] = function(*(values[at] for at in (left, right, *rest) if at >= 0))
        exact: Array = values[results]
        return exact

    step(INSPECT, check_exact, results, step(UNMARKED, exactly, results, *places))


def garbage_marks(shape: tuple[int, ...], source: Label | None = None) -> Array:
    """Marks for values that the hardware leaves unspecified. Without a source: a register's."""
    core = current_core()
    return np.full(shape, core.run.part(Origins).mark_for(core.site, source), MARK)


def register_value(register: RunTimeOperand, convert: Callable[[Any], Array]) -> Value:
    """What ``convert`` makes of the number in a register."""

    def marked_value(live: Register) -> Marked:
        return convert(live.value), np.array(live.undefined, MARK) if live.undefined else None

    return step(SOURCE, marked_value, register.live)


def _check_holds_bits(name: str, tile: Operand) -> None:
    """Source: "Supported Math Operators": bitvec operators expect integer types."""
    if not (tile.dtype.is_integer or tile.dtype is bool_):
        rule(
            "wrong-dtype",
            f"`{name}` of {current_instruction()} is {tile.dtype}, "
            "but bitwise operators take and give integers",
            "reinterpret its bits with .view()",
        )
