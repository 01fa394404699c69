"""Copies between tiles by the compute engines."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.dtypes import bool_, uint8, uint16, uint32
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.machine.addressing import ColumnOffsets
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.flows import ELEMENTWISE, INSPECT, MOVE, SELECT, SOURCE, Marked
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, given, read, step, takes, write
from pytest_nki.emulator.memory.storage import ON_CHIP, PSUM, QUADRANT, partitions_taken
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.engines import (
    check_direct,
    check_elementwise,
    check_same_dtype,
    check_scalar_scatter,
    choose_engine,
    report_both_in_psum,
)
from pytest_nki.emulator.rules.operands import check_buffer, check_dtype, check_same_free_size
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import current_core

__all__ = ["nc_stream_shuffle", "tensor_copy", "tensor_copy_predicated"]

_UNKNOWN = Engine.unknown
_UNCHANGED = 255


@instruction("vector")
def tensor_copy(
    dst: Operand,
    src: Operand,
    engine: Engine = _UNKNOWN,
    name: str | None = None,
    *,
    dtype: Any = None,  # in no reference, but AWS's matmul tutorial passes it; dst decides
) -> None:
    check_elementwise(dst=dst, src=src)
    keeps_bits = dst.dtype is src.dtype
    if engine is not _UNKNOWN:
        engines = [Engine.vector, Engine.scalar]
        if not any(tile.dynamic is ColumnOffsets for tile in (dst, src)):
            engines.append(Engine.gpsimd)
        choose_engine(engine, engines, dst=dst, src=src)
        if engine is Engine.scalar:
            check_scalar_scatter(dst)
            core = current_core()
            keeps_bits &= core.generation > 2
            if not core.legacy:
                needs_generation(3, "tensor_copy on the Scalar Engine")
    if keeps_bits:
        write(dst, read(src))
    else:
        lanes.write_floats(dst, lanes.read_floats(src))
    takes(costs.copy_or_scale, engine is _UNKNOWN, src, dst)


@instruction("vector")
def tensor_copy_predicated(
    dst: Operand,
    src: Any,
    predicate: Operand,
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    tile = src if isinstance(src, Operand) else None
    check_elementwise(dst=dst, predicate=predicate, **({"src": tile} if tile else {}))
    check_dtype("predicate", predicate, (uint8, uint16, uint32, bool_))
    if tile is not None:
        check_direct(src=tile)
        check_same_dtype(dst=dst, src=tile)
        if tile.buffer is PSUM and predicate.buffer is PSUM:
            report_both_in_psum("src", "predicate")
    values = lanes.read_as("src", src, dst)
    chosen = step(ELEMENTWISE, partial(_is_chosen, reverse_pred), lanes.read_rows(predicate))
    # Where the predicate is garbage, so is the result, whichever way it falls.
    written = step(INSPECT, _or_undefined, chosen)
    write(dst, step(ELEMENTWISE, _spread_over, values, chosen), written)
    takes(costs.tensor_copy_predicated, dst, src, predicate)


def _is_chosen(reverse: bool, flags: Array) -> Any:
    return flags == 0 if reverse else flags != 0


def _or_undefined(chosen: Array, undefined: Undefined = None) -> Array:
    return chosen if undefined is None else chosen | (undefined != 0)


def _spread_over(values: Array, chosen: Array) -> Array:
    return np.broadcast_to(values, chosen.shape)


@instruction("vector")
def nc_stream_shuffle(
    dst: Operand, src: Operand, shuffle_mask: Sequence[int], name: str | None = None
) -> None:
    check_buffer("dst", dst, *ON_CHIP)
    check_buffer("src", src, *ON_CHIP)
    check_direct(dst=dst, src=src)
    check_same_free_size(dst=dst, src=src)
    check_same_dtype(dst=dst, src=src)
    _check_quadrants(dst=dst, src=src)
    mask = np.array([whole_number(each, "each entry of shuffle_mask") for each in shuffle_mask])
    if len(mask) != QUADRANT or not ((mask >= 0) & (mask < QUADRANT) | (mask == _UNCHANGED)).all():
        refuse(
            "tile-shape",
            f"shuffle_mask needs 32 entries, each from 0 to 31 or 255, but it is {mask.tolist()}",
        )
    quadrants, positions = np.divmod(np.arange(dst.shape[0]), QUADRANT)
    changed = mask[positions] != _UNCHANGED
    sources = quadrants * QUADRANT + mask[positions]
    outside = changed & (sources >= src.shape[0])
    sources[outside | ~changed] = 0
    values = step(MOVE, itemgetter(sources), lanes.read_rows(src))
    if outside.any():
        unspecified = step(SOURCE, _unspecified, src.live)
        values = step(SELECT, _as_it_is, given(outside[:, None]), unspecified, values)
    write(dst, values, None if changed.all() else given(changed))
    takes(costs.passes, 1, src, dst)


def _unspecified(src: View) -> Marked:
    return np.zeros((), src.numpy_dtype), lanes.garbage_marks((), src.storage.label)


def _as_it_is(outside: Array, unspecified: Array, values: Array) -> Array:
    return values


def _check_quadrants(**tiles: Operand) -> None:
    """Source: nc_stream_shuffle, constraint 3. The larger tile decides for both."""
    count = max(tile.shape[0] for tile in tiles.values())
    alignment = partitions_taken(count)
    for name, tile in tiles.items():
        if tile.start_partition % alignment:
            rule(
                "start-partition",
                f"`{name}` of nc_stream_shuffle starts at partition {tile.start_partition}, but a "
                f"shuffle of {count} partitions must start at a multiple of {alignment}",
                "start at the quadrant's first partition, and choose the row with shuffle_mask",
            )
