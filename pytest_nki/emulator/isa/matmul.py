"""``nc_matmul``. The source of its rules is its reference, unless another is named."""

from typing import Any

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import dtypes, enums
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.transpose import check_tensor_engine_result, matmul_store
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.flows import CONTRACT, INSPECT
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, Value, count_matmul, read, step, takes, write
from pytest_nki.emulator.memory.storage import PARTITIONS
from pytest_nki.emulator.rules import matmul as matmul_rules
from pytest_nki.emulator.rules.operands import check_dtype, check_member
from pytest_nki.emulator.rules.starts import index_of
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import not_emulated, refuse, rule
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import (
    refused_in,
)

__all__ = ["nc_matmul"]

_PLAIN = enums.matmul_perf_mode.none
_PERF_MODE_NAMES = {mode.value: mode for mode in enums.matmul_perf_mode}
_FP8 = (dtypes.float8_e4m3, dtypes.float8_e5m2, dtypes.float8_e4m3fn)
_NARROW = (dtypes.bfloat16, dtypes.float16, *_FP8)
_WIDE = (dtypes.float32, dtypes.tfloat32)


@instruction("tensor")
def nc_matmul(
    dst: Operand,
    stationary: Operand,
    moving: Operand,
    is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False,
    is_transpose: bool = False,
    accumulate: Any = None,
    tile_position: Any = (),
    tile_size: Any = (),
    perf_mode: Any = _PLAIN,
    name: str | None = None,
) -> None:
    if isinstance(accumulate, tuple | list):  # NKI 0.2: (tile_position, tile_size, perf_mode)
        what = "nc_matmul with `tile_position` as its seventh argument"
        refused_in(releases.NO_FORMS_OF_0_2, what, "pass it by keyword")
        if isinstance(tile_size, enums.matmul_perf_mode):
            perf_mode, tile_size = tile_size, ()
        accumulate, tile_position, tile_size = None, accumulate, tile_position or tile_size
    matmul_rules.check_placement(dst, stationary, moving)
    _check_input_dtypes(stationary, moving)
    if is_transpose:
        check_tensor_engine_result(dst, stationary)
    else:
        matmul_rules.check_result_dtype(dst)

    double_row = perf_mode is not _PLAIN and _is_double_row(perf_mode)
    if double_row:
        _check_double_row(stationary, moving, is_transpose)
    rows, columns = stationary.free_size >> double_row, moving.free_size >> double_row
    matmul_rules.check_sizes(dst, stationary, moving, rows, columns)
    matmul_rules.check_one_bank(dst)
    if tile_position or tile_size:
        _, width = matmul_rules.checked_tiling(tile_position, tile_size, moving.shape[0], rows)
        if double_row and width != PARTITIONS:
            rule("unsupported-on-device", "double_row cannot be combined with column tiling")
    if dst.dynamic or stationary.dynamic or moving.dynamic:
        matmul_rules.check_indirection(dst, stationary, moving, tile_position)
        _check_indirect_inputs(stationary, moving, is_transpose)

    left, right = _read_matrix(stationary, rows), _read_matrix(moving, columns)
    right = lanes.as_floats(right, moving.dtype)
    if is_transpose and current_core().generation >= 3:
        step(INSPECT, _check_selection, right)
        result = step(CONTRACT, _routed, left, right)
        if accumulate:
            result = lanes.as_floats(result, stationary.dtype)
        write(dst, result, by=matmul_store(bool(accumulate)))
    else:
        product = step(CONTRACT, multiply, lanes.as_floats(left, stationary.dtype), right)
        write(dst, product, by=matmul_store(accumulate))
    if not is_transpose:
        count_matmul(stationary.size * columns)
    takes(costs.matmul, rows, columns, moving, is_transpose, tile_position, tile_size)


def multiply(left: Array, right: Array) -> Array:
    product: Array = left.T @ right
    return product


def _read_matrix(tile: Operand, columns: int) -> Value:
    values = read(tile)
    return values if tile.shape[1:] == (columns,) else lanes.reshaped(values, -1, columns)


def _check_selection(selection: Array, undefined: Undefined = None) -> None:
    picks = selection != 0
    if undefined is None and (picks.sum(axis=0).max() > 1 or (selection[picks] != 1).any()):
        not_emulated(
            "is_transpose=True with a `moving` tile that is not an identity or a permutation",
            "pass an identity matrix, or leave is_transpose out",
        )


def _routed(data: Array, selection: Array) -> Array:
    """Transpose mode: each column of ``moving`` picks a row of ``stationary``, bit for bit."""
    picks = selection != 0
    result: Array = data[picks.argmax(axis=0)].T
    result[:, ~picks.any(axis=0)] = 0
    return result


def _check_input_dtypes(stationary: Operand, moving: Operand) -> None:
    left, right = stationary.dtype, moving.dtype
    check_dtype("stationary", stationary, _WIDE + _NARROW)
    check_dtype("moving", moving, _WIDE + _NARROW)
    if left.is_packed or right.is_packed:
        refuse("wrong-dtype", "nc_matmul cannot read packed dtypes", "use nisa.nc_matmul_mx")
    if left.is_float and right.is_float and (left.itemsize == 4) != (right.itemsize == 4):
        rule(
            "wrong-dtype",
            f"a matmul cannot mix {left} with {right}: if one input has 32 bits, both must",
            "convert one of them with nisa.tensor_copy",
            legacy=False,
        )
    if left is dtypes.float8_e4m3fn or right is dtypes.float8_e4m3fn:
        needs_generation(4, "a matmul of float8_e4m3fn")
        if left is dtypes.float8_e4m3 or right is dtypes.float8_e4m3:
            rule("wrong-dtype", "a matmul cannot mix float8_e4m3 with float8_e4m3fn")


def _is_double_row(perf_mode: Any) -> bool:
    if isinstance(perf_mode, str):  # AWS's kernel library passes the names.
        perf_mode = _PERF_MODE_NAMES.get(perf_mode, perf_mode)
    check_member("perf_mode", perf_mode, enums.matmul_perf_mode)
    return perf_mode is not _PLAIN


def _check_double_row(stationary: Operand, moving: Operand, is_transpose: bool) -> None:
    needs_generation(3, "matmul_perf_mode.double_row")
    for name, tile in ("stationary", stationary), ("moving", moving):
        check_dtype(name, tile, _FP8)
        if tile.shape[1] != 2:
            refuse(
                "tile-shape",
                f"with double_row, the first free dimension of `{name}` must be 2, "
                f"but it is {tile!r}",
                "the contraction is split as [partitions, 2, columns]",
            )
    if is_transpose:  # Source: the Trainium2 architecture guide.
        rule("unsupported-on-device", "double_row cannot be combined with is_transpose")


def _check_indirect_inputs(stationary: Operand, moving: Operand, is_transpose: bool) -> None:
    for name, tile in ("stationary", stationary), ("moving", moving):
        if index_of(tile):
            check_dtype(name, tile, _NARROW)
    if is_transpose and index_of(moving):
        rule("unsupported-on-device", "with is_transpose, `moving` cannot be an .indirect() view")
