"""Gathers within SBUF, by the GpSimd Engine."""

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.text import plural
from pytest_nki.emulator.dtypes import uint16, uint32
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.lanes import read_rows
from pytest_nki.emulator.machine.flows import ELEMENTWISE, INSPECT, MOVE
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, Value, given, step, takes, write
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.engines import (
    check_direct_tiles,
    check_free_size,
    check_gpsimd_reaches,
    check_limit,
    check_same_dtype,
)
from pytest_nki.emulator.rules.operands import check_dtype, check_same_free_size
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import fault, refuse, rule, warn
from pytest_nki.emulator.state.run import current_core, current_instruction

__all__ = ["local_gather", "nc_n_gather"]

PARTITIONS_PER_GPSIMD_CORE = 16
_RUN_LENGTHS = (1, 2, 4, 8, 16, 32)
_MOST_INDICES = 4096


@instruction("gpsimd")
def nc_n_gather(dst: Operand, data: Operand, indices: Operand, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, data=data, indices=indices)
    check_gpsimd_reaches(dst=dst, data=data, indices=indices)
    check_same_free_size(dst=dst, indices=indices)
    check_same_dtype(dst=dst, data=data)
    check_dtype("indices", indices, [uint32])
    _gather(dst, data, lanes.converted(read_rows(indices), np.int64))


@instruction("gpsimd")
def local_gather(
    dst: Operand,
    src_buffer: Operand,
    index: Operand,
    num_elem_per_idx: int = 1,
    num_valid_indices: int | None = None,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, src_buffer=src_buffer, index=index)
    check_gpsimd_reaches(dst=dst, src_buffer=src_buffer, index=index)
    check_same_dtype(dst=dst, src_buffer=src_buffer)
    check_dtype("index", index, [uint16])
    check_whole_cores(index)
    run = whole_number(num_elem_per_idx, "num_elem_per_idx")
    if run not in _RUN_LENGTHS:
        rule("tile-shape", f"num_elem_per_idx is {run}, but must be one of {_RUN_LENGTHS}")
    held = index.free_size * PARTITIONS_PER_GPSIMD_CORE
    count = (
        held if num_valid_indices is None else whole_number(num_valid_indices, "num_valid_indices")
    )
    if not 0 < count <= held:
        refuse("tile-shape", f"num_valid_indices is {count}, but {index!r} holds {held} per core")
    check_limit("indices per core", count, 1, _MOST_INDICES)
    # Source: the known issues of NKI 0.6.
    check_free_size("dst", dst, count * run, "num_valid_indices times num_elem_per_idx")
    if num_valid_indices is None and not current_core().legacy:
        warn(
            "tile-shape",
            "AWS lists local_gather without `num_valid_indices` among its known issues: "
            "`num_elem_per_idx` may be ignored",
            f"pass num_valid_indices={count} and num_elem_per_idx={run}",
        )

    def for_each_element(rows: Array) -> Array:
        return unsnaked(rows)[:, :count].repeat(PARTITIONS_PER_GPSIMD_CORE, 0).repeat(run, 1)

    starts = step(MOVE, for_each_element, lanes.converted(read_rows(index), np.int64))
    within_runs = given(np.tile(np.arange(run), count))
    _gather(dst, src_buffer, step(ELEMENTWISE, np.add, starts, within_runs))
    takes(costs.local_gather, src_buffer, count, run)


def check_whole_cores(tile: Operand) -> None:
    if tile.shape[0] % PARTITIONS_PER_GPSIMD_CORE:
        refuse(
            "tile-shape",
            f"{current_instruction()} needs a multiple of 16 partitions, not {tile.shape[0]}",
        )


def unsnaked(rows: Array) -> Array:
    """One row per GpSimd core, whose element i lies in its partition i % 16 and column i // 16."""
    cores = rows.reshape(-1, PARTITIONS_PER_GPSIMD_CORE, rows.shape[1])
    return cores.transpose(0, 2, 1).reshape(len(cores), -1)


def _gather(dst: Operand, data: Operand, positions: Value) -> None:
    """A garbage index spoils only its own result, since kernels gather in padding rows too."""
    size = data.free_size

    def taken(rows: Array, positions: Array) -> Array:
        inside = (positions >= 0) & (positions < size)
        return np.take_along_axis(rows, np.where(inside, positions, 0), 1)

    step(INSPECT, _report_outside, positions, data.live)
    write(dst, step(MOVE, taken, read_rows(data), positions))


def _report_outside(positions: Array, data: View, undefined: Undefined = None) -> None:
    outside = (positions < 0) | (positions >= data.free_size)
    if undefined is not None:
        outside &= undefined == 0
    if not outside.any():
        return
    partition, column = np.argwhere(outside)[0]
    fault(
        "NRT_EXEC_OOB",
        f"{current_instruction()} read outside its tile",
        "clamp the indices",
        evidence=[
            f"index {positions[partition, column]} in partition {partition} is outside {data!r}, "
            f"with its {data.free_size} elements per partition; "
            f"this affects {plural(int(outside.sum()), 'element')}"
        ],
        notes=["AWS leaves this undefined, so a device may return garbage and no status"],
    )
