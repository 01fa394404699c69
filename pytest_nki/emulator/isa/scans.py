"""Recurrences along the free axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pytest_nki.emulator.arithmetic.operators import Operator, operators_named
from pytest_nki.emulator.arithmetic.scans import running, two_operand_scan
from pytest_nki.emulator.enums import reduce_cmd as Command
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.accumulators import Accumulator, check_command
from pytest_nki.emulator.isa.elementwise import scalar_stage
from pytest_nki.emulator.isa.lanes import evaluate, read_floats, read_scalar, write_floats
from pytest_nki.emulator.machine.flows import MOVE, SCAN, Function, Marked, Scan
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import ABSENT, Operand, draft, step, takes
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.rules.engines import (
    ARITHMETIC,
    BINARY_ARITHMETIC,
    check_direct_tiles,
    check_elementwise,
    report_both_in_psum,
)
from pytest_nki.emulator.rules.operands import check_same_free_size
from pytest_nki.emulator.rules.operators import operator_among
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import rule

__all__ = ["tensor_scalar_cumulative", "tensor_tensor_scan"]

_CUMULATIVE = operators_named("add subtract multiply maximum minimum")
_COMMANDS = (Command.reset_reduce, Command.reduce, Command.load_reduce)


@instruction("vector")
def tensor_tensor_scan(
    dst: Operand,
    data0: Operand,
    data1: Operand,
    initial: Any,
    op0: Any,
    op1: Any,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, data0=data0, data1=data1)
    check_same_free_size(dst=dst, data0=data0, data1=data1)
    if data0.buffer is PSUM and data1.buffer is PSUM:
        report_both_in_psum("data0", "data1")
    first = operator_among("op0", op0, BINARY_ARITHMETIC)
    second = operator_among("op1", op1, BINARY_ARITHMETIC)
    left, right = read_floats(data0), read_floats(data1)
    state = read_scalar("initial", initial, data0, any_dtype=True)
    since = len(draft().steps)
    scan = partial(two_operand_scan, op0=first, op1=second, reverse0=reverse0, reverse1=reverse1)
    values = step(_Recurrence(first, second, reverse0, reverse1), scan, left, right, state)
    if dst.dtype.is_integer and (data0.dtype.is_integer or data1.dtype.is_integer):
        lanes.check_integer_results(values, left, right, since=since)
    write_floats(dst, values)
    takes(costs.passes, 2, data0, data1, dst)


@dataclass(frozen=True)
class _Recurrence(Scan):
    """A written zero in data0 ends the reach of earlier garbage, so marks go step by step."""

    first: Operator
    second: Operator
    reverse0: bool
    reverse1: bool

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        left, right, state = zip(inputs, marks, strict=True)
        values = np.empty(inputs[0].shape, np.float32)
        undefined = np.zeros(values.shape, MARK)
        for index in range(values.shape[1]):
            state = _applied(self.first, _column(left, index), state, self.reverse0)
            state = _applied(self.second, state, _column(right, index), self.reverse1)
            values[:, index : index + 1] = state[0]
            if state[1] is not None:
                undefined[:, index : index + 1] = state[1]
        return values, undefined


def _applied(operator: Operator, left: Marked, right: Marked, reverse: bool) -> Marked:
    inputs, marks = zip(*((right, left) if reverse else (left, right)), strict=True)
    if marks[0] is None and marks[1] is None:
        return operator.apply(*inputs), None
    return lanes.flow_of(operator).forward(operator.apply, inputs, marks)


@instruction("vector")
def tensor_scalar_cumulative(
    dst: Operand,
    src: Operand,
    op0: Any,
    op1: Any,
    imm0: Any,
    imm1: Any = None,
    reduce_cmd: Command = Command.reset_reduce,
    name: str | None = None,
) -> None:
    check_elementwise(dst=dst, src=src)
    check_command(reduce_cmd, _COMMANDS)
    if lanes.is_wide_integer(dst) or lanes.is_wide_integer(src):
        rule("wrong-dtype", "tensor_scalar_cumulative can neither read nor write int32 or uint32")
    stage = scalar_stage(operator_among("op0", op0, ARITHMETIC), "imm0", imm0, False, src)
    reduction = operator_among("op1", op1, _CUMULATIVE)
    loaded = read_scalar("imm1", imm1, src) if reduce_cmd is Command.load_reduce else ABSENT

    accumulator = Accumulator("vector", src.shape[0])
    start = accumulator.start(reduce_cmd, reduction, loaded)
    values = step(SCAN, partial(running, reduction), evaluate(read_floats(src), [stage]), start)
    accumulator.hold(step(MOVE, lambda rows: rows[:, -1:], values))
    write_floats(dst, values)


def _column(rows: Marked, index: int) -> Marked:
    values, undefined = rows
    return values[:, index, None], None if undefined is None else undefined[:, index, None]
