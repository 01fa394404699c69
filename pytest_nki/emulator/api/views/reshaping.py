"""The view methods of ``NkiTensor`` that reorder, split, merge or reinterpret.

Source of every rule here: the constraints under each method of ``nki.language.NkiTensor``.
"""

import copy
from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn

from pytest_nki.emulator.api.views.remembered import remembered
from pytest_nki.emulator.memory.layout import Shape, reshaped_strides, row_major
from pytest_nki.emulator.memory.storage import Label, Storage
from pytest_nki.emulator.memory.view import V, View
from pytest_nki.emulator.rules.values import checked_shape, checked_type, whole_number
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import core_if_running


def unusable(tensor: V, code: str, message: str, help: str) -> V:
    """A twin that no instruction may use. Kernels build such views on paths that skip them."""
    core = core_if_running()
    notes = [f"the view was made at {core.here()}"] if core else []

    def complain(*_: object) -> None:
        refuse(code, message, help, notes=notes)

    twin = copy.copy(tensor)
    twin.storage = Storage.without_memory(tensor.storage.label, complain)
    twin.array = None
    return twin


def checked_axis(tensor: View, dim: Any, method: str, extra: int = 0) -> int:
    count = len(tensor.shape) + extra
    axis = whole_number(dim, f"the dimension of {method}")
    if not -count <= axis < count:
        _impossible(tensor, method, f"it has no dimension {axis}")
    return axis % count


def placeholder(label: Label) -> Storage:
    """The storage of a tensor that only describes a shape, as in a signature."""
    return Storage.without_memory(
        label, lambda *_: refuse("wrong-buffer", f"{label} has no storage", "use nl.ndarray")
    )


def relaid(tensor: V, shape: Sequence[int], strides: Sequence[int]) -> V:
    return tensor.derive(tensor.offset, tuple(shape), tuple(strides), tensor.dtype, tensor.dynamic)


def _impossible(tensor: View, method: str, why: str, help: str = "") -> NoReturn:
    refuse("tile-shape", f"{method} cannot apply to {tensor!r}: {why}", help)


def _check_movable(tensor: View, axis: int, method: str) -> None:
    if tensor.dynamic is not None and axis < tensor.dynamic.fixed_axes:
        _impossible(tensor, method, f"dimension {axis} is addressed indirectly")
    if axis == 0 and tensor.on_chip:
        _impossible(
            tensor,
            method,
            "dimension 0 is the partition dimension",
            "data crosses partitions only by an instruction, such as nc_transpose or dma_copy",
        )


def is_contiguous(self: View) -> bool:
    first = 1 if self.on_chip else 0
    layout = zip(self.shape, self.strides, row_major(self.shape), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in list(layout)[first:])


@remembered
def permute(self: V, dims: Sequence[int]) -> V:
    if sorted(dims) != list(range(len(self.shape))):
        _impossible(self, "permute", f"{tuple(dims)} is not an order of its dimensions")
    for position, axis in enumerate(dims):
        if axis != position:
            _check_movable(self, position, "permute")
    return relaid(self, [self.shape[axis] for axis in dims], [self.strides[axis] for axis in dims])


@remembered
def broadcast(self: V, dim: int, size: int) -> V:
    axis = checked_axis(self, dim, "broadcast")
    _check_movable(self, axis, "broadcast")
    if self.shape[axis] != 1:
        _impossible(self, "broadcast", f"dimension {axis} has size {self.shape[axis]}, not 1")
    return _replace_axes(self, axis, axis + 1, checked_shape(size), (0,))


@remembered
def expand_dim(self: V, dim: int) -> V:
    axis = checked_axis(self, dim, "expand_dim", extra=1)
    _check_movable(self, axis, "expand_dim")
    stride = self.strides[axis] * self.shape[axis] if axis < len(self.shape) else 1
    return _replace_axes(self, axis, axis, (1,), (stride,))


@remembered
def squeeze_dim(self: V, dim: int) -> V:
    axis = checked_axis(self, dim, "squeeze_dim")
    _check_movable(self, axis, "squeeze_dim")
    if self.shape[axis] != 1:
        _impossible(self, "squeeze_dim", f"dimension {axis} has size {self.shape[axis]}, not 1")
    if len(self.shape) == (2 if self.on_chip else 1):
        return self
    return _replace_axes(self, axis, axis + 1, (), ())


@remembered
def reshape_dim(self: V, dim: int, shape: Sequence[int]) -> V:
    axis = checked_axis(self, dim, "reshape_dim")
    sizes = _inferred(self, shape, self.shape[axis], "reshape_dim")
    if len(sizes) > 1:
        _check_movable(self, axis, "reshape_dim")
    strides = tuple(self.strides[axis] * step for step in row_major(sizes))
    return _replace_axes(self, axis, axis + 1, sizes, strides)


@remembered
def flatten_dims(self: V, start_dim: int, end_dim: int) -> V:
    first = checked_axis(self, start_dim, "flatten_dims")
    end = checked_axis(self, end_dim, "flatten_dims") + 1
    if first >= end:
        _impossible(self, "flatten_dims", f"dimension {start_dim} comes after {end_dim}")
    _check_movable(self, first, "flatten_dims")
    size = (prod(self.shape[first:end]),)
    stride = reshaped_strides(self.shape[first:end], self.strides[first:end], size)
    if stride is None:
        _impossible(self, "flatten_dims", f"dimensions {first} to {end - 1} are not contiguous")
    return _replace_axes(self, first, end, size, stride)


@remembered
def reshape(self: V, shape: Sequence[int]) -> V:
    sizes = _inferred(self, shape, self.size, "reshape")
    if sizes == self.shape:
        return self
    kept = max(int(self.on_chip), self.dynamic.fixed_axes if self.dynamic else 0)
    for axis in range(kept):
        if sizes[axis : axis + 1] != self.shape[axis : axis + 1]:
            _check_movable(self, axis, f"reshape to {sizes}")
    if self.on_chip and len(sizes) == 1:
        sizes += (1,)
    strides = reshaped_strides(self.shape[kept:], self.strides[kept:], sizes[kept:])
    if strides is None:
        _impossible(
            self,
            f"reshape to {sizes}",
            f"its elements, with strides {self.strides}, are not contiguous",
            "reshape before slicing or permuting, or copy the view into a new tile",
        )
    return relaid(self, sizes, self.strides[:kept] + strides)


@remembered
def rearrange(
    self: V,
    src_pattern: Sequence[Any],
    dst_pattern: Sequence[Any],
    fixed_sizes: dict[str, int] | None = None,
) -> V:
    sources, targets = (
        [(group,) if isinstance(group, str) else tuple(group) for group in pattern]
        for pattern in (src_pattern, dst_pattern)
    )
    names = [name for group in sources for name in group]
    order = [name for group in targets for name in group]
    if len(sources) != len(self.shape):
        _impossible(self, "rearrange", f"the source pattern has {len(sources)} dimensions")
    if sorted(names) != sorted(order) or len(set(names)) != len(names):
        _impossible(self, "rearrange", "each name must appear once in each pattern")
    result = self
    for axis, group in reversed(list(enumerate(sources))):
        result = reshape_dim(result, axis, [(fixed_sizes or {}).get(name, -1) for name in group])
    result = permute(result, [names.index(name) for name in order])
    for axis, group in enumerate(targets):
        if len(group) > 1:
            result = flatten_dims(result, axis, axis + len(group) - 1)
    return result


def view(self: V, dtype: object) -> V:
    new_type = checked_type(dtype)
    old, new = self.dtype.itemsize, new_type.itemsize
    method = f"view({new_type})"
    if self.dynamic is not None:
        if old != new:
            _impossible(self, method, "it is addressed indirectly")
        rule("tile-shape", f"{method} cannot apply to {self!r}: it is addressed indirectly")
    *outer, last = self.shape
    if last > 1 and self.strides[-1] != 1:
        why = "its last dimension is not contiguous"
        if old != new:
            _impossible(self, method, why)
        message = f"{method} cannot apply to {self!r}: {why}"
        rule("tile-shape", message, "take the view first, and slice it afterwards", legacy=False)
    if old == new:
        return self.derive(self.offset, self.shape, self.strides, new_type, self.dynamic)
    used = [stride for stride, size in zip(self.strides, outer, strict=False) if size > 1]
    if any(count * old % new for count in (last, self.offset, *used)):
        _impossible(self, method, f"its rows do not divide into aligned groups of {new} bytes")
    strides = (*(stride * old // new for stride in self.strides[:-1]), 1)
    return self.derive(
        self.offset * old // new, (*outer, last * old // new), strides, new_type, None
    )


def _replace_axes(tensor: V, first: int, end: int, sizes: Shape, strides: Shape) -> V:
    return relaid(
        tensor,
        tensor.shape[:first] + sizes + tensor.shape[end:],
        tensor.strides[:first] + strides + tensor.strides[end:],
    )


def _inferred(tensor: View, shape: Any, total: int, method: str) -> Shape:
    given = list(shape) if isinstance(shape, (tuple, list)) else [shape]
    sizes = checked_shape([1 if size == -1 else size for size in given])
    if given.count(-1) == 1:
        unknown = given.index(-1)
        sizes = (*sizes[:unknown], total // prod(sizes), *sizes[unknown + 1 :])
    if prod(sizes) != total or given.count(-1) > 1:
        _impossible(tensor, method, f"{total:,} elements do not make the shape {tuple(given)}")
    return sizes
