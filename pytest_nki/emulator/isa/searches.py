"""Largest values, and the positions of values, within each partition."""

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic import search
from pytest_nki.emulator.arithmetic.casts import to_float32
from pytest_nki.emulator.checks.definedness import Undefined, either, moved, reduced, scanned
from pytest_nki.emulator.checks.operands import check_dtype, check_same_free_size
from pytest_nki.emulator.dtypes import bfloat16, float32, int32, uint16, uint32
from pytest_nki.emulator.findings import refuse, rule
from pytest_nki.emulator.instruction import current_instruction, instruction
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.isa.engine_rules import (
    check_direct_tiles,
    check_free_size,
    check_gpsimd_reaches,
    check_limit,
)
from pytest_nki.emulator.isa.gathers import (
    PARTITIONS_PER_GPSIMD_CORE,
    check_whole_cores,
    unsnaked,
)
from pytest_nki.emulator.isa.lanes import Lanes, read_floats, read_rows, write_floats
from pytest_nki.emulator.memory.access import write
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.memory.views import whole_number

__all__ = [
    "max8",
    "nc_find_index8",
    "nc_match_replace8",
    "nonzero_with_count",
    "sequence_bounds",
    "topk",
]

_MOST_SEARCHED = 16_384


@instruction("vector")
def max8(dst: NkiTensor, src: NkiTensor, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, src=src)
    check_free_size("dst", dst, 8)
    _check_searchable(src)
    if src.free_size < 8:
        refuse("tile-shape", f"max8 cannot find 8 values in {src!r}", "pad it with -inf")
    values, undefined = read_floats(src)
    write_floats(dst, search.largest(values, 8), reduced(undefined))


@instruction("vector")
def nc_find_index8(
    dst: NkiTensor, data: NkiTensor, vals: NkiTensor, name: str | None = None
) -> None:
    check_direct_tiles(dst=dst, data=data, vals=vals)
    check_free_size("vals", vals, 8)
    _check_searchable(data)
    _write_positions("dst", dst, *_matches(read_floats(data), read_floats(vals), backwards=False))


@instruction("vector")
def nc_match_replace8(
    dst: NkiTensor,
    data: NkiTensor,
    vals: NkiTensor,
    imm: float,
    dst_idx: NkiTensor | None = None,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, data=data, vals=vals, **({"dst_idx": dst_idx} if dst_idx else {}))
    check_same_free_size(dst=dst, data=data)
    check_free_size("vals", vals, 8)
    (values, undefined), wanted = read_floats(data), read_floats(vals)
    positions, positions_undefined = _matches((values, undefined), wanted, backwards=True)
    found = positions != search.NOT_FOUND
    replaced = values.copy()
    replaced[np.nonzero(found)[0], positions[found]] = lanes.constant("imm", imm)
    write_floats(dst, replaced, either(undefined, reduced(wanted[1])))
    if dst_idx is not None:
        _write_positions("dst_idx", dst_idx, positions, positions_undefined)


@instruction("gpsimd", since=3)
def nonzero_with_count(
    dst: NkiTensor,
    src: NkiTensor,
    index_offset: int = 0,
    padding_val: int = -1,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, src=src)
    check_gpsimd_reaches(dst=dst, src=src)
    check_dtype("src", src, [float32, int32])
    check_dtype("dst", dst, [int32])
    check_free_size("dst", dst, src.free_size + 1, "one more than `src`, for the count")
    offset = whole_number(index_offset, "index_offset")
    padding = whole_number(padding_val, "padding_val")
    is_used = np.arange(src.shape[0]) % PARTITIONS_PER_GPSIMD_CORE == 0
    values, undefined = read_rows(src, is_used)
    results = np.zeros((len(values), dst.free_size), np.int32)
    results[is_used] = search.nonzero_positions(values[is_used], offset, padding)
    write(dst, results, reduced(undefined), is_used)


@instruction("gpsimd")
def sequence_bounds(dst: NkiTensor, segment_ids: NkiTensor, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, segment_ids=segment_ids)
    check_gpsimd_reaches(dst=dst, segment_ids=segment_ids)
    check_dtype("segment_ids", segment_ids, [float32, int32])
    check_dtype("dst", dst, [float32, int32])
    check_free_size("dst", dst, 2 * segment_ids.free_size, "a start and an end for each id")
    if segment_ids.shape[0] != 1:
        rule("tile-shape", f"sequence_bounds takes one partition, not {segment_ids.shape[0]}")
    ids, undefined = read_rows(segment_ids)
    write_floats(dst, np.stack([search.segment_bounds(row) for row in ids]), reduced(undefined))


@instruction("gpsimd")
def topk(
    val_dst: NkiTensor, idx_dst: NkiTensor, src: NkiTensor, n: int, name: str | None = None
) -> None:
    """Each core's 16 partitions hold one list, as a snake, and its results come back as one.

    The reference is vague about the layout of the results; this is how AWS's gpsimd_topk kernel
    reads them. The rest of both tiles is not written.
    """
    check_direct_tiles(val_dst=val_dst, idx_dst=idx_dst, src=src)
    check_gpsimd_reaches(val_dst=val_dst, idx_dst=idx_dst, src=src)
    check_same_free_size(val_dst=val_dst, idx_dst=idx_dst)
    check_dtype("src", src, [bfloat16])
    check_dtype("val_dst", val_dst, [bfloat16])
    check_dtype("idx_dst", idx_dst, [uint32])
    check_whole_cores(src)
    length, count = whole_number(n, "n"), val_dst.free_size
    check_limit("input elements", length, 8, 65_535)
    check_limit("results", count, 1, 32_767)
    held = src.free_size * PARTITIONS_PER_GPSIMD_CORE
    if not count <= length <= held:
        refuse("tile-shape", f"topk needs n from {count} (its K) to {held} (all of `src`), not {n}")

    rows, undefined = read_rows(src)
    lists = unsnaked(to_float32(rows))[:, :length]
    positions = search.positions_of_largest(lists, count)
    undefined = reduced(moved(undefined, lambda marks: unsnaked(marks)[:, :length]))
    cores, lane = np.divmod(np.arange(src.shape[0])[:, None], PARTITIONS_PER_GPSIMD_CORE)
    ranks = lane + PARTITIONS_PER_GPSIMD_CORE * np.arange(count)
    chosen = positions[cores, np.minimum(ranks, count - 1)]
    undefined = moved(undefined, lambda marks: marks[cores, 0])
    write(val_dst, lists[cores, chosen], undefined, ranks < count)
    write(idx_dst, chosen.astype(np.uint32), undefined, ranks < count)


def _check_searchable(tile: NkiTensor) -> None:
    check_limit("elements per partition", tile.free_size, 8, _MOST_SEARCHED)
    if len(tile.shape) > 3 and sum(size > 1 for size in tile.shape[1:]) > 2:
        rule(
            "tile-shape",
            f"{current_instruction()} takes up to 3 dimensions, but this is {tile!r}",
            legacy=False,
        )


def _matches(data: Lanes, wanted: Lanes, backwards: bool) -> tuple[Array, Undefined]:
    positions = search.match_positions(data[0], wanted[0], backwards)
    # Garbage could have matched first only if it lies before the match. NOT_FOUND picks the end.
    passed = moved(scanned(data[1]), lambda marks: np.take_along_axis(marks, positions, 1))
    return positions, either(passed, wanted[1])


def _write_positions(name: str, tile: NkiTensor, positions: Array, undefined: Undefined) -> None:
    """NOT_FOUND wraps around to the all-ones sentinel."""
    check_free_size(name, tile, 8)
    if name == "dst":  # The reference gives no dtypes for `dst_idx`.
        check_dtype(name, tile, [uint16, uint32])
    lanes.check_not_packed(tile)
    write(tile, positions.astype(tile.numpy_dtype), undefined)
