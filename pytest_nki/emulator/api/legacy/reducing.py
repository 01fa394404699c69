"""Reductions over any free axes, under a mask."""

from collections.abc import Callable
from typing import Any

from pytest_nki.emulator.api.legacy.broadcasting import reshaped
from pytest_nki.emulator.api.legacy.regions import NOTHING, Region, box_of, source_part
from pytest_nki.emulator.api.legacy.results import produce
from pytest_nki.emulator.api.legacy.views import permuted
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.api.views.reshaping import checked_axis
from pytest_nki.emulator.isa.reductions import first_reduced_axis


def reduced(
    name: str,
    compute: Callable[[NkiTensor, list[int]], NkiTensor],
    x: NkiTensor,
    axis: Any,
    dtype: Any,
    mask: Any,
    keepdims: bool,
) -> NkiTensor:
    """``compute`` reduces the last axes of a view. AWS's pooling tutorial reduces axes 2 and 4."""
    __tracebackhide__ = True
    listed = axis if isinstance(axis, (tuple, list, range)) else [axis]
    axes = sorted({checked_axis(x, each, name) for each in listed})
    if not axes or axes[0] == 0:
        first_reduced_axis(x, axes)
    kept = [each for each in range(x.ndim) if each not in axes]
    region = box_of(mask, x.shape, name)

    def result_box(box: tuple[range, ...]) -> tuple[range, ...]:
        spans = [range(1) if each in axes else span for each, span in enumerate(box)]
        spans = spans if keepdims else [spans[each] for each in kept]
        return (*spans, range(1)) if len(spans) == 1 else tuple(spans)

    whole = tuple(map(range, x.shape))
    box = result_box(whole if region is None or region is NOTHING else region.box)

    def compute_part() -> NkiTensor:
        view = source_part(x, region)
        if kept + axes != list(range(x.ndim)):
            view = permuted(view, kept + axes)
        result = compute(view, list(range(len(kept), x.ndim)))
        shape = tuple(map(len, box))
        fitted = result if result.shape == shape else reshaped(result, shape)
        assert fitted is not None  # A new tile is dense, so it takes any shape of its size.
        return fitted

    written = region if region is None or region is NOTHING else Region(box)
    return produce(tuple(map(len, result_box(whole))), dtype, written, compute_part)
