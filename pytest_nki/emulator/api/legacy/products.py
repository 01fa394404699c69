"""Matmuls and transposes, whose masks have other axes than their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.language.layout import as_dtype, in_sbuf
from pytest_nki.emulator.api.legacy.indices import Mask, truth_of
from pytest_nki.emulator.api.legacy.regions import NOTHING, Region, box_of, source_part
from pytest_nki.emulator.api.legacy.results import Latest, issued, produce, tile_argument
from pytest_nki.emulator.api.legacy.views import settled, window
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import float32
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.isa.matmul import nc_matmul
from pytest_nki.emulator.isa.transpose import nc_transpose
from pytest_nki.emulator.memory.storage import PSUM, QUADRANT, SBUF
from pytest_nki.emulator.state.findings import not_emulated
from pytest_nki.emulator.state.run import current_core


@dataclass(frozen=True)
class MaskedOperand:
    """``tile[mask]``, which only a matmul takes."""

    tile: NkiTensor
    mask: Any

    def __getitem__(self, mask: Any) -> "MaskedOperand":
        """A further mask narrows the first."""
        return MaskedOperand(self.tile, Mask(truth_of(self.mask)) & mask)


def multiplied(
    left: Any, right: Any, mask: Any, *, transposes_left: bool = False, **options: Any
) -> NkiTensor:
    """``left.T @ right``; or, with ``transposes_left``, ``left @ right``."""
    __tracebackhide__ = True
    (left, left_box), (right, right_box) = _operand("stationary", left), _operand("moving", right)
    double_row = "perf_mode" in options
    contraction = left.ndim - 1 if transposes_left else 0
    rows = left.shape[0] if transposes_left else left.free_size >> double_row
    shape = rows, *(right.shape[1 + double_row :] or (1,))
    dtype = left.dtype if options.get("is_transpose") and _keeps_dtype() else float32

    _apply_mask(mask, left_box, right_box, left, right, transposes_left)
    if left_box and right_box and left.shape[contraction] == right.shape[0]:
        left_box[contraction] = right_box[0] = _overlap(left_box[contraction], right_box[0])
    left_region, right_region = _region(left_box, left), _region(right_box, right)
    region = None
    if NOTHING in (left_region, right_region):
        region = NOTHING
    elif left_region or right_region:
        row_spans = left_box[:1] if transposes_left else left_box[1 + double_row :]
        region = Region((_flattened(row_spans, rows), *right_box[1 + double_row :]))

    def issue(dst: NkiTensor) -> None:
        stationary, moving = source_part(left, left_region), source_part(right, right_region)
        if transposes_left:
            stationary = _transposed(stationary, Engine.unknown)
        # The legacy compiler adds these copies: AWS's attention kernels multiply from PSUM.
        nc_matmul(dst, in_sbuf(stationary), in_sbuf(moving), **options)

    result = issued(shape, dtype, region, issue, PSUM)
    current_core().part(Latest).by_matmul = True
    return result


def _keeps_dtype() -> bool:
    """Source: the Trainium2 architecture guide, "Built-in Transpose Support"."""
    return current_core().generation >= 3


def _operand(name: str, operand: Any) -> tuple[NkiTensor, list[range]]:
    """A tile, and the box that its own mask leaves of it."""
    tile, mask = (
        (operand.tile, operand.mask) if isinstance(operand, MaskedOperand) else (operand, None)
    )
    region = box_of(mask, tile_argument(name, tile).shape, "a matmul")
    return tile, list(map(range, tile.shape) if region is None else region.box)


def _overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _region(box: list[range], tile: NkiTensor) -> Region | None:
    if not (box and all(box)):
        return NOTHING
    return None if tuple(map(len, box)) == tile.shape else Region(tuple(box))


def _flattened(spans: Sequence[range], size: int) -> range:
    if len(spans) == 1:
        return spans[0]
    if np.prod([len(span) for span in spans]) != size:
        not_emulated("a mask on one of several free axes that become partitions")
    return range(size)


def _apply_mask(
    mask: Any,
    left_box: list[range],
    right_box: list[range],
    left: NkiTensor,
    right: NkiTensor,
    transposes_left: bool,
) -> None:
    """Narrow the boxes. A comparison belongs to the operand whose axis has its length."""
    values = np.array(True) if mask is None else truth_of(mask)
    if not values.any():
        left_box.clear()
    if not (left_box and right_box) or values.all():
        return
    region = box_of(Mask(values), values.shape, "a matmul")
    assert region is not None
    for axis, (span, size) in enumerate(zip(region.box, values.shape, strict=True)):
        if len(span) == size:
            continue
        owners = [
            box
            for box, tile in ((left_box, left), (right_box, right))
            if tile.shape[axis : axis + 1] == (size,)
        ]
        if not owners or (len(owners) > 1 and (axis > 0 or transposes_left)):
            not_emulated(
                f"a way to tell which operand of this matmul the mask along axis {axis} is for",
                "mask the operands themselves: nl.matmul(x[i_x < m], y[i_y < n])",
            )
        owners[0][axis] = _overlap(owners[0][axis], span)


def transposed(name: str, data: Any, dtype: Any, mask: Any, engine: Engine) -> NkiTensor:
    __tracebackhide__ = True
    tile = tile_argument(name, data)
    region = swapped = box_of(mask, tile.shape, "a transpose")
    if region is not None and region is not NOTHING:
        swapped = Region((_flattened(region.box[1:], tile.free_size), region.box[0]))
    return produce(
        (tile.free_size, tile.shape[0]),
        tile.dtype if dtype is None else dtype,
        swapped,
        lambda: as_dtype(_transposed(source_part(tile, region), engine), dtype),
        SBUF if engine is Engine.vector else PSUM,
    )


def _transposed(tile: NkiTensor, engine: Engine) -> NkiTensor:
    shape = tile.free_size, tile.shape[0]
    if engine is Engine.vector and max(shape) > QUADRANT and tile.ndim == 2:
        return _transposed_in_blocks(tile)
    if engine is Engine.vector:
        dst = ndarray(shape, tile.dtype)
    elif tile.itemsize == 1:  # The Tensor Engine writes 16 bits for each.
        dst = ndarray((*shape, 2), tile.dtype, PSUM)[:, :, 0]
    else:
        dst = ndarray(shape, tile.dtype, PSUM)
    nc_transpose(dst, tile if engine is Engine.vector else in_sbuf(tile), engine)
    return dst


def _transposed_in_blocks(tile: NkiTensor) -> NkiTensor:
    """The legacy compiler splits what the Vector Engine cannot take at once.

    Source: a published kernel that ran on trn1.
    """
    height, width = tile.shape
    dst = ndarray((width, height), tile.dtype)
    for top, left in product(range(0, height, QUADRANT), range(0, width, QUADRANT)):
        rows, columns = (
            range(top, min(top + QUADRANT, height)),
            range(left, min(left + QUADRANT, width)),
        )
        nc_transpose(
            window(dst, (columns, rows)), settled(window(tile, (rows, columns))), Engine.vector
        )
    return dst
