"""``quantize_mx`` and ``nc_matmul_mx``.

The source of the rules is the reference of each, and for scales the guide to MXFP matmuls.
"""

from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic import mx
from pytest_nki.emulator.arithmetic.casts import to_float32
from pytest_nki.emulator.checks.definedness import Undefined, either, moved, selected
from pytest_nki.emulator.checks.operands import check_buffer, check_tiles
from pytest_nki.emulator.checks.starts import index_of
from pytest_nki.emulator.findings import refuse, rule
from pytest_nki.emulator.instruction import count_matmul, instruction
from pytest_nki.emulator.isa import matmul_rules
from pytest_nki.emulator.isa.matmul import multiply
from pytest_nki.emulator.memory.access import read, write, write_matmul
from pytest_nki.emulator.memory.storage import PARTITIONS, QUADRANT, SBUF
from pytest_nki.emulator.memory.tensor import NkiTensor

__all__ = ["nc_matmul_mx", "quantize_mx"]

_SCALES_PER_QUADRANT = QUADRANT // mx.GROUP_PARTITIONS
_SCALE_STARTS = (0, 4, 8, 12)
_SCALE_DTYPES = (dtypes.float8_e8m0fnu, dtypes.uint8)
_FP8_DTYPES = (dtypes.float8_e4m3fn_x4, dtypes.float8_e5m2_x4)


@instruction("vector", since=4)
def quantize_mx(
    dst: NkiTensor, src: NkiTensor, dst_scale: NkiTensor, name: str | None = None
) -> None:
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

    values, undefined = read(src)
    values = to_float32(values).reshape(src.shape[0], -1)
    packed, scales = mx.quantize(values, dst.numpy_dtype)
    data_undefined = scales_undefined = None
    if undefined is not None:
        groups = undefined.reshape(len(scales), mx.GROUP_PARTITIONS, -1, mx.LANES)
        scales_undefined = groups.max(axis=(1, 3))
        # Garbage spoils its group's scale, and with it every element but the written zeros.
        nonzero = (values != 0) | (undefined.reshape(values.shape) != 0)
        spoilt = nonzero.reshape(*packed.shape, mx.LANES).any(axis=-1)
        data_undefined = selected(spoilt, _for_each_partition(scales_undefined), None)

    def placed(compact: Array) -> Array:
        spread = np.zeros((len(scale_rows), compact.shape[1]), compact.dtype)
        spread[scale_rows] = compact
        return spread

    write(dst, packed, data_undefined)
    stored = placed(scales).view(dst_scale.numpy_dtype)
    write(dst_scale, stored, moved(scales_undefined, placed), scale_rows)


@instruction("tensor", since=4)
def nc_matmul_mx(
    dst: NkiTensor,
    stationary: NkiTensor,
    moving: NkiTensor,
    stationary_scale: NkiTensor,
    moving_scale: NkiTensor,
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

    left, left_undefined = _dequantized("stationary", stationary, stationary_scale)
    right, right_undefined = _dequantized("moving", moving, moving_scale)
    write_matmul(dst, *multiply(left, left_undefined, right, right_undefined), accumulate)
    count_matmul(left.size * columns)


def _dequantized(name: str, data: NkiTensor, scale: NkiTensor) -> tuple[Array, Undefined]:
    """The matrix that a packed tile and its scales stand for, with the contraction first."""
    _require_dtype(name, data, *_FP8_DTYPES, dtypes.float4_e2m1fn_x4)
    scale_rows = _checked_scale_rows(f"{name}_scale", scale, data)
    if _index_place(data) != _index_place(scale):
        rule(
            "unsupported-on-device",
            f"`{name}` and `{name}_scale` must both be .indirect() with one index, or neither",
        )
    packed, data_undefined = read(data)
    scales, scales_undefined = read(scale, scale_rows)
    shape = data.shape[0], data.free_size
    values = mx.dequantize(packed.reshape(shape), scales[scale_rows].reshape(-1, shape[1]))

    undefined = moved(data_undefined, lambda marks: marks.reshape(*shape, 1))
    if scales_undefined is not None:
        marks = _for_each_partition(scales_undefined[scale_rows]).reshape(*shape, 1)
        undefined = either(undefined, selected(values != 0, marks, None))

    def matrix(array: Array) -> Array:
        return np.broadcast_to(array, values.shape).swapaxes(1, 2).reshape(-1, shape[1])

    return matrix(values), moved(undefined, matrix)


def _for_each_partition(of_groups: Array) -> Array:
    return of_groups.repeat(mx.GROUP_PARTITIONS, axis=0)


def _index_place(tile: NkiTensor) -> object:
    index = index_of(tile)
    return index and (index.storage, index.offset, index.strides)


def _require_dtype(name: str, tile: NkiTensor, *allowed: dtypes.NkiType) -> None:
    """Unlike elsewhere, another dtype has no meaning here, so the rule cannot be waived."""
    if tile.dtype not in allowed:
        wanted = " or ".join(map(str, allowed))
        refuse("wrong-dtype", f"`{name}` of an MX instruction must be {wanted}, not {tile.dtype}")


def _checked_scale_rows(name: str, scale: NkiTensor, data: NkiTensor) -> Array:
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
