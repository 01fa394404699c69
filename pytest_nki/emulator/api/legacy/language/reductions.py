"""Reductions, normalisations and products."""

from collections.abc import Callable
from typing import Any

from pytest_nki.emulator.api.language import reductions
from pytest_nki.emulator.api.legacy.language.elementwise import apply
from pytest_nki.emulator.api.legacy.products import multiplied, transposed
from pytest_nki.emulator.api.legacy.reducing import reduced
from pytest_nki.emulator.api.legacy.regions import box_of
from pytest_nki.emulator.api.legacy.results import tile_argument
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import operator_of, stands_for
from pytest_nki.emulator.dtypes import bool_, float32
from pytest_nki.emulator.enums import engine

__all__ = [
    "all",
    "matmul",
    "max",
    "mean",
    "min",
    "prod",
    "rms_norm",
    "softmax",
    "sum",
    "transpose",
    "var",
]


def _reduction(current: Callable[..., NkiTensor]) -> Callable[..., NkiTensor]:
    name = current.__name__

    def function(
        x: Any,
        axis: Any,
        *,
        dtype: Any = None,
        mask: Any = None,
        keepdims: bool = False,
        **hints: Any,
    ) -> NkiTensor:
        __tracebackhide__ = True
        tile = tile_argument("x", x)
        if dtype is None:
            needs_fractions = name in ("mean", "var") and not tile.dtype.is_float
            dtype = bool_ if name == "all" else float32 if needs_fractions else tile.dtype
        return reduced(
            f"nl.{name}",
            lambda view, axes: current(view, axes, dtype),
            tile,
            axis,
            dtype,
            mask,
            keepdims,
        )

    function.__name__ = function.__qualname__ = name
    operator = operator_of(current)
    return stands_for(operator.name)(function) if operator else function


all = _reduction(reductions.all)
max = _reduction(reductions.max)
mean = _reduction(reductions.mean)
min = _reduction(reductions.min)
prod = _reduction(reductions.prod)
sum = _reduction(reductions.sum)
var = _reduction(reductions.var)


def softmax(
    x: Any,
    axis: Any,
    *,
    dtype: Any = None,
    compute_dtype: Any = None,
    mask: Any = None,
    **hints: Any,
) -> NkiTensor:
    tile = tile_argument("x", x)
    box_of(mask, tile.shape, "nl.softmax")
    return apply(
        lambda part, dtype: reductions.softmax(part, axis, dtype),
        [tile],
        _first_given(dtype, compute_dtype, tile.dtype),
        mask,
    )


def rms_norm(
    x: Any,
    w: Any,
    axis: Any,
    n: int,
    epsilon: float = 1e-6,
    *,
    dtype: Any = None,
    compute_dtype: Any = None,
    mask: Any = None,
    **hints: Any,
) -> NkiTensor:
    tile = tile_argument("x", x)
    box_of(mask, tile.shape, "nl.rms_norm")
    return apply(
        lambda part, weights, dtype: reductions.rms_norm(
            part, weights, axis, n, epsilon, dtype, compute_dtype
        ),
        [tile, tile_argument("w", w)],
        _first_given(dtype, compute_dtype, tile.dtype),
        mask,
    )


def _first_given(*dtypes: Any) -> Any:
    return next(each for each in dtypes if each is not None)


def matmul(
    x: Any, y: Any, *, transpose_x: bool = False, mask: Any = None, **hints: Any
) -> NkiTensor:
    __tracebackhide__ = True
    return multiplied(x, y, mask, transposes_left=not transpose_x)


def transpose(x: Any, *, dtype: Any = None, mask: Any = None, **hints: Any) -> NkiTensor:
    return transposed("x", x, dtype, mask, engine.unknown)
