"""Arithmetic on shapes and strides."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from pytest_nki.core.dtypes import Array

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Layout:
    """How a view's elements lie, wherever it starts. It hashes by identity, which is quick."""

    shape: Shape
    strides: Shape  # in elements
    itemsize: int
    nbytes: int

    def widened(self, columns: int) -> "Layout":
        return layout_of((*self.shape[:-1], columns), self.strides, self.itemsize)


@lru_cache(maxsize=2**15)
def layout_of(shape: Shape, strides: Shape, itemsize: int) -> Layout:
    return Layout(shape, strides, itemsize, prod(shape) * itemsize)


@lru_cache(maxsize=4096)
def row_major(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


@lru_cache(maxsize=4096)
def is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether the view touches each element of one unbroken range exactly once."""
    expected = 1
    for stride, count in sorted(zip(map(abs, strides), shape, strict=True)):
        if count > 1:
            if stride != expected:
                return False
            expected *= count
    return True


@lru_cache(maxsize=4096)
def reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The lowest and the highest element touched, relative to the first."""
    spans = [(count - 1) * stride for count, stride in zip(shape, strides, strict=True)]
    return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)


def flat_addresses(offset: int, shape: Shape, strides: Shape) -> Array:
    addresses = np.array(offset, np.int64)
    for count, stride in zip(shape, strides, strict=True):
        addresses = addresses[..., None] + np.arange(count) * stride
    return addresses


@lru_cache(maxsize=4096)
def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Strides that visit the same elements in the same order, or None if there are none."""
    runs: list[tuple[int, int]] = []  # (count, stride) of each evenly spaced run, innermost first
    for count, stride in zip(reversed(shape), reversed(strides), strict=True):
        if count == 1:
            continue
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * count, runs[-1][1])
        else:
            runs.append((count, stride))
    new_strides = []
    left, stride = 1, 1
    for count in reversed(new_shape):
        if left == 1 and runs:
            left, stride = runs.pop(0)
        if left % count:
            return None
        new_strides.append(stride)
        left //= count
        stride *= count
    return tuple(reversed(new_strides))
