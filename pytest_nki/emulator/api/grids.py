"""Tile grids and block grids: views that are indexed by tile or by block.

Source: the reference pages of ``nki.language.tiles``, ``blocks``, ``alloc_tiles`` and ``NkiGrid``.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.language.results import tensor_argument
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.memory import grids
from pytest_nki.emulator.memory.grids import Axis
from pytest_nki.emulator.memory.layout import Shape, row_major
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.storage import ON_CHIP, PARTITIONS, SBUF, MemoryRegion
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.state.findings import not_emulated, refuse, warn
from pytest_nki.emulator.state.run import current_core

__all__ = [
    "NkiBlockGrid",
    "NkiGrid",
    "NkiTileGrid",
    "alloc_blocks",
    "alloc_tiles",
    "blocks",
    "empty_like",
    "tiles",
]

_Grid = TypeVar("_Grid", bound="NkiGrid")
_TRANSPOSES = ((1, 0), (2, 1, 0), (3, 1, 2, 0))
# An index that is known only at run time, how many cells it chooses from, and their stride.
_RunTimeIndex = tuple[Any, int, int]


class NkiGrid:
    def __init__(
        self,
        tensor: NkiTensor,
        axes: Sequence[Axis],
        offset: int = 0,
        run_time_index: _RunTimeIndex | None = None,
    ) -> None:
        self._tensor, self._axes = tensor, tuple(axes)
        self._offset = offset  # of the slabs that were chosen from untiled dimensions
        self._run_time_index = run_time_index

    @property
    def shape(self) -> Shape:
        return tuple(axis.cells for axis in self._axes if not axis.is_consumed)

    @property
    def tile_shape(self) -> Shape:
        return tuple(axis.tile_size for axis in self._axes if axis.tile_size)

    @property
    def element_shape(self) -> Shape:
        return tuple(axis.elements for axis in self._axes)

    @property
    def index_step_elements(self) -> Shape:
        open_axes = (axis for axis in self._axes if not axis.is_consumed)
        return tuple(axis.step * axis.group * (axis.tile_size or 1) for axis in open_axes)

    @property
    def dtype(self) -> NkiType:
        return self._tensor.dtype

    @property
    def buffer(self) -> MemoryRegion:
        return self._tensor.buffer

    @property
    def is_remainder(self) -> bool:
        return any(axis.tiles[-1].size < (axis.tile_size or 1) for axis in self._axes)

    @property
    def is_data_representable(self) -> bool:
        return grids.levels_of(self._axes, self._tensor.on_chip) is not None

    @property
    def data(self) -> NkiTensor:
        __tracebackhide__ = True
        tensor = self._tensor
        levels = grids.levels_of(self._axes, tensor.on_chip)
        if levels is None:
            refuse(
                "tile-shape",
                f"no single access pattern covers {self!r}",
                "select the whole tiles and the partial ones separately",
            )
        if self._run_time_index:
            levels.append(self._run_time_index[1:])
        shape, strides = zip(*levels, strict=True)
        offset = tensor.offset + self._offset + sum(axis.tiles[0].offset for axis in self._axes)
        view = tensor.derive(offset, shape, strides, tensor.dtype, None)
        return view[..., self._run_time_index[0]] if self._run_time_index else view

    def __getitem__(self: _Grid, key: Any) -> _Grid:
        __tracebackhide__ = True
        parts = iter(self._spelled_out(key))
        axes, offset, run_time_index = [], self._offset, self._run_time_index
        for axis in self._axes:
            part = slice(None) if axis.is_consumed else next(parts)
            if isinstance(part, slice):
                axes.append(self._sliced(axis, part))
                continue
            if isinstance(part, Register | NkiTensor):
                if run_time_index:
                    refuse("tile-shape", f"{self!r} can have only one run-time index")
                run_time_index, part = self._at_run_time(axis, part), 0
            position = whole_number(part, "an index of a grid")
            if not -axis.cells <= position < axis.cells:
                refuse("static-oob", f"index {position} is outside {self!r}")
            chosen = axis.chosen(position % axis.cells)
            if axis.tile_size:
                axes.append(chosen)
            else:
                offset += chosen.tiles[0].offset
        return type(self)(self._tensor, axes, offset, run_time_index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self!r} has no coordinate left to count")
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {list(self.shape)} of {list(self.element_shape)} elements, "
            f"in tiles of {list(self.tile_shape)}>"
        )

    def _spelled_out(self, key: Any) -> list[Any]:
        parts = list(key) if isinstance(key, tuple) else [key]
        dots = [place for place, part in enumerate(parts) if part is ...]
        missing = len(self.shape) - len(parts) + len(dots)
        if missing < 0 or len(dots) > 1:
            refuse("tile-shape", f"{self!r} has {len(self.shape)} coordinates, not {len(parts)}")
        at = dots[0] if dots else len(parts)
        parts[at : at + 1] = [slice(None)] * missing
        return parts

    def _sliced(self, axis: Axis, part: slice) -> Axis:
        if part == slice(None):
            return axis
        positions = range(axis.cells)[part]
        if not positions or positions.step < 1:
            refuse("tile-shape", f"a slice of {self!r} must choose a cell, with a positive step")
        return axis.sliced(positions)

    def _at_run_time(self, axis: Axis, index: Any) -> _RunTimeIndex:
        if isinstance(index, NkiTensor) and index.size > 1:
            not_emulated("a vector of indices into a grid", "gather with .ap(vector_offset=...)")
        stride = axis.cell_stride()
        if stride is None:
            not_emulated("a run-time index among tiles of different sizes")
        is_rows = axis is self._axes[grids.partition_axis(self._axes)]
        if self._tensor.on_chip and is_rows and stride >= axis.stride:
            refuse("tile-shape", f"the partitions of {self!r} cannot be chosen at run time")
        return index, axis.cells, stride


class NkiTileGrid(NkiGrid):
    pass


class NkiBlockGrid(NkiGrid):
    @property
    def block_shape(self) -> Shape:
        return tuple(axis.group for axis in self._axes if axis.tile_size)


def tiles(source: Any, *, tile_shape: Any = None) -> NkiTileGrid:
    __tracebackhide__ = True
    if isinstance(source, NkiTensor):
        return _tiles_of_tensor(source, tile_shape)
    if not isinstance(source, NkiGrid):
        raise TypeError(f"a grid needs a tensor or another grid, not {type(source).__name__}")
    axes = source._axes
    if tile_shape is not None:
        rank = len(source.tile_shape) if source._tensor.on_chip else None
        sizes = _checked_tile_shape(tile_shape, len(axes), rank)
        try:
            axes = grids.tiled(axes, sizes)
        except ValueError as error:
            refuse("tile-shape", str(error))
    elif isinstance(source, NkiBlockGrid):
        axes = tuple(Axis(axis.tiles, axis.stride, axis.tile_size) for axis in axes)
    return NkiTileGrid(source._tensor, axes, source._offset, source._run_time_index)


def blocks(source: Any, *, tile_shape: Any = None, block_shape: Any) -> NkiBlockGrid:
    __tracebackhide__ = True
    grid = tiles(source, tile_shape=tile_shape)
    counts = _checked_sizes("block_shape", block_shape)
    if len(counts) != len(grid.tile_shape):
        refuse(
            "tile-shape", f"block_shape {counts} and tile_shape {grid.tile_shape} differ in rank"
        )
    groups = (1,) * (len(grid._axes) - len(counts)) + counts
    axes = [
        Axis(axis.tiles, axis.stride, axis.tile_size, group)
        for axis, group in zip(grid._axes, groups, strict=True)
    ]
    return NkiBlockGrid(grid._tensor, axes, grid._offset, grid._run_time_index)


def alloc_tiles(
    *,
    tile_shape: Any,
    element_shape: Any,
    buffer: Any,
    dtype: Any,
    address: Any = None,
    name: str = "",
) -> NkiTileGrid:
    __tracebackhide__ = True
    sizes = _checked_sizes("element_shape", element_shape)
    tile_sizes = _checked_tile_shape(tile_shape, len(sizes))
    axes = grids.tiled(grids.whole_axes(sizes, row_major(sizes)), tile_sizes)
    return _allocated(NkiTileGrid, axes, dtype, buffer, name, address)


def alloc_blocks(
    *,
    tile_shape: Any,
    block_shape: Any,
    element_shape: Any,
    buffer: Any,
    dtype: Any,
    address: Any = None,
    name: str = "",
) -> NkiBlockGrid:
    __tracebackhide__ = True
    grid = alloc_tiles(
        tile_shape=tile_shape,
        element_shape=element_shape,
        buffer=buffer,
        dtype=dtype,
        address=address,
        name=name,
    )
    return blocks(grid, block_shape=block_shape)


def empty_like(
    x: Any,
    dtype: Any = None,
    buffer: Any = None,
    name: str = "",
    *,
    transpose_axes: Any = None,
    address: Any = None,
) -> Any:
    __tracebackhide__ = True
    is_grid = isinstance(x, NkiGrid)
    shape = x.element_shape if is_grid else tensor_argument("empty_like", x).shape
    dtype, buffer = x.dtype if dtype is None else dtype, buffer or x.buffer
    order = list(range(len(shape)))
    if transpose_axes is not None:
        untiled = len(shape) - len(x.tile_shape) if is_grid else 0
        _check_transpose(transpose_axes, shape[untiled:], buffer)
        order[untiled:] = [untiled + axis for axis in transpose_axes]
    if is_grid:
        return _allocated(type(x), [x._axes[each] for each in order], dtype, buffer, name, address)
    return ndarray(tuple(shape[each] for each in order), dtype, buffer, name, address)


def _allocated(
    kind: type[_Grid], axes: Sequence[Axis], dtype: Any, buffer: Any, name: str, address: Any
) -> _Grid:
    if not isinstance(buffer, MemoryRegion):
        raise TypeError(f"`buffer` must be one such as nl.sbuf, not {buffer!r}")
    shape, placed = grids.packed(axes, buffer in ON_CHIP)
    return kind(ndarray(shape, dtype, buffer, name, address), placed)


def _tiles_of_tensor(tensor: NkiTensor, tile_shape: Any) -> NkiTileGrid:
    if tensor.is_indirect():
        refuse("tile-shape", f"an indirect view cannot be tiled: {tensor!r}")
    sizes = _checked_tile_shape(tile_shape, tensor.ndim, tensor.ndim if tensor.on_chip else None)
    axes = grids.tiled(grids.whole_axes(tensor.shape, tensor.strides), sizes)
    if tensor.on_chip and tensor.shape[0] > PARTITIONS >= sizes[0] and _forgiven(tensor):
        return _allocated(NkiTileGrid, axes, tensor.dtype, tensor.buffer, tensor.name, None)
    return NkiTileGrid(tensor, axes)


def _forgiven(tensor: NkiTensor) -> bool:
    """AWS's examples lay a grid over a new tile with too many partitions, so that only warns.

    It must be the tile's one use: the grid gets storage of its own, as from ``alloc_tiles``.
    """
    core, label = current_core(), tensor.storage.label
    if label.site is None or label.site.code is not core.here().code or tensor.storage.last_write:
        return False
    core.run.findings.pop(("tile-shape", "error", label.site), None)
    warn(
        "tile-shape",
        f"a grid over {label}, which has more than {PARTITIONS} partitions, is in AWS's examples, "
        "but no page says that it compiles",
        "allocate it with nl.alloc_tiles, nl.alloc_blocks or nl.empty_like",
    )
    return True


def _checked_sizes(name: str, sizes: Any) -> Shape:
    if not isinstance(sizes, tuple) or any(type(size) is not int for size in sizes):
        raise TypeError(f"{name} must be a tuple of Python integers, not {sizes!r}")
    if min(sizes, default=1) < 1:
        refuse("tile-shape", f"each size in {name} must be positive, but it is {sizes}")
    return sizes


def _checked_tile_shape(tile_shape: Any, most: int, exactly: int | None = None) -> Shape:
    sizes = _checked_sizes("tile_shape", tile_shape)
    if not 2 <= len(sizes) <= most or exactly not in (None, len(sizes)):
        wanted = exactly or f"from 2 to {most}"
        refuse("tile-shape", f"tile_shape must have {wanted} dimensions here, but it is {sizes}")
    return sizes


def _check_transpose(axes: Any, shape: Shape, buffer: Any) -> None:
    if not isinstance(axes, tuple):
        raise TypeError(f"transpose_axes must be a tuple, not {axes!r}")
    if axes not in _TRANSPOSES or len(axes) != len(shape):
        listed = ", ".join(map(str, _TRANSPOSES))
        refuse("tile-shape", f"transpose_axes for {list(shape)} is one of {listed}, not {axes}")
    if buffer is not SBUF:
        refuse("wrong-buffer", "the destination of a transpose is in SBUF", "pass buffer=nl.sbuf")
    if shape[-1] > PARTITIONS:
        refuse("tile-shape", f"transposed, {list(shape)} has more than {PARTITIONS} partitions")
