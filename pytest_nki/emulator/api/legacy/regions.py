"""What ``mask=`` leaves of an instruction.

The compiler turns a mask into an instruction on smaller tiles, or into none. So does this.
Source: the legacy API reference, "NKI API Masking".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.api.legacy.indices import Mask, truth_of
from pytest_nki.emulator.api.legacy.views import settled, window
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.state.findings import not_emulated, refuse


@dataclass(frozen=True, eq=False)
class Region:
    """Some of a tile's elements. None stands for all of them."""

    box: tuple[range, ...]
    pattern: Array | None = None  # in the shape of the box, if they do not fill it

    def as_mask(self, shape: Shape) -> Array:
        mask = np.zeros(shape, bool)
        if self is not NOTHING:
            where = tuple(slice(span.start, span.stop) for span in self.box)
            mask[where] = True if self.pattern is None else self.pattern
        return mask


NOTHING = Region(())


def region_of(mask: Any, shape: Shape) -> Region | None:
    if mask is None or mask is True:
        return None
    values = truth_of(mask)
    if values.all():
        return None
    if not values.any():
        return NOTHING
    values = _aligned(values, shape)
    box = []
    for axis, size in enumerate(shape):
        others = tuple(other for other in range(len(shape)) if other != axis)
        hit = np.flatnonzero(values.any(axis=others))
        box.append(range(size) if values.shape[axis] == 1 else range(hit[0], hit[-1] + 1))
    inside = values[
        tuple(
            slice(span.start, span.stop) if size > 1 else slice(None)
            for span, size in zip(box, values.shape, strict=True)
        )
    ]
    pattern = None if inside.all() else np.broadcast_to(inside, tuple(map(len, box)))
    return Region(tuple(box), pattern)


def box_of(mask: Any, shape: Shape, what: str) -> Region | None:
    """For an instruction that combines elements, and so cannot leave out single ones."""
    region = region_of(mask, shape)
    if region is not None and region.pattern is not None:
        not_emulated(
            f"{what} under a mask that is not a range along each axis",
            "let each comparison bound one axis; fill the rest with nisa.affine_select",
        )
    return region


def region_where(values: Array) -> Region | None:
    return region_of(Mask(values), values.shape)


def _aligned(values: Array, shape: Shape) -> Array:
    """The mask, with the rank of ``shape`` and in each axis its size or 1."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        if (values == first).all():
            values = first
    sizes = [1] * len(shape)
    merged = []
    after = 0
    for axis, size in enumerate(values.shape):
        if size == 1:
            continue
        # A tile may lack axes that the indices in its mask have, or have more.
        candidates = [axis] if len(shape) == values.ndim else [axis, *range(after, len(shape))]
        place = next((at for at in candidates if at >= after and shape[at : at + 1] == (size,)), -1)
        if place >= 0:
            sizes[place], after = size, place + 1
        elif shape[axis : axis + 1] in ((), (1,)):
            merged.append(axis)
        else:
            refuse(
                "tile-shape",
                f"the mask has {size} elements along axis {axis}, but the tile's shape is {shape}",
                "build the mask from the indices that select the tile",
            )
    return np.asarray(values.any(axis=tuple(merged))).reshape(sizes)


def source_part(tensor: NkiTensor, region: Region | None) -> NkiTensor:
    """Reading too much of a tile does no harm, so a pattern matters only where it guards."""
    if region is None:
        return tensor if tensor.dynamic is None else settled(tensor)
    part = window(tensor, region.box)
    return part if part.dynamic is None else settled(part, region.pattern)


def target_part(tensor: NkiTensor, region: Region | None) -> NkiTensor:
    if region is None:
        return tensor if tensor.dynamic is None else settled(tensor)
    return settled(window(tensor, region.box), region.pattern)


def rows_of(region: Region | None, shape: Shape) -> Region | None:
    """The same partitions, of a tile with other free dimensions."""
    if region is None or region is NOTHING:
        return region
    return Region((region.box[0], *map(range, shape[1:])))
