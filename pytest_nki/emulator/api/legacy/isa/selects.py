"""Affine patterns, and selection."""

from typing import Any

import numpy as np

from pytest_nki.emulator.api.legacy.broadcasting import places_in
from pytest_nki.emulator.api.legacy.indices import Index, Mask, truth_of
from pytest_nki.emulator.api.legacy.language.constants import fp32
from pytest_nki.emulator.api.legacy.mapping import Masked
from pytest_nki.emulator.api.legacy.regions import Region, region_of, source_part
from pytest_nki.emulator.api.legacy.results import issued, tile_argument
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import OPERATORS
from pytest_nki.emulator.enums import reduce_cmd as Command
from pytest_nki.emulator.isa import copies, selects
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.state.findings import refuse

__all__ = [
    "affine_select",
    "fp32",
    "iota",
    "range_select",
    "select_reduce",
    "tensor_copy_predicated",
]


def _pattern(index: Index, shape: Shape, region: Region | None) -> dict[str, Any]:
    """The index over a region of a tile, as the current API spells an affine pattern."""
    sizes = tuple(size if step else 1 for size, step in zip(index.shape, index.steps, strict=True))
    places = places_in(sizes or (1,), shape)
    if places is None:
        refuse("tile-shape", f"a predicate of shape {index.shape} does not fit a tile of {shape}")
    steps = [0] * len(shape)
    for place, step in zip(places, index.steps, strict=False):
        if step:
            steps[place] = step
    box = tuple(map(range, shape)) if region is None else region.box
    return {
        "pattern": [[step, len(span)] for step, span in zip(steps[1:], box[1:], strict=True)],
        "offset": index.start + sum(s * span.start for s, span in zip(steps, box, strict=True)),
        "channel_multiplier": steps[0],
    }


def iota(expr: Any, dtype: Any, *, mask: Any = None, **hints: Any) -> NkiTensor:
    index = Index.of(expr)
    if index.tile is not None:
        refuse("kernel-exception", "the expression of nisa.iota cannot depend on a tile")
    shape = (*index.shape, 1, 1)[: max(index.ndim, 2)]
    region = region_of(mask, shape)
    return issued(
        shape, dtype, region, lambda dst: selects.iota(dst, **_pattern(index, shape, region))
    )


def affine_select(
    pred: Any,
    on_true_tile: Any,
    on_false_value: Any,
    *,
    mask: Any = None,
    dtype: Any = None,
    **hints: Any,
) -> NkiTensor:
    tile = tile_argument("on_true_tile", on_true_tile)
    if not isinstance(pred, Mask):
        index, comparison = Index(int(truth_of(pred))), OPERATORS["greater"]
    elif pred.comparison is not None:
        index, comparison = pred.comparison
    else:
        refuse(  # Source: nki.isa.affine_select.
            "unsupported-on-device",
            "`pred` of affine_select is one comparison, and cannot combine several",
            "select once for each comparison, or use nl.where",
        )
    region = region_of(mask, tile.shape)

    def issue(dst: NkiTensor) -> None:
        selects.affine_select(
            dst=dst,
            on_true_tile=source_part(tile, region),
            on_false_value=on_false_value,
            cmp_op=comparison,
            **_pattern(index, tile.shape, region),
        )

    return issued(tile.shape, tile.dtype if dtype is None else dtype, region, issue)


def range_select(
    *,
    on_true_tile: Any,
    comp_op0: Any,
    comp_op1: Any,
    bound0: Any,
    bound1: Any,
    reduce_cmd: Command = Command.idle,
    reduce_res: Any = None,
    reduce_op: Any = np.amax,
    range_start: int = 0,
    on_false_value: Any = fp32.min,
    mask: Any = None,
    dtype: Any = None,
    **hints: Any,
) -> NkiTensor:
    return Masked(
        selects.range_select,
        {"on_true_tile": on_true_tile},
        mask,
        elementwise=False,
        comp_op0=comp_op0,
        comp_op1=comp_op1,
        bound0=bound0,
        bound1=bound1,
        reduce_cmd=reduce_cmd,
        reduce_res=reduce_res,
        reduce_op=reduce_op,
        range_start=range_start,
        on_false_value=on_false_value,
    ).result(dtype)


def select_reduce(
    *,
    dst: Any,
    predicate: Any,
    on_true: Any,
    on_false: Any,
    reduce_res: Any = None,
    reduce_cmd: Command = Command.idle,
    reduce_op: Any = np.amax,
    reverse_pred: bool = False,
    mask: Any = None,
    **hints: Any,
) -> None:
    Masked(
        selects.select_reduce,
        {"dst": dst, "predicate": predicate, "on_true": on_true},
        mask,
        elementwise=reduce_cmd is Command.idle,
        on_false=on_false,
        reduce_res=reduce_res,
        reduce_cmd=reduce_cmd,
        reduce_op=reduce_op,
        reverse_pred=reverse_pred,
    ).in_place()


def tensor_copy_predicated(
    *,
    src: Any,
    dst: Any,
    predicate: Any,
    reverse_pred: bool = False,
    mask: Any = None,
    **hints: Any,
) -> None:
    tiles, others = {"dst": dst, "predicate": predicate}, {"reverse_pred": reverse_pred}
    (tiles if isinstance(src, NkiTensor) else others)["src"] = src
    Masked(copies.tensor_copy_predicated, tiles, mask, **others).in_place()
