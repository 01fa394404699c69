"""Instructions that reduce, search or gather, and so change the shape."""

from math import prod
from typing import Any

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.legacy.mapping import Masked, column
from pytest_nki.emulator.api.legacy.reducing import reduced
from pytest_nki.emulator.api.legacy.regions import NOTHING, Region, box_of, rows_of, source_part
from pytest_nki.emulator.api.legacy.results import issued, tile_argument
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import uint32
from pytest_nki.emulator.isa import gathers, reductions, searches

__all__ = [
    "bn_aggr",
    "bn_stats",
    "local_gather",
    "max8",
    "nc_find_index8",
    "nc_match_replace8",
    "sequence_bounds",
    "tensor_partition_reduce",
    "tensor_reduce",
]


def tensor_reduce(
    op: Any,
    data: Any,
    axis: Any,
    *,
    mask: Any = None,
    dtype: Any = None,
    negate: bool = False,
    keepdims: bool = False,
    **hints: Any,
) -> NkiTensor:
    tile = tile_argument("data", data)
    element = tile.dtype if dtype is None else dtype

    def compute(view: NkiTensor, axes: list[int]) -> NkiTensor:
        dst = ndarray(view.shape[: axes[0]], element)
        reductions.tensor_reduce(dst, op, view, axes, negate)
        return dst

    return reduced("tensor_reduce", compute, tile, axis, element, mask, keepdims)


def tensor_partition_reduce(
    op: Any, data: Any, *, mask: Any = None, dtype: Any = None, **hints: Any
) -> NkiTensor:
    tile = tile_argument("data", data)
    region = written = box_of(mask, tile.shape, "tensor_partition_reduce")
    if region is not None and region is not NOTHING:
        written = Region((range(1), *region.box[1:]))
    return issued(
        (1, *tile.shape[1:]),
        tile.dtype if dtype is None else dtype,
        written,
        lambda dst: reductions.tensor_partition_reduce(dst, op, source_part(tile, region)),
    )


def _by_row(call: Masked, dtype: Any, *free: int) -> NkiTensor:
    return call.result(dtype, (call.shape[0], *free))


def bn_stats(data: Any, *, mask: Any = None, dtype: Any = None, **hints: Any) -> NkiTensor:
    return _by_row(Masked(reductions.bn_stats, {"data": data}, mask, elementwise=False), dtype, 6)


def bn_aggr(data: Any, *, mask: Any = None, dtype: Any = None, **hints: Any) -> NkiTensor:
    return _by_row(Masked(reductions.bn_aggr, {"data": data}, mask, elementwise=False), dtype, 2)


def max8(*, src: Any, mask: Any = None, dtype: Any = None, **hints: Any) -> NkiTensor:
    return _by_row(Masked(searches.max8, {"src": src}, mask, elementwise=False), dtype, 8)


def nc_find_index8(
    *, data: Any, vals: Any, mask: Any = None, dtype: Any = None, **hints: Any
) -> NkiTensor:
    call = Masked(searches.nc_find_index8, {"data": data}, mask, elementwise=False, vals=vals)
    return _by_row(call, uint32 if dtype is None else dtype, 8)


def nc_match_replace8(
    *,
    data: Any,
    vals: Any,
    imm: Any,
    dst_idx: Any = None,
    mask: Any = None,
    dtype: Any = None,
    **hints: Any,
) -> NkiTensor:
    return Masked(
        searches.nc_match_replace8,
        {"data": data},
        mask,
        elementwise=False,
        vals=vals,
        imm=imm,
        dst_idx=dst_idx,
    ).result(dtype)


def sequence_bounds(*, segment_ids: Any, dtype: Any = None) -> NkiTensor:
    call = Masked(searches.sequence_bounds, {"segment_ids": segment_ids}, None)
    return _by_row(call, dtype, 2, *call.shape[1:])


def local_gather(
    src_buffer: Any,
    index: Any,
    num_elem_per_idx: int = 1,
    num_valid_indices: int | None = None,
    *,
    mask: Any = None,
) -> NkiTensor:
    table, positions = tile_argument("src_buffer", src_buffer), tile_argument("index", index)
    counts = (*positions.shape[1:], gathers.PARTITIONS_PER_GPSIMD_CORE)
    if num_valid_indices not in (None, prod(counts)):
        counts = (num_valid_indices or 0,)
    shape = (positions.shape[0], *counts, num_elem_per_idx)
    region = box_of(mask, positions.shape[:1], "local_gather")

    def issue(dst: NkiTensor) -> None:
        rows = column("src_buffer", table, region), column("index", positions, region)
        gathers.local_gather(dst, *rows, num_elem_per_idx, num_valid_indices)

    return issued(shape, table.dtype, rows_of(region, shape), issue)
