"""``tensor[...]``. Sources of the rules are entries of the legacy page "NKI API Errors"."""

from typing import Any

from pytest_nki.emulator.api.legacy.indices import Index, common_shape
from pytest_nki.emulator.api.legacy.views import repeats_collapsed, select
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.api.views.indexing import DynamicSlice, spelled_out
from pytest_nki.emulator.machine.addressing import check_index_tile
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.state.findings import refuse, rule, rule_or_refusal


def span_of(part: slice, size: int) -> range:
    """Unlike NumPy's, a slice is not clipped: a mask may leave out what lies past the end."""
    start, stop, step = (
        bound if bound is None else whole_number(bound, "each bound of a slice")
        for bound in (part.start, part.stop, part.step)
    )
    if step == 0:
        refuse("tile-shape", "a slice cannot have a step of 0")
    span = range(size)[start:stop:step]
    if span.step > 0 and stop is not None and stop >= 0:
        first = span.start if start is None or (start < 0 and span) else start
        span = range(first, stop, span.step)
    if not span:
        refuse("tile-shape", f"the slice {start}:{stop} of a dimension of size {size} is empty")
    return span


def position_of(part: Any, size: int) -> int:
    position = whole_number(part, "an index")
    return position + size if -size <= position < 0 else position


def subscript(tensor: NkiTensor, key: Any) -> NkiTensor:
    if tensor.dynamic is None and _is_plain(key if type(key) is tuple else (key,), tensor.shape):
        return NkiTensor.__getitem__(tensor, key)
    parts = spelled_out(tensor, key)
    if any(isinstance(part, Index) and part.shape for part in parts):
        indices, shape = _by_arange(tensor, parts)
    else:
        indices, shape = _by_slices(tensor, parts)
    if tensor.on_chip:
        _check_partitions(tensor, indices)
    return select(tensor, indices, shape)


def _is_plain(parts: tuple[Any, ...], shape: Shape) -> bool:
    """Integers and slices that lie inside the tensor mean the same in both APIs."""
    for part, size in zip(parts, shape, strict=False):
        if type(part) is int:
            start, stop = part, part + 1
        elif type(part) is slice and part.step is None:
            start, stop = part.start or 0, size if part.stop is None else part.stop
        else:
            return False
        if not (type(start) is type(stop) is int and 0 <= start < stop <= size):
            return False
    return len(parts) <= len(shape)


def _checked(index: Index) -> Index:
    if index.tile is None:
        return index
    check_index_tile(index.tile, "a run-time index")
    return Index(index.start, index.steps, index.shape, repeats_collapsed(index.tile))


def _by_arange(tensor: NkiTensor, parts: list[Any]) -> tuple[list[Index], Shape]:
    indices = []
    for part, size in zip(parts, tensor.shape, strict=False):
        if isinstance(part, slice) and len(span := span_of(part, size)) == 1:
            part = span.start
        if part is None or isinstance(part, (slice, DynamicSlice)) or len(parts) > tensor.ndim:
            refuse(  # Source: err_unsupported_mixing_basic_advanced_tensor_indexing.
                "tile-shape",
                f"the subscript of {tensor!r} mixes slices with nl.arange or nl.mgrid",
                "use slices for every dimension, or indices for every dimension",
            )
        is_number = not isinstance(part, (Index, NkiTensor))
        indices.append(Index(position_of(part, size)) if is_number else _checked(Index.of(part)))
    shape = common_shape(*(each.shape for each in indices if each.shape))
    if len(shape) == 1:
        rule(  # Source: err_1d_arange_not_supported.
            "tile-shape",
            f"{tensor!r} is indexed with a 1-D nl.arange",
            "add an axis: [:, None] for partitions, [None, :] for the free dimension",
        )
        indices = [each[:, None] if each.shape else each for each in indices]
        shape += (1,)
    for each in indices:
        if each.tile is not None:
            shape = common_shape(shape, _padded(each.tile, len(shape)))
    return [each.with_rank(len(shape)) for each in indices], shape


def _padded(tile: NkiTensor, rank: int) -> Shape:
    shape = tile.shape + (1,) * rank
    if max(shape[rank:]) > 1:
        refuse("tile-shape", f"the index {tile!r} has more dimensions than the other indices")
    return shape[:rank]


def _by_slices(tensor: NkiTensor, parts: list[Any]) -> tuple[list[Index], Shape]:
    """The rows of an index tile are the first axis, and each slice adds one."""
    rows = [part.shape[0] for part in parts if isinstance(part, NkiTensor) and part.shape[0] > 1]
    shape = rows[:1]
    if parts[0] is None and tensor.on_chip:
        refuse("tile-shape", f"no dimension can come before the first of {tensor!r}")
    placed: list[tuple[int, range, NkiTensor | None]] = []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        size, tile = tensor.shape[len(placed)], None
        if isinstance(part, slice):
            span = span_of(part, size)
        elif isinstance(part, DynamicSlice):
            span, tile = range(part.size), part.start
        elif isinstance(part, NkiTensor):
            span, tile = range(1), part
        else:
            position = position_of(part.start if isinstance(part, Index) else part, size)
            span = range(position, position + 1)
        keeps_axis = isinstance(part, (slice, DynamicSlice)) or (tensor.on_chip and not shape)
        placed.append((len(shape) if keeps_axis else 0, span, tile))
        if keeps_axis:
            shape.append(len(span))
    shape += [1] * ((2 if tensor.on_chip else 1) - len(shape))
    indices = [Index.along(axis, len(shape), span) for axis, span, _ in placed]
    for index, (_, _, tile) in zip(indices, placed, strict=True):
        index.tile = tile
    indices = [_checked(each) for each in indices]
    for each in indices:
        if each.tile is not None and each.tile.free_size > 1:
            refuse("tile-shape", f"beside slices, an index tile has one column, not {each.tile!r}")
    return indices, tuple(shape)


def _check_partitions(tile: NkiTensor, indices: list[Index]) -> None:
    """Source: nl.load, "Partition dimension has to be the first dimension in the index tuple"."""
    partition, *free = indices
    if any(partition.steps[1:]) or any(each.steps[0] for each in free):
        rule_or_refusal(
            tile.form.home.placed_at is None,
            "tile-shape",
            f"these indices of {tile!r} exchange its partitions with a free dimension",
            "index dimension 0, and no other, with nl.arange(...)[:, None]; "
            "transpose with nl.transpose",
        )
