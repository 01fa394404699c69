"""Copies, transposes and the matmul."""

from collections.abc import Sequence
from typing import Any

from pytest_nki.emulator import enums
from pytest_nki.emulator.api.legacy.language.transfers import transfer
from pytest_nki.emulator.api.legacy.mapping import Masked
from pytest_nki.emulator.api.legacy.products import multiplied, transposed
from pytest_nki.emulator.api.legacy.regions import NOTHING, Region, box_of, region_of, source_part
from pytest_nki.emulator.api.legacy.results import issued, legacy_core, tile_argument
from pytest_nki.emulator.api.legacy.views import settled
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.isa import copies
from pytest_nki.emulator.isa.dma_transpose import dma_transpose as current_dma_transpose
from pytest_nki.emulator.isa.memset import memset as current_memset
from pytest_nki.emulator.rules.values import checked_shape

__all__ = [
    "dma_copy",
    "dma_transpose",
    "memset",
    "nc_matmul",
    "nc_stream_shuffle",
    "nc_transpose",
    "tensor_copy",
    "tensor_copy_dynamic_dst",
    "tensor_copy_dynamic_src",
]


def memset(
    shape: Any,
    value: Any,
    dtype: Any,
    *,
    mask: Any = None,
    engine: Engine = Engine.unknown,
    **hints: Any,
) -> NkiTensor:
    sizes = checked_shape(shape)
    sizes += (1,) * (2 - len(sizes))
    region = region_of(mask, sizes)
    return issued(sizes, dtype, region, lambda dst: current_memset(dst, value, engine))


def tensor_copy(
    src: Any, *, mask: Any = None, dtype: Any = None, engine: Engine = Engine.unknown, **hints: Any
) -> NkiTensor:
    return Masked(copies.tensor_copy, {"src": src}, mask, engine=engine).result(dtype)


def tensor_copy_dynamic_src(src: Any, **options: Any) -> NkiTensor:
    return tensor_copy(src, **options)


def tensor_copy_dynamic_dst(
    *, dst: Any, src: Any, mask: Any = None, engine: Engine = Engine.unknown, **hints: Any
) -> None:
    Masked(copies.tensor_copy, {"dst": dst, "src": src}, mask, engine=engine).in_place()


def nc_stream_shuffle(
    src: Any, dst: Any, shuffle_mask: Sequence[int], *, mask: Any = None, **hints: Any
) -> None:
    """The mask applies to ``dst`` alone, whose partitions keep their numbers."""
    legacy_core()
    source, target = settled(tile_argument("src", src)), tile_argument("dst", dst)
    region = region_of(mask, target.shape)
    if region is not NOTHING:
        pattern = None if region is None else region.as_mask(target.shape)
        copies.nc_stream_shuffle(settled(target, pattern), source, shuffle_mask)


def dma_copy(
    *,
    dst: Any,
    src: Any,
    mask: Any = None,
    dst_rmw_op: Any = None,
    oob_mode: enums.oob_mode = enums.oob_mode.error,
    dge_mode: enums.dge_mode = enums.dge_mode.unknown,
    **hints: Any,
) -> None:
    __tracebackhide__ = True
    target, source = tile_argument("dst", dst), tile_argument("src", src)
    transfer(target, source, mask, dst_rmw_op=dst_rmw_op, oob_mode=oob_mode, dge_mode=dge_mode)


def dma_transpose(
    src: Any,
    *,
    axes: Any = None,
    mask: Any = None,
    dtype: Any = None,
    dge_mode: enums.dge_mode = enums.dge_mode.unknown,
    **hints: Any,
) -> NkiTensor:
    tensor = tile_argument("src", src)
    region = written = box_of(mask, tensor.shape, "dma_transpose")
    if region is not None and region is not NOTHING:
        written = Region(_ends_swapped(region.box))
    return issued(
        _ends_swapped(tensor.shape),
        tensor.dtype if dtype is None else dtype,
        written,
        lambda dst: current_dma_transpose(
            dst, source_part(tensor, region), axes, dge_mode=dge_mode
        ),
    )


def _ends_swapped(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return (items[-1], *items[1:-1], items[0]) if len(items) > 1 else items


def nc_transpose(
    data: Any, *, mask: Any = None, dtype: Any = None, engine: Engine = Engine.unknown, **hints: Any
) -> NkiTensor:
    return transposed("data", data, dtype, mask, engine)


def nc_matmul(
    stationary: Any,
    moving: Any,
    *,
    is_transpose: bool = False,
    tile_position: Any = (),
    tile_size: Any = (),
    perf_mode: Any = None,
    mask: Any = None,
    **hints: Any,
) -> NkiTensor:
    __tracebackhide__ = True
    options = {"is_transpose": is_transpose, "tile_position": tile_position, "tile_size": tile_size}
    if perf_mode:
        is_double_row = perf_mode == "double_row_gen3"
        options["perf_mode"] = enums.matmul_perf_mode.double_row if is_double_row else perf_mode
    return multiplied(stationary, moving, mask, **options)
