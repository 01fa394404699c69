"""Loads, stores, and other ways to move or show a tile."""

from typing import Any

import numpy as np

from pytest_nki.core.text import printable
from pytest_nki.emulator.api.language import creation, layout, printing, selection
from pytest_nki.emulator.api.legacy.broadcasting import paired, stretched
from pytest_nki.emulator.api.legacy.mapping import column
from pytest_nki.emulator.api.legacy.parallel_loops import note_write
from pytest_nki.emulator.api.legacy.regions import (
    NOTHING,
    box_of,
    region_of,
    region_where,
    source_part,
    target_part,
)
from pytest_nki.emulator.api.legacy.results import (
    Latest,
    fill_with,
    issued,
    legacy_core,
    produce,
    tile_argument,
    tile_or_number,
)
from pytest_nki.emulator.api.legacy.views import Subscript, permuted, rearranged
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import int32
from pytest_nki.emulator.enums import oob_mode
from pytest_nki.emulator.isa.dma import dma_copy
from pytest_nki.emulator.machine.access import in_bounds
from pytest_nki.emulator.rules.values import checked_shape
from pytest_nki.emulator.state.findings import not_emulated, refuse, rule

__all__ = [
    "atomic_rmw",
    "broadcast_to",
    "device_print",
    "expand_dims",
    "gather_flattened",
    "load",
    "load_transpose2d",
    "random_seed",
    "store",
]


def _in_hbm(function: str, name: str, value: Any) -> NkiTensor:
    tensor = tile_argument(name, value)
    if tensor.on_chip:  # Source: err_unsupported_memory.
        rule(
            "wrong-buffer",
            f"`{name}` of nl.{function} must be in HBM, but it is {tensor!r}",
            "copy between tiles with nl.copy, or by assignment",
        )
    return tensor


def load(
    src: Any, *, mask: Any = None, dtype: Any = None, mode: oob_mode = oob_mode.error, **hints: Any
) -> NkiTensor:
    __tracebackhide__ = True
    tensor = _in_hbm("load", "src", src)
    if tensor.ndim == 1:
        tensor = rearranged(tensor, [0], (tensor.size, 1))
    region = region_of(mask, tensor.shape)
    tile = issued(
        tensor.shape,
        tensor.dtype if dtype is None else dtype,
        region,
        lambda dst: dma_copy(dst, source_part(tensor, region), oob_mode=mode),
    )
    if mode is oob_mode.skip and region is not NOTHING:
        # An assignment keeps what its target held in the rows that were skipped.
        loaded = in_bounds(source_part(tensor, region))
        if loaded is not None:
            written = np.ones(tile.shape, bool) if region is None else region.as_mask(tile.shape)
            box = ... if region is None else np.ix_(*region.box)
            written[box] &= loaded
            legacy_core().part(Latest).region = region_where(written)
    return tile


def load_transpose2d(src: Any, *, mask: Any = None, dtype: Any = None, **hints: Any) -> NkiTensor:
    __tracebackhide__ = True
    tensor = _in_hbm("load_transpose2d", "src", src)
    if tensor.ndim != 2:
        refuse("tile-shape", f"nl.load_transpose2d takes a 2-D tensor, not {tensor!r}")
    if tensor.dynamic is not None and tensor.dynamic.at_runtime:
        # Source: err_indirect_indices_are_not_supported_with_nki_api.
        rule("tile-shape", "nl.load_transpose2d cannot be indexed by a tile", "use nl.load")
    region = region_of(mask, tensor.shape)
    swapped = region and region_where(region.as_mask(tensor.shape).T)
    view = permuted(tensor, [1, 0])
    return issued(
        view.shape,
        tensor.dtype if dtype is None else dtype,
        swapped,
        lambda dst: dma_copy(dst, source_part(view, swapped)),
    )


def store(
    dst: Any, value: Any, *, mask: Any = None, mode: oob_mode = oob_mode.error, **hints: Any
) -> None:
    __tracebackhide__ = True
    tensor = _in_hbm("store", "dst", dst)
    if isinstance(value, NkiTensor) and not value.on_chip:
        rule("wrong-buffer", f"`value` of nl.store must be a tile, not {value!r}", "load it first")
    transfer(tensor, tile_or_number("value", value), mask, oob_mode=mode)
    if mask is None:
        note_write(tensor)


def atomic_rmw(dst: Any, value: Any, op: Any, *, mask: Any = None, **hints: Any) -> None:
    __tracebackhide__ = True
    tensor = _in_hbm("atomic_rmw", "dst", dst)
    if not isinstance(tile_or_number("value", value), NkiTensor):
        value = creation.full((1, 1), value, tensor.dtype)
    transfer(tensor, value, mask, dst_rmw_op=op)


def transfer(dst: NkiTensor, src: Any, mask: Any, **options: Any) -> None:
    """One DMA of the masked part of ``dst``, from a tensor or a number."""
    __tracebackhide__ = True
    legacy_core()
    if not isinstance(src, NkiTensor) and options.get("oob_mode") is oob_mode.skip:
        src = creation.full((1, 1), src, dst.dtype)
    if isinstance(src, NkiTensor):
        dst, src = paired(dst, src)
    region = region_of(mask, dst.shape)
    if region is NOTHING:
        return
    target = target_part(dst, region)
    if not isinstance(src, NkiTensor):
        fill_with(target, src)
        return
    scatter = target.dynamic
    if (
        options.get("dst_rmw_op") is not None
        and isinstance(scatter, Subscript)
        and any(tile.size > 1 for tile in scatter.tiles)
    ):
        not_emulated("adding through an index tile that does not choose whole rows")
    dma_copy(target, layout.in_sbuf(source_part(src, region)), unique_indices=False, **options)


def broadcast_to(src: Any, shape: Any, **hints: Any) -> NkiTensor:
    tile, sizes = tile_argument("src", src), checked_shape(shape)
    if tile.shape == sizes:
        return tile
    view = source_part(stretched(tile, sizes), None)
    return issued(sizes, tile.dtype, None, lambda dst: layout.broadcast(dst, view))


def expand_dims(data: Any, axis: Any) -> NkiTensor:
    result = tile_argument("data", data)
    for each in sorted(axis) if isinstance(axis, (tuple, list)) else [axis]:
        result = result.expand_dim(each)
    return result


def gather_flattened(
    data: Any, indices: Any, *, mask: Any = None, dtype: Any = None, **hints: Any
) -> NkiTensor:
    table, positions = tile_argument("data", data), tile_argument("indices", indices)
    region = box_of(mask, positions.shape, "nl.gather_flattened")
    return produce(
        positions.shape,
        table.dtype if dtype is None else dtype,
        region,
        lambda: layout.gather_flattened(
            column("data", table, region), source_part(positions, region), dtype=dtype
        ),
    )


def random_seed(seed: Any, *, mask: Any = None, **hints: Any) -> None:
    if region_of(mask, (1, 1)) is not NOTHING:
        is_tile = isinstance(seed, NkiTensor)
        selection.random_seed(seed if is_tile else creation.full((1, 1), seed, int32))


def device_print(prefix: str, x: Any, *, mask: Any = None, **hints: Any) -> None:
    region = box_of(mask, getattr(x, "shape", ()), "nl.device_print")
    if region is NOTHING:
        return
    if isinstance(x, NkiTensor):
        printing.device_print(prefix, source_part(x, region))
    elif legacy_core().run.launch.mode != "compile":
        print(printable(f"{prefix} {x}"))
