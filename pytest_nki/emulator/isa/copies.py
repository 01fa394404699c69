"""Copies between tiles by the compute engines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_nki.emulator.checks.definedness import either, moved, selected
from pytest_nki.emulator.checks.operands import (
    check_buffer,
    check_dtype,
    check_same_free_size,
)
from pytest_nki.emulator.dtypes import bool_, uint8, uint16, uint32
from pytest_nki.emulator.findings import refuse, rule
from pytest_nki.emulator.instruction import instruction, needs_generation
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.isa.constants import engine as Engine
from pytest_nki.emulator.isa.engine_rules import (
    are_alike,
    check_direct,
    check_elementwise,
    check_same_dtype,
    check_scalar_scatter,
    choose_engine,
    report_both_in_psum,
)
from pytest_nki.emulator.memory.access import read, write
from pytest_nki.emulator.memory.addressing import ColumnOffsets
from pytest_nki.emulator.memory.storage import ON_CHIP, PSUM, QUADRANT, partitions_taken
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.memory.views import whole_number
from pytest_nki.emulator.state import current_core

__all__ = ["nc_stream_shuffle", "tensor_copy", "tensor_copy_predicated"]

_UNKNOWN = Engine.unknown
_UNCHANGED = 255


@instruction("vector")
def tensor_copy(
    dst: NkiTensor,
    src: NkiTensor,
    engine: Engine = _UNKNOWN,
    name: str | None = None,
    *,
    dtype: Any = None,  # in no reference, but AWS's matmul tutorial passes it; dst decides
) -> None:
    if not are_alike(dst, src):
        check_elementwise(dst=dst, src=src)
    keeps_bits = dst.dtype is src.dtype
    if engine is not _UNKNOWN:
        engines = [Engine.vector, Engine.scalar]
        if not any(isinstance(tile.dynamic, ColumnOffsets) for tile in (dst, src)):
            engines.append(Engine.gpsimd)
        choose_engine(engine, engines, dst=dst, src=src)
        if engine is Engine.scalar:
            check_scalar_scatter(dst)
            core = current_core()
            keeps_bits &= core.generation > 2
            if not core.legacy:
                needs_generation(3, "tensor_copy on the Scalar Engine")
    if keeps_bits:
        write(dst, *read(src))
    else:
        lanes.write_floats(dst, *lanes.read_floats(src))


@instruction("vector")
def tensor_copy_predicated(
    dst: NkiTensor,
    src: Any,
    predicate: NkiTensor,
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    tile = src if isinstance(src, NkiTensor) else None
    check_elementwise(dst=dst, predicate=predicate, **({"src": tile} if tile else {}))
    check_dtype("predicate", predicate, (uint8, uint16, uint32, bool_))
    if tile is not None:
        check_direct(src=tile)
        check_same_dtype(dst=dst, src=tile)
        if tile.buffer is PSUM and predicate.buffer is PSUM:
            report_both_in_psum("src", "predicate")
    values, undefined = lanes.read_as("src", src, dst)
    flags, flags_undefined = lanes.read_rows(predicate)
    chosen = flags == 0 if reverse_pred else flags != 0
    if flags_undefined is not None:
        chosen |= flags_undefined != 0
    write(dst, np.broadcast_to(values, chosen.shape), either(undefined, flags_undefined), chosen)


@instruction("vector")
def nc_stream_shuffle(
    dst: NkiTensor, src: NkiTensor, shuffle_mask: Sequence[int], name: str | None = None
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
    values, undefined = lanes.read_rows(src)
    undefined = moved(undefined, lambda marks: marks[sources])
    if outside.any():
        unspecified = lanes.garbage((len(sources), src.free_size), src.storage.label)
        undefined = selected(outside[:, None], unspecified, undefined)
    write(dst, values[sources], undefined, None if changed.all() else changed)


def _check_quadrants(**tiles: NkiTensor) -> None:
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
