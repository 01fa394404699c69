"""``quantize_mx`` and ``nc_matmul_mx``.

The source of the rules is the reference of each, and for scales the guide to MXFP matmuls.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic import mx
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.matmul import multiply
from pytest_nki.emulator.isa.transpose import matmul_store
from pytest_nki.emulator.machine.flows import CONTRACT, MOVE, UNMARKED, Opaque
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import (
    Operand,
    Value,
    count_matmul,
    given,
    step,
    takes,
    write,
)
from pytest_nki.emulator.memory.storage import PARTITIONS, QUADRANT, SBUF
from pytest_nki.emulator.rules import matmul as matmul_rules
from pytest_nki.emulator.rules.operands import check_buffer, check_tiles
from pytest_nki.emulator.rules.starts import index_of
from pytest_nki.emulator.sanitizers.definedness import Undefined, either, moved, reduced, selected
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.versions import (
    behaves,
)

__all__ = ["nc_matmul_mx", "quantize_mx"]

_SCALES_PER_QUADRANT = QUADRANT // mx.GROUP_PARTITIONS
_SCALE_STARTS = (0, 4, 8, 12)
_SCALE_DTYPES = (dtypes.float8_e8m0fnu, dtypes.uint8)
_FP8_DTYPES = (dtypes.float8_e4m3fn_x4, dtypes.float8_e5m2_x4)


@instruction("vector", since=4)
def quantize_mx(dst: Operand, src: Operand, dst_scale: Operand, name: str | None = None) -> None:
    check_buffer("dst", dst, SBUF)
    check_buffer("src", src, SBUF)
    check_tiles(dst=dst, src=src)
    _require_dtype("src", src, dtypes.bfloat16, dtypes.float16)
    _require_dtype("dst", dst, *_FP8_DTYPES)
    if src.free_size != mx.LANES * dst.free_size:
        refuse(
            "tile-shape",
            f"quantize_mx packs 4 elements into 1, so {src!r} does not fit {dst!r}",
        )
    scale_rows = _checked_scale_rows("dst_scale", dst_scale, dst)

    values = lanes.as_floats(lanes.read_rows(src), src.dtype)
    doubled = behaves(releases.MX_SCALE_IS_DOUBLED)
    both = step(UNMARKED, partial(mx.quantize, dtype=dst.numpy_dtype, doubled=doubled), values)
    packed = step(Opaque(_spoilt_data, across_partitions=True), _part(0), values, both)
    scales = step(Opaque(_spoilt_scales, across_partitions=True), _part(1), values, both)

    def placed(compact: Array) -> Array:
        spread = np.zeros((len(scale_rows), compact.shape[1]), compact.dtype)
        spread[scale_rows] = compact
        return spread

    stored = lanes.reinterpreted(step(MOVE, placed, scales), dst_scale.numpy_dtype)
    write(dst, packed)
    write(dst_scale, stored, given(scale_rows))
    takes(costs.four_at_once, src)


def _part(number: int) -> Callable[..., Any]:
    return lambda _, both: both[number]


def _spoilt_scales(inputs: Sequence[Any], marks: Sequence[Undefined], _: Any) -> Undefined:
    assert marks[0] is not None
    groups = marks[0].reshape(
        len(marks[0]) // mx.GROUP_PARTITIONS, mx.GROUP_PARTITIONS, -1, mx.LANES
    )
    return reduced(groups, axis=(1, 3), keepdims=False)


def _spoilt_data(inputs: Sequence[Any], marks: Sequence[Undefined], packed: Array) -> Undefined:
    """Garbage spoils its group's scale, and with it every element but the written zeros."""
    nonzero = (inputs[0] != 0) | (marks[0] != 0)
    spoilt = nonzero.reshape(*packed.shape, mx.LANES).any(axis=-1)
    return selected(spoilt, moved(_spoilt_scales(inputs, marks, None), _for_each_partition), None)


@instruction("tensor", since=4)
def nc_matmul_mx(
    dst: Operand,
    stationary: Operand,
    moving: Operand,
    stationary_scale: Operand,
    moving_scale: Operand,
    tile_position: Any = None,
    tile_size: Any = None,
    accumulate: Any = None,
    name: str | None = None,
) -> None:
    matmul_rules.check_placement(dst, stationary, moving)
    matmul_rules.check_result_dtype(dst)
    rows, columns = stationary.free_size, moving.free_size
    matmul_rules.check_sizes(dst, stationary, moving, rows, columns)
    if rows % 2:
        rule(
            "tile-shape",
            f"`stationary` needs an even number of elements per partition, but is {stationary!r}",
            "pad it with a column",
        )
    _, width = matmul_rules.checked_tiling(tile_position, tile_size, moving.shape[0], rows)
    if width != PARTITIONS:
        rule("unsupported-on-device", "nc_matmul_mx has no column tiling: tile_size[1] must be 128")
    matmul_rules.check_indirection(dst, stationary, moving, tile_position)

    left = _dequantized("stationary", stationary, stationary_scale)
    right = _dequantized("moving", moving, moving_scale)
    write(dst, step(CONTRACT, multiply, left, right), by=matmul_store(accumulate))
    count_matmul(stationary.size * mx.LANES * columns)
    takes(costs.matmul, rows, columns, moving, False, tile_position, tile_size)


def _dequantized(name: str, data: Operand, scale: Operand) -> Value:
    """The matrix that a packed tile and its scales stand for, with the contraction first."""
    _require_dtype(name, data, *_FP8_DTYPES, dtypes.float4_e2m1fn_x4)
    scale_rows = _checked_scale_rows(f"{name}_scale", scale, data)
    if _index_place(data) != _index_place(scale):
        rule(
            "unsupported-on-device",
            f"`{name}` and `{name}_scale` must both be .indirect() with one index, or neither",
        )
    columns = data.free_size
    packed = lanes.read_rows(data)
    scales = step(MOVE, itemgetter(scale_rows), lanes.read_rows(scale, given(scale_rows)))
    values = step(Opaque(_spoilt_values, across_partitions=True), mx.dequantize, packed, scales)
    return step(MOVE, lambda array: array.swapaxes(1, 2).reshape(-1, columns), values)


def _spoilt_values(inputs: Sequence[Any], marks: Sequence[Undefined], values: Array) -> Undefined:
    """A scale that is garbage spoils all of its group but the zeros."""
    of_data = moved(marks[0], lambda each: each[..., None])
    of_scales = moved(marks[1], lambda each: _for_each_partition(each)[..., None])
    return either(of_data, selected(values != 0, of_scales, None))


def _for_each_partition(of_groups: Array) -> Array:
    return of_groups.repeat(mx.GROUP_PARTITIONS, axis=0)


def _index_place(tile: Operand) -> object:
    index = index_of(tile)
    return index and (index.memory(), index.strides)


def _require_dtype(name: str, tile: Operand, *allowed: dtypes.NkiType) -> None:
    """Unlike elsewhere, another dtype has no meaning here, so the rule cannot be waived."""
    if tile.dtype not in allowed:
        wanted = " or ".join(map(str, allowed))
        refuse("wrong-dtype", f"`{name}` of an MX instruction must be {wanted}, not {tile.dtype}")


def _checked_scale_rows(name: str, scale: Operand, data: Operand) -> Array:
    """Which partitions of ``scale`` hold scales: the first four of each quadrant of the data."""
    check_buffer(name, scale, SBUF)
    _require_dtype(name, scale, *_SCALE_DTYPES)
    partitions = data.shape[0]
    if partitions % QUADRANT:
        message = f"MX data needs a multiple of {QUADRANT} partitions, but it is {data!r}"
        if partitions % mx.GROUP_PARTITIONS:
            refuse("tile-shape", message, "pad it with zeros")
        rule("tile-shape", message, "pad it with zeros")
    quadrant, place = np.divmod(np.arange(partitions // mx.GROUP_PARTITIONS), _SCALES_PER_QUADRANT)
    used = quadrant * QUADRANT + place
    if scale.shape[0] <= used[-1] or scale.free_size != data.free_size:
        refuse(
            "tile-shape",
            f"the scales of {data!r} span {used[-1] + 1} partitions of {data.free_size} "
            f"elements, but `{name}` is {scale!r}",
            "scales lie in the first 4 partitions of each 32, so give them the data's shape",
        )
    if scale.start_partition % QUADRANT not in _SCALE_STARTS:
        rule(
            "start-partition",
            f"`{name}` starts at partition {scale.start_partition}, but scales start 0, 4, 8 or "
            "12 partitions into a quadrant",
        )
    rows = np.zeros(scale.shape[0], bool)
    rows[used] = True
    return rows
