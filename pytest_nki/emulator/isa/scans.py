"""Recurrences along the free axis."""

from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.operators import operators_named
from pytest_nki.emulator.arithmetic.scans import running, two_operand_scan
from pytest_nki.emulator.checks.definedness import Undefined, either, moved, scanned
from pytest_nki.emulator.checks.operands import check_same_free_size
from pytest_nki.emulator.findings import rule
from pytest_nki.emulator.instruction import instruction
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.isa.accumulators import VectorAccumulator, check_command
from pytest_nki.emulator.isa.constants import reduce_cmd as Command
from pytest_nki.emulator.isa.elementwise import evaluate, scalar_step
from pytest_nki.emulator.isa.engine_rules import (
    ARITHMETIC,
    BINARY_ARITHMETIC,
    alu_operator,
    check_direct_tiles,
    check_elementwise,
    operator_among,
    report_both_in_psum,
)
from pytest_nki.emulator.isa.lanes import Lanes, combine, read_floats, read_scalar, write_floats
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.state import current_core

__all__ = ["tensor_scalar_cumulative", "tensor_tensor_scan"]

_CUMULATIVE = operators_named("add subtract multiply maximum minimum")
_COMMANDS = (Command.reset_reduce, Command.reduce, Command.load_reduce)


@instruction("vector")
def tensor_tensor_scan(
    dst: NkiTensor,
    data0: NkiTensor,
    data1: NkiTensor,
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
    first = alu_operator("op0", op0, BINARY_ARITHMETIC)
    second = alu_operator("op1", op1, BINARY_ARITHMETIC)
    left, right = read_floats(data0), read_floats(data1)
    state = read_scalar("initial", initial, data0, any_dtype=True)
    if left[1] is None and right[1] is None and state[1] is None:
        rest = state[0], first, second, reverse0, reverse1
        values = two_operand_scan(left[0], right[0], *rest)
        integers = data0 if data0.dtype.is_integer else data1
        if dst.dtype.is_integer and lanes.may_have_rounded(integers, values):
            exact = two_operand_scan(left[0].astype(np.float64), right[0].astype(np.float64), *rest)
            lanes.check_exact((values, None), exact)
        write_floats(dst, values, None)
        return
    # A written zero in data0 ends the reach of earlier garbage, so marks go step by step.
    values = np.empty(left[0].shape, np.float32)
    undefined = np.zeros(values.shape, MARK)
    for index in range(values.shape[1]):
        state = combine(first, _column(left, index), state, reverse0)
        state = combine(second, state, _column(right, index), reverse1)
        values[:, index : index + 1] = state[0]
        if state[1] is not None:
            undefined[:, index : index + 1] = state[1]
    write_floats(dst, values, undefined)


@instruction("vector")
def tensor_scalar_cumulative(
    dst: NkiTensor,
    src: NkiTensor,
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
    step = scalar_step(alu_operator("op0", op0, ARITHMETIC), "imm0", imm0, False, src)
    reduction = operator_among("op1", op1, _CUMULATIVE)
    loaded = read_scalar("imm1", imm1, src) if reduce_cmd is Command.load_reduce else (0.0, None)

    accumulator = current_core().part(VectorAccumulator)
    start, start_undefined = accumulator.start(reduce_cmd, reduction, src.shape[0], loaded)
    terms, undefined = evaluate(read_floats(src), [step])
    values = running(reduction, terms, start)
    undefined = either(scanned(undefined), start_undefined)
    accumulator.hold(values[:, -1:], moved(undefined, lambda marks: marks[:, -1:]))
    write_floats(dst, values, undefined)


def _column(rows: tuple[Array, Undefined], index: int) -> Lanes:
    values, undefined = rows
    return values[:, index, None], None if undefined is None else undefined[:, index, None]
