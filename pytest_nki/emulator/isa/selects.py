"""Affine patterns, and selection between a tile and a constant."""

import functools
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array, DType
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic.casts import FLOAT32_MIN, inexact_in_float32
from pytest_nki.emulator.arithmetic.operators import OPERATORS, Operator, operators_named
from pytest_nki.emulator.enums import reduce_cmd as Command
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.accumulators import Accumulator, check_command
from pytest_nki.emulator.isa.lanes import read_floats, read_scalar, write_floats
from pytest_nki.emulator.machine.flows import ELEMENTWISE, INSPECT, PRODUCT
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import (
    Operand,
    RunTimeOperand,
    Value,
    given,
    step,
    takes,
    write,
)
from pytest_nki.emulator.memory.layout import flat_addresses
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.rules.engines import (
    COMPARISONS,
    check_column,
    check_direct_tiles,
    check_free_size,
    check_gpsimd_reaches,
    check_limit,
    report_both_in_psum,
)
from pytest_nki.emulator.rules.operands import check_dtype, check_same_free_size, check_tensor
from pytest_nki.emulator.rules.operators import operator_among
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.precision import check_fit_float32
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import (
    behaves,
    refused_in,
)

__all__ = ["affine_select", "iota", "range_select", "select_reduce"]

_MAXIMUM = OPERATORS["maximum"]
_RANGE_COMPARISONS = operators_named("equal less less_equal greater greater_equal")
_COMMANDS = (Command.idle, Command.reset, Command.reduce, Command.reset_reduce)
_NARROW_INTEGERS = [dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16, dtypes.bool_]
_SELECTABLE = [each for each in (*dtypes.FLOATS, *_NARROW_INTEGERS) if each is not dtypes.tfloat32]
_OLD_ORDER = ("offset", "channel_multiplier", "on_true_tile", "on_false_value", "cmp_op", "name")


@instruction("gpsimd")
def iota(
    dst: Operand,
    pattern: Any,
    offset: Any = 0,
    channel_multiplier: int = 0,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst)
    check_gpsimd_reaches(dst=dst)
    values = _affine_values(dst, pattern, offset, channel_multiplier)
    if dst.dtype.is_integer:
        write(dst, step(ELEMENTWISE, partial(_saturated, dst.numpy_dtype), values))
    else:
        step(INSPECT, check_fit_float32, values)
        write_floats(dst, values)
    takes(costs.passes, 1, dst)


def _saturated(dtype: DType, values: Array) -> Any:
    limits = np.iinfo(dtype)
    return np.clip(values.astype(np.int64), limits.min, limits.max).astype(dtype)


def _also_with_offset_third(current: Callable[..., Any]) -> Callable[..., Any]:
    """Until NKI 0.2, affine_select took ``offset`` before ``channel_multiplier``."""

    @functools.wraps(current)
    def either_order(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if len(args) == 3:
            is_old = "channel_multiplier" in kwargs
        else:
            is_old = len(args) > 3 and isinstance(args[3], (int, np.integer))
        if is_old and "offset" not in kwargs:
            what = "affine_select with `offset` as its third argument"
            refused_in(releases.NO_FORMS_OF_0_2, what, "pass it by keyword")
            return current(*args[:2], **dict(zip(_OLD_ORDER, args[2:], strict=False)), **kwargs)
        return current(*args, **kwargs)

    return either_order


@_also_with_offset_third
@instruction("gpsimd")
def affine_select(
    dst: Operand,
    pattern: Any,
    channel_multiplier: int,
    on_true_tile: Operand,
    on_false_value: float,
    cmp_op: Any = OPERATORS["equal"],
    offset: Any = 0,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, on_true_tile=on_true_tile)
    check_same_free_size(dst=dst, on_true_tile=on_true_tile)
    check_gpsimd_reaches(dst=dst, on_true_tile=on_true_tile)
    comparison = operator_among("cmp_op", cmp_op, COMPARISONS)
    affine = _affine_values(dst, pattern, offset, channel_multiplier)
    fill = lanes.read_as("on_false_value", lanes.constant("on_false_value", on_false_value), dst)
    on_true = lanes.read_as("on_true_tile", on_true_tile, dst)
    write(
        dst, lanes.select(step(ELEMENTWISE, _test_of(comparison), affine, given(0)), on_true, fill)
    )
    takes(costs.passes, 1, on_true_tile)


@instruction("vector", since=3)
def range_select(
    dst: Operand,
    on_true_tile: Operand,
    comp_op0: Any,
    comp_op1: Any,
    bound0: Operand,
    bound1: Operand,
    reduce_cmd: Command = Command.reset_reduce,
    reduce_res: Operand | None = None,
    reduce_op: Any = _MAXIMUM,
    range_start: Any = 0,
    on_false_value: float = FLOAT32_MIN,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, on_true_tile=on_true_tile)
    check_same_free_size(dst=dst, on_true_tile=on_true_tile)
    check_dtype("on_true_tile", on_true_tile, dtypes.FLOATS)
    fill = lanes.constant("on_false_value", on_false_value)
    if behaves(releases.RANGE_SELECT_IGNORES_OPTIONS) and not current_core().legacy:
        fill, reduce_cmd = lanes.constant("on_false_value", FLOAT32_MIN), Command.reset_reduce
    if fill != FLOAT32_MIN:
        rule(
            "unsupported-on-device",
            f"range_select can fill only with the lowest float32, not with {on_false_value}",
            "leave `on_false_value` out, or use nisa.affine_select or nisa.select_reduce",
        )
    if isinstance(range_start, float) and range_start.is_integer():  # as in NKI 0.1
        range_start = int(range_start)
    indices = np.arange(dst.free_size) + whole_number(range_start, "range_start")
    if inexact_in_float32(indices) is not None:
        step(INSPECT, check_fit_float32, given(indices))

    positions = given(indices.astype(np.float32))
    tests = []
    for number, (token, bound) in enumerate([(comp_op0, bound0), (comp_op1, bound1)]):
        check_tensor(f"bound{number}", bound)
        comparison = operator_among(f"comp_op{number}", token, _RANGE_COMPARISONS)
        limit = read_scalar(f"bound{number}", bound, dst)
        tests.append(step(ELEMENTWISE, _test_of(comparison), positions, limit))
    inside = step(PRODUCT, np.logical_and, *tests)
    results = lanes.select(inside, read_floats(on_true_tile), given(fill))
    _write_with_maximum(dst, results, reduce_op, reduce_res, reduce_cmd)
    takes(costs.reducing, reduce_res is not None, on_true_tile, dst)


@instruction("vector")
def select_reduce(
    dst: Operand,
    predicate: Operand,
    on_true: Operand,
    on_false: Any,
    reduce_res: Operand | None = None,
    reduce_cmd: Command = Command.idle,
    reduce_op: Any = _MAXIMUM,
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, predicate=predicate, on_true=on_true)
    check_same_free_size(dst=dst, predicate=predicate, on_true=on_true)
    check_dtype("predicate", predicate, _NARROW_INTEGERS)
    check_dtype("on_true", on_true, _SELECTABLE)
    if predicate.buffer is PSUM and on_true.buffer is PSUM:
        report_both_in_psum("on_true", "predicate")
    if isinstance(reduce_res, Operand):
        check_dtype("reduce_res", reduce_res, dtypes.FLOATS)
    choices = [read_floats(on_true), read_scalar("on_false", on_false, on_true, any_dtype=True)]
    results = lanes.select(
        lanes.read_rows(predicate), *(choices[::-1] if reverse_pred else choices)
    )
    _write_with_maximum(dst, results, reduce_op, reduce_res, reduce_cmd)


def _test_of(comparison: Operator) -> np.ufunc:
    """The comparison, with booleans for a result."""
    ufunc: np.ufunc = getattr(np, comparison.name)
    return ufunc


def _write_with_maximum(
    dst: Operand, results: Value, reduce_op: Any, reduce_res: Operand | None, command: Command
) -> None:
    check_command(command, _COMMANDS)
    if reduce_op is not None:
        operator_among("reduce_op", reduce_op, [_MAXIMUM])
    if reduce_res is not None:
        check_column("reduce_res", reduce_res, dst)
    maximum = Accumulator("vector", dst.shape[0]).run(command, _MAXIMUM, results)
    write_floats(dst, results)
    if reduce_res is not None:
        write_floats(reduce_res, maximum)


def _affine_values(dst: Operand, pattern: Any, offset: Any, channel_multiplier: int) -> Value:
    """offset + partition * channel_multiplier + the pattern's steps, in wrapping int32."""
    if not isinstance(pattern, (list, tuple)) or not all(
        isinstance(pair, (list, tuple)) and len(pair) == 2 for pair in pattern
    ):
        refuse("tile-shape", f"a pattern is a list of [step, count] pairs, but this is {pattern!r}")
    check_limit("[step, count] pairs", len(pattern), 1, 4)
    steps = [whole_number(step, "each step of a pattern") for step, _ in pattern]
    counts = [whole_number(count, "each count of a pattern") for _, count in pattern]
    total = prod(max(count, 0) for count in counts)
    check_free_size("dst", dst, total, "the product of the pattern's counts")
    multiplier = whole_number(channel_multiplier, "channel_multiplier")
    if isinstance(offset, RunTimeOperand):  # Source: the NKI 0.4 release notes.
        start = lanes.register_value(offset, lambda value: np.array(int(value)))
    else:
        start = given(np.array(whole_number(offset, "offset")))
    partitions = dst.shape[0]

    def affine(start: Array) -> Any:
        rows = np.arange(partitions) * multiplier + start
        columns = flat_addresses(0, tuple(counts), tuple(steps)).reshape(-1)
        return rows.astype(np.int32)[:, None] + columns.astype(np.int32)

    return step(ELEMENTWISE, affine, start)
