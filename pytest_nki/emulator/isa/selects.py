"""Affine patterns, and selection between a tile and a constant."""

import functools
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic.casts import FLOAT32_MIN
from pytest_nki.emulator.arithmetic.operators import OPERATORS, operators_named
from pytest_nki.emulator.checks.definedness import Undefined, either, selected
from pytest_nki.emulator.checks.operands import check_dtype, check_same_free_size, check_tensor
from pytest_nki.emulator.findings import refuse, rule
from pytest_nki.emulator.instruction import instruction
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.isa.accumulators import VectorAccumulator, check_command
from pytest_nki.emulator.isa.constants import reduce_cmd as Command
from pytest_nki.emulator.isa.engine_rules import (
    COMPARISONS,
    check_direct_tiles,
    check_free_size,
    check_gpsimd_reaches,
    check_limit,
    operator_among,
    report_both_in_psum,
)
from pytest_nki.emulator.isa.lanes import Lanes, read_floats, read_scalar, write_floats
from pytest_nki.emulator.memory.access import write
from pytest_nki.emulator.memory.registers import VirtualRegister
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.memory.views import whole_number
from pytest_nki.emulator.state import current_core

__all__ = ["affine_select", "iota", "range_select", "select_reduce"]

_MAXIMUM = OPERATORS["maximum"]
_RANGE_COMPARISONS = operators_named("equal less less_equal greater greater_equal")
_COMMANDS = (Command.idle, Command.reset, Command.reduce, Command.reset_reduce)
_NARROW_INTEGERS = [dtypes.int8, dtypes.uint8, dtypes.int16, dtypes.uint16, dtypes.bool_]
_SELECTABLE = [each for each in (*dtypes.FLOATS, *_NARROW_INTEGERS) if each is not dtypes.tfloat32]
_OLD_ORDER = ("offset", "channel_multiplier", "on_true_tile", "on_false_value", "cmp_op", "name")


@instruction("gpsimd")
def iota(
    dst: NkiTensor,
    pattern: Any,
    offset: Any = 0,
    channel_multiplier: int = 0,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst)
    check_gpsimd_reaches(dst=dst)
    values, undefined = _affine_values(dst, pattern, offset, channel_multiplier)
    if dst.dtype.is_integer:
        limits = np.iinfo(dst.numpy_dtype)
        saturated = np.clip(values.astype(np.int64), limits.min, limits.max)
        write(dst, saturated.astype(dst.numpy_dtype), undefined)
    else:
        lanes.check_fit_float32(values, undefined)
        write_floats(dst, values, undefined)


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
            return current(*args[:2], **dict(zip(_OLD_ORDER, args[2:], strict=False)), **kwargs)
        return current(*args, **kwargs)

    return either_order


@_also_with_offset_third
@instruction("gpsimd")
def affine_select(
    dst: NkiTensor,
    pattern: Any,
    channel_multiplier: int,
    on_true_tile: NkiTensor,
    on_false_value: float,
    cmp_op: Any = OPERATORS["equal"],
    offset: Any = 0,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, on_true_tile=on_true_tile)
    check_same_free_size(dst=dst, on_true_tile=on_true_tile)
    check_gpsimd_reaches(dst=dst, on_true_tile=on_true_tile)
    comparison = operator_among("cmp_op", cmp_op, COMPARISONS)
    affine, affine_undefined = _affine_values(dst, pattern, offset, channel_multiplier)
    fill = lanes.read_as("on_false_value", lanes.constant("on_false_value", on_false_value), dst)
    on_true = lanes.read_as("on_true_tile", on_true_tile, dst)
    write(dst, *select((comparison.apply(affine, 0), affine_undefined), on_true, fill))


@instruction("vector", since=3)
def range_select(
    dst: NkiTensor,
    on_true_tile: NkiTensor,
    comp_op0: Any,
    comp_op1: Any,
    bound0: NkiTensor,
    bound1: NkiTensor,
    reduce_cmd: Command = Command.reset_reduce,
    reduce_res: NkiTensor | None = None,
    reduce_op: Any = _MAXIMUM,
    range_start: Any = 0,
    on_false_value: float = FLOAT32_MIN,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, on_true_tile=on_true_tile)
    check_same_free_size(dst=dst, on_true_tile=on_true_tile)
    check_dtype("on_true_tile", on_true_tile, dtypes.FLOATS)
    fill = lanes.constant("on_false_value", on_false_value)
    if fill != FLOAT32_MIN:
        rule(
            "unsupported-on-device",
            f"range_select can fill only with the lowest float32, not with {on_false_value}",
            "leave `on_false_value` out, or use nisa.affine_select or nisa.select_reduce",
        )
    if isinstance(range_start, float) and range_start.is_integer():  # as in NKI 0.1
        range_start = int(range_start)
    indices = np.arange(dst.free_size) + whole_number(range_start, "range_start")
    lanes.check_fit_float32(indices, None)

    positions = indices.astype(np.float32), None
    tests = []
    for number, (token, bound) in enumerate([(comp_op0, bound0), (comp_op1, bound1)]):
        check_tensor(f"bound{number}", bound)
        comparison = operator_among(f"comp_op{number}", token, _RANGE_COMPARISONS)
        tests.append(
            lanes.combine(comparison, positions, read_scalar(f"bound{number}", bound, dst))
        )
    inside = lanes.combine(OPERATORS["logical_and"], tests[0], tests[1])
    results = select(inside, read_floats(on_true_tile), (fill, None))
    _write_with_maximum(dst, results, reduce_op, reduce_res, reduce_cmd)


@instruction("vector")
def select_reduce(
    dst: NkiTensor,
    predicate: NkiTensor,
    on_true: NkiTensor,
    on_false: Any,
    reduce_res: NkiTensor | None = None,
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
    if isinstance(reduce_res, NkiTensor):
        check_dtype("reduce_res", reduce_res, dtypes.FLOATS)
    choices = [read_floats(on_true), read_scalar("on_false", on_false, on_true, any_dtype=True)]
    results = select(lanes.read_rows(predicate), *(choices[::-1] if reverse_pred else choices))
    _write_with_maximum(dst, results, reduce_op, reduce_res, reduce_cmd)


def select(condition: Lanes, on_true: Lanes, on_false: Lanes) -> Lanes:
    """Garbage that is not chosen does not count."""
    chosen = condition[0] != 0
    undefined = either(condition[1], selected(chosen, on_true[1], on_false[1]))
    return np.where(chosen, on_true[0], on_false[0]), undefined


def _write_with_maximum(
    dst: NkiTensor, results: Lanes, reduce_op: Any, reduce_res: NkiTensor | None, command: Command
) -> None:
    check_command(command, _COMMANDS)
    if reduce_op is not None:
        operator_among("reduce_op", reduce_op, [_MAXIMUM])
    if reduce_res is not None:
        lanes.check_column("reduce_res", reduce_res, dst)
    maximum = current_core().part(VectorAccumulator).run(command, _MAXIMUM, results)
    write_floats(dst, *results)
    if reduce_res is not None:
        write_floats(reduce_res, *maximum)


def _affine_values(
    dst: NkiTensor, pattern: Any, offset: Any, channel_multiplier: int
) -> tuple[Array, Undefined]:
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
    mark = 0
    if isinstance(offset, VirtualRegister):  # Source: the NKI 0.4 release notes.
        offset, mark = int(offset.value), offset.undefined
    values: Array = np.arange(dst.shape[0]) * whole_number(channel_multiplier, "channel_multiplier")
    values += whole_number(offset, "offset")
    for step, count in zip(steps, counts, strict=True):
        values = np.add.outer(values, np.arange(count) * step)
    values = values.reshape(dst.shape[0], -1).astype(np.int32)
    return values, np.full(values.shape, mark, MARK) if mark else None
