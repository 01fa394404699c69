"""Reductions along the free axes and across partitions."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.operators import Operator, operators_named
from pytest_nki.emulator.arithmetic.statistics import mean_and_variance, moments
from pytest_nki.emulator.enums import reduce_cmd as Command
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.accumulators import Accumulator, check_command
from pytest_nki.emulator.isa.elementwise import float_results, scalar_stage
from pytest_nki.emulator.isa.lanes import read_floats, write_floats
from pytest_nki.emulator.machine.flows import ELEMENTWISE, MOVE, OPAQUE, Opaque, Reduce
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import ABSENT, Operand, Value, draft, step, takes
from pytest_nki.emulator.memory.forms import Formed
from pytest_nki.emulator.rules.engines import (
    ARITHMETIC,
    broken_call,
    check_column,
    check_dimensions,
    check_direct_tiles,
    check_elementwise,
    check_free_size,
    check_gpsimd_reaches,
    check_limit,
)
from pytest_nki.emulator.rules.operands import check_same_free_size, check_tensor, check_tiles
from pytest_nki.emulator.rules.operators import operator_among
from pytest_nki.emulator.rules.starts import check_gather_and_scatter
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import refuse, warn
from pytest_nki.emulator.state.versions import (
    rule_or_warning,
)

__all__ = [
    "bn_aggr",
    "bn_stats",
    "tensor_partition_reduce",
    "tensor_reduce",
    "tensor_scalar_reduce",
]

# Source: the column "Legal Reduction op" of "Supported Math Operators".
_REDUCTIONS = operators_named(
    "add subtract multiply maximum minimum logical_and logical_or logical_xor "
    "bitwise_and bitwise_or bitwise_xor"
)
_PARTITION_REDUCTIONS = operators_named("add average maximum bitwise_or bitwise_and")
_ACCUMULATING = operators_named("add multiply maximum minimum")
_COMMANDS = (Command.reset_reduce, Command.reduce, Command.load_reduce)
_BN_STATS_MOST_ELEMENTS = 512


@instruction("vector")
def tensor_reduce(
    dst: Operand,
    op: Any,
    data: Operand,
    axis: Any,
    negate: bool = False,
    keepdims: bool = False,
    name: str | None = None,
) -> None:
    check_tensor("data", data)
    check_dimensions("data", data)
    check_tiles(dst=dst, data=data)
    if dst.dynamic or data.dynamic:
        check_gather_and_scatter(dst, data)
    operator = operator_among("op", op, _REDUCTIONS)
    shape = data.shape
    kept = prod(shape[1 : _first_axis_of_either_version(dst, data, axis)])
    if dst.free_size != kept:
        check_free_size("dst", dst, kept, f"which is what axis={axis} leaves of {data!r}")
    groups = lanes.reshaped(_read_for(operator, data), shape[0], kept, -1)
    _fold_into(dst, operator, data, groups, negate)
    takes(costs.tensor_reduce, op, dst, data)


@instruction("gpsimd")
def tensor_partition_reduce(dst: Operand, op: Any, data: Operand, name: str | None = None) -> None:
    check_direct_tiles(dst=dst)
    check_direct_tiles(data=data)
    check_gpsimd_reaches(dst=dst, data=data)
    check_same_free_size(dst=dst, data=data)
    if dst.shape[0] != 1:
        refuse("tile-shape", f"tensor_partition_reduce gives one partition, but `dst` is {dst!r}")
    operator = operator_among("op", op, _PARTITION_REDUCTIONS)
    columns = step(MOVE, np.transpose, _read_for(operator, data))
    _fold_into(dst, operator, data, columns, negate=False)


@instruction("vector")
def tensor_scalar_reduce(
    dst: Operand,
    data: Operand,
    op0: Any,
    operand0: Any,
    reduce_op: Any,
    reduce_res: Operand | None = None,
    reverse0: bool = False,
    reduce_cmd: Command = Command.reset_reduce,
    reduce_init: Any = None,
    reduce_res_negate: bool = False,
    name: str | None = None,
) -> None:
    if isinstance(reduce_cmd, str):  # Before NKI 0.4, `name` stood here.
        reduce_cmd = Command.reset_reduce
    check_elementwise(dst=dst, data=data)
    check_command(reduce_cmd, _COMMANDS)
    if reduce_res is not None:
        check_column("reduce_res", reduce_res, data)
    operator = operator_among("op0", op0, ARITHMETIC)
    reduction = operator_among("reduce_op", reduce_op, _ACCUMULATING)
    if reverse0:
        warn("unsupported-on-device", "AWS lists `reverse0` of tensor_scalar_reduce as unsupported")
    loaded = ABSENT
    if reduce_cmd is Command.load_reduce:
        loaded = lanes.read_scalar("reduce_init", reduce_init, data)
    elif reduce_init is not None:
        broken_call("`reduce_init` counts only with reduce_cmd.load_reduce")

    results = float_results(
        dst, data, [scalar_stage(operator, "operand0", operand0, reverse0, data)]
    )
    of_integers = reduce_res is not None and reduce_res.dtype.is_integer and data.dtype.is_integer
    total = Accumulator("vector", data.shape[0]).run(
        reduce_cmd, reduction, results, loaded, of_integers
    )
    if reduce_res_negate:
        total = step(ELEMENTWISE, np.negative, total)
    write_floats(dst, results)
    if reduce_res is not None:
        write_floats(reduce_res, total)
    takes(costs.reducing, reduce_res is not None, data, dst)


@instruction("vector")
def bn_stats(dst: Operand, data: Operand, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, data=data)
    check_free_size("dst", dst, 6)
    check_limit("elements per partition", data.free_size, 1, _BN_STATS_MOST_ELEMENTS)
    write_floats(dst, step(Opaque(_spoilt_moments), _even_and_odd_moments, read_floats(data)))
    takes(costs.passes, 1, data)


def _even_and_odd_moments(values: Array) -> Array:
    return np.hstack([moments(values[:, 0::2]), moments(values[:, 1::2])])


def _spoilt_moments(inputs: Sequence[Any], marks: Sequence[Undefined], _: Array) -> Undefined:
    assert marks[0] is not None
    even, odd = (marks[0][:, start::2].max(axis=1, initial=0) for start in (0, 1))
    counts = np.zeros_like(even)
    return np.stack([counts, even, even, counts, odd, odd], axis=1)


@instruction("vector")
def bn_aggr(dst: Operand, data: Operand, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, data=data)
    check_free_size("dst", dst, 2)
    if data.free_size % 3:
        refuse("tile-shape", f"bn_aggr takes triples from bn_stats, but `data` is {data!r}")
    write_floats(dst, step(OPAQUE, mean_and_variance, read_floats(data)))
    takes(costs.passes, 13 / 3, data)


def first_reduced_axis(data: Formed, axis: Any) -> int:
    """Source: tensor_reduce; the axes must be the last ones, and not the partition axis."""
    rank = len(data.shape)
    axes = _axes(axis, rank)
    if (
        not axes
        or not 0 < axes[0] <= axes[-1] < rank
        or axes != list(range(axes[0], axes[-1] + 1))
        or prod(data.shape[axes[-1] + 1 :]) != 1
    ):
        across = "reduce across partitions with nisa.tensor_partition_reduce, or transpose first"
        refuse(
            "tile-shape",
            f"axis={axis} cannot be reduced in {data!r}: only its last free axes can",
            across if 0 in axes else "move the axis to the end with .permute()",
        )
    return axes[0]


def _axes(axis: Any, rank: int) -> list[int]:
    listed = axis if isinstance(axis, (list, tuple, range)) else [axis]
    numbers = [whole_number(each, "an axis") for each in listed]
    return sorted(number + rank if number < 0 else number for number in numbers)


def _first_axis_of_either_version(dst: Operand, data: Operand, axis: Any) -> int:
    """Source: the NKI 0.3 update guide. The old meaning is an error now, so it is told apart."""
    shape = data.shape
    if (
        shape[2:]
        and shape[-1] > 1
        and _axes(axis, len(shape)) == [1]
        and dst.free_size == prod(shape[1:-1])
    ):
        rule_or_warning(
            releases.AXIS_1_IS_NOT_THE_LAST_AXIS,
            "tile-shape",
            f"axis=1 of {data!r} stands for its last axis, as in NKI 0.2; NKI 0.3 refuses this",
            f"pass axis={len(shape) - 1}",
        )
        return len(shape) - 1
    return first_reduced_axis(data, axis)


def _read_for(operator: Operator, data: Operand) -> Value:
    return lanes.read_bits("data", data) if operator.kind == "bitvec" else read_floats(data)


def _fold_into(
    dst: Operand, operator: Operator, data: Operand, groups: Value, negate: bool
) -> None:
    since = len(draft().steps)
    values = step(Reduce(zero_decides=operator in lanes.ZERO_ABSORBS), operator.fold, groups)
    if operator.kind == "bitvec":
        if negate:
            broken_call(f"`negate` does not apply to {operator}")
        lanes.write_bits(dst, values)
        return
    if dst.dtype.is_integer and data.dtype.is_integer:
        lanes.check_integer_results(values, groups, since=since)
    write_floats(dst, step(ELEMENTWISE, np.negative, values) if negate else values)
