"""Bringing tiles to one shape, with views alone."""

from collections.abc import Sequence

from pytest_nki.emulator.api.legacy.views import rearranged
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.memory.layout import Shape, reshaped_strides
from pytest_nki.emulator.state.findings import refuse


def places_in(sizes: Shape, shape: Shape) -> list[int] | None:
    """The axis of ``shape`` that each size broadcasts along. The partitions stay first."""
    extra = len(shape) - len(sizes)
    leading = list(range(len(sizes)))
    trailing = [0, *(axis + extra for axis in leading[1:])]
    for places in trailing, leading:
        if all(
            size == 1 or (0 <= place < len(shape) and size == shape[place])
            for place, size in zip(places, sizes, strict=True)
        ) and (extra >= 0 or places is leading):
            return places
    return None


def stretched(tensor: NkiTensor, shape: Shape) -> NkiTensor:
    if tensor.shape == shape:
        return tensor
    places = places_in(tensor.shape, shape)
    if places is None:
        refuse(
            "tile-shape",
            f"{tensor!r} cannot be broadcast to {shape}",
            "only dimensions of size 1 can grow",
        )
    return rearranged(tensor, places, shape)


def joint_shape(tiles: Sequence[NkiTensor]) -> Shape:
    shape = max((tile.shape for tile in tiles), key=len)
    for tile in tiles:
        if tile.shape != shape and places_in(tile.shape, shape) is None:
            sizes = tile.shape + (1,) * (len(shape) - tile.ndim)
            if any(1 not in pair and pair[0] != pair[1] for pair in zip(sizes, shape, strict=True)):
                listed = " and ".join(map(repr, tiles))
                refuse("tile-shape", f"{listed} cannot be broadcast to one shape")
            shape = tuple(map(max, sizes, shape))
    return shape


def reshaped(tensor: NkiTensor, shape: Shape) -> NkiTensor | None:
    """The same elements in the same order, if a view can have them in that shape."""
    if tensor.on_chip and (len(shape) < 2 or shape[0] != tensor.shape[0]):
        return None
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if [size for size in tensor.shape if size > 1] == [shape[axis] for axis in long_axes]:
        places = iter(long_axes)
        return rearranged(tensor, [next(places) if size > 1 else 0 for size in tensor.shape], shape)
    if tensor.dynamic is not None or tensor.shape[0] != shape[0]:
        return None
    strides = reshaped_strides(tensor.shape[1:], tensor.strides[1:], shape[1:])
    if strides is None:
        return None
    return tensor.derive(tensor.offset, shape, (tensor.strides[0], *strides), tensor.dtype, None)


def paired(dst: NkiTensor, src: NkiTensor) -> tuple[NkiTensor, NkiTensor]:
    """The two sides of a copy, in one shape. Only the source may be broadcast."""
    if dst.shape == src.shape:
        return dst, src
    if dst.size == src.size:
        if (view := reshaped(src, dst.shape)) is not None:
            return dst, view
        if (view := reshaped(dst, src.shape)) is not None:
            return view, src
    if places_in(src.shape, dst.shape) is None:
        refuse(  # Source: err_store_dst_shape_smaller_than_other_shape.
            "tile-shape",
            f"{src!r} does not fit its destination, {dst!r}",
            "give both the same shape; only the source's dimensions of size 1 can grow",
        )
    return dst, stretched(src, dst.shape)
