"""Largest values, and the positions of values, within each partition."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic import search
from pytest_nki.emulator.dtypes import bfloat16, float32, int32, uint16, uint32
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.gathers import PARTITIONS_PER_GPSIMD_CORE, check_whole_cores, unsnaked
from pytest_nki.emulator.isa.lanes import read_floats, read_rows, write_floats
from pytest_nki.emulator.machine.flows import INSPECT, MOVE, OPAQUE, Opaque
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, Value, given, step, takes, write
from pytest_nki.emulator.rules.engines import (
    check_direct_tiles,
    check_free_size,
    check_gpsimd_reaches,
    check_limit,
    check_not_packed,
)
from pytest_nki.emulator.rules.operands import check_dtype, check_same_free_size
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.definedness import Undefined, either, moved, reduced, scanned
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import current_instruction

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
def max8(dst: Operand, src: Operand, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, src=src)
    check_free_size("dst", dst, 8)
    if dst.ndim > 2:
        rule(
            "tile-shape",
            f"`dst` of max8 must have two dimensions, but it is {dst!r}",
            "reshape it to (partitions, 8)",
            legacy=False,
        )
    _check_searchable(src)
    if src.free_size < 8:
        refuse("tile-shape", f"max8 cannot find 8 values in {src!r}", "pad it with -inf")
    write_floats(dst, step(OPAQUE, partial(search.largest, count=8), read_floats(src)))
    takes(costs.passes, 1, src)


@instruction("vector")
def nc_find_index8(dst: Operand, data: Operand, vals: Operand, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, data=data, vals=vals)
    check_free_size("vals", vals, 8)
    _check_searchable(data)
    _write_positions("dst", dst, _matches(read_floats(data), read_floats(vals), backwards=False))
    takes(costs.passes, 1, data)


@instruction("vector")
def nc_match_replace8(
    dst: Operand,
    data: Operand,
    vals: Operand,
    imm: float,
    dst_idx: Operand | None = None,
    name: str | None = None,
) -> None:
    check_direct_tiles(dst=dst, data=data, vals=vals, **({"dst_idx": dst_idx} if dst_idx else {}))
    check_same_free_size(dst=dst, data=data)
    check_free_size("vals", vals, 8)
    values, wanted = read_floats(data), read_floats(vals)
    positions = _matches(values, wanted, backwards=True)
    fill = lanes.constant("imm", imm)

    def replaced(values: Array, wanted: Array, positions: Array) -> Array:
        found = positions != search.NOT_FOUND
        result = values.copy()
        result[np.nonzero(found)[0], positions[found]] = fill
        return result

    spoilt = Opaque(lambda _, marks, __: either(marks[0], reduced(marks[1])))
    write_floats(dst, step(spoilt, replaced, values, wanted, positions))
    if dst_idx is not None:
        _write_positions("dst_idx", dst_idx, positions)
    takes(costs.passes, 1, data, dst)


@instruction("gpsimd", since=3)
def nonzero_with_count(
    dst: Operand,
    src: Operand,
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

    def listed(values: Array) -> Array:
        results = np.zeros((len(values), values.shape[1] + 1), np.int32)
        results[is_used] = search.nonzero_positions(values[is_used], offset, padding)
        return results

    write(dst, step(OPAQUE, listed, read_rows(src, given(is_used))), given(is_used))


@instruction("gpsimd")
def sequence_bounds(dst: Operand, segment_ids: Operand, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, segment_ids=segment_ids)
    check_gpsimd_reaches(dst=dst, segment_ids=segment_ids)
    check_dtype("segment_ids", segment_ids, [float32, int32])
    check_dtype("dst", dst, [float32, int32])
    check_free_size("dst", dst, 2 * segment_ids.free_size, "a start and an end for each id")
    if segment_ids.shape[0] != 1:
        rule("tile-shape", f"sequence_bounds takes one partition, not {segment_ids.shape[0]}")
    ids = read_rows(segment_ids)
    step(INSPECT, _check_ids, ids)
    write_floats(dst, step(OPAQUE, _bounds_of_rows, ids))


def _check_ids(ids: Array, undefined: Array | None = None) -> None:
    known = ids if undefined is None else ids[undefined == 0]
    if (wrong := known[(known < 0) | (known != np.floor(known))]).size:
        rule(
            "unsupported-on-device",
            f"sequence_bounds takes only ids that are whole and not negative, not {wrong[0]}",
            "number the segments from 1, and mark padding with 0",
        )


def _bounds_of_rows(ids: Array) -> Array:
    return np.stack([search.segment_bounds(row) for row in ids])


@instruction("gpsimd")
def topk(
    val_dst: Operand,
    idx_dst: Operand,
    src: Operand,
    n: int,
    sorted: Any = False,
    name: str | None = None,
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
    descends = bool(sorted) and not isinstance(sorted, str)  # until NKI 0.6, `name` stood here
    check_limit("results", count, 1, 8192 if descends else 32_767)
    if src.free_size % 2:  # Source: one project's notes on NCC_IXCG164.
        warn(
            "tile-shape",
            f"the compiler is reported to refuse topk on an odd number of columns, as in {src!r}",
            "pad each partition to an even number of elements",
        )
    held = src.free_size * PARTITIONS_PER_GPSIMD_CORE
    if not count <= length <= held:
        refuse("tile-shape", f"topk needs n from {count} (its K) to {held} (all of `src`), not {n}")

    cores, lane = np.divmod(np.arange(src.shape[0])[:, None], PARTITIONS_PER_GPSIMD_CORE)
    ranks = lane + PARTITIONS_PER_GPSIMD_CORE * np.arange(count)

    def snaked(results: Array) -> Any:
        return (results[:, ::-1] if descends else results)[cores, np.minimum(ranks, count - 1)]

    rows = lanes.as_floats(read_rows(src), src.dtype)
    lists = step(MOVE, lambda each: unsnaked(each)[:, :length], rows)
    positions = step(OPAQUE, partial(search.positions_of_largest, count=count), lists)
    largest = step(MOVE, partial(np.take_along_axis, axis=1), lists, positions)
    values, indices = step(MOVE, snaked, largest), step(MOVE, snaked, positions)
    write(val_dst, values, given(ranks < count))
    write(idx_dst, lanes.converted(indices, np.uint32), given(ranks < count))
    takes(costs.topk, length, val_dst)


def _check_searchable(tile: Operand) -> None:
    check_limit("elements per partition", tile.free_size, 8, _MOST_SEARCHED)
    if len(tile.shape) > 3 and sum(size > 1 for size in tile.shape[1:]) > 2:
        rule(
            "tile-shape",
            f"{current_instruction()} takes up to 3 dimensions, but this is {tile!r}",
            legacy=False,
        )


def _matches(data: Value, wanted: Value, backwards: bool) -> Value:
    find = partial(search.match_positions, backwards=backwards)
    return step(Opaque(_spoilt_matches), find, data, wanted)


def _write_positions(name: str, tile: Operand, positions: Value) -> None:
    """NOT_FOUND wraps around to the all-ones sentinel."""
    check_free_size(name, tile, 8)
    if name == "dst":  # The reference gives no dtypes for `dst_idx`.
        check_dtype(name, tile, [uint16, uint32])
    check_not_packed(tile)
    write(tile, lanes.converted(positions, tile.numpy_dtype))


def _spoilt_matches(_: Sequence[Any], marks: Sequence[Undefined], positions: Array) -> Undefined:
    # Garbage could have matched first only if it lies before the match. NOT_FOUND picks the end.
    passed = moved(scanned(marks[0]), lambda each: np.take_along_axis(each, positions, 1))
    return either(passed, marks[1])
