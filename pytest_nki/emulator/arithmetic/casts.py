"""Conversions between dtypes, as the engines do them: through float32, rounding to even.

Nothing here copies when it need not, so callers must not write into a result. NumPy's
floating-point warnings are the caller's to silence; a launch does so once.
"""

from functools import cache

import numpy as np
from numpy import empty, ndarray

from pytest_nki.core.dtypes import Array, DType

FLOAT32 = np.dtype(np.float32)
FLOAT32_MIN = float(np.finfo(np.float32).min)
LARGEST_EXACT_INTEGER = 2**24

# Below this many elements, one astype call beats the set-up of a faster method.
_SMALL = 2048
_UINT16, _UINT32 = np.dtype(np.uint16), np.dtype(np.uint32)


def to_float32(values: Array) -> Array:
    dtype = values.dtype
    if values.size < _SMALL or dtype.itemsize > 2 or dtype.kind in "iub":
        return values if dtype is FLOAT32 else values.astype(FLOAT32, copy=False)
    if dtype.type.__name__ == "bfloat16":
        return _widened_bfloat16(values)
    # NumPy converts float16, and ml_dtypes FP8, one element at a time in software.
    return _every_value(dtype).take(values.view(f"u{dtype.itemsize}"), mode="wrap")


def _widened_bfloat16(values: Array) -> Array:
    """A bfloat16 is the upper half of a float32.

    Each is stored as 32 bits, two bytes late, so its zeros become the lower half of the next.
    """
    shape, strides = values.shape, values.strides
    if len(shape) != 2 or not strides[0] > strides[1] == 2:
        return values.astype(FLOAT32)  # It keeps the order in memory, which orders later sums.
    room = empty(values.size + 1, _UINT32)
    room[0] = 0
    ndarray(shape, _UINT32, room, 2)[...] = values.view(_UINT16)
    return ndarray(shape, FLOAT32, room)


def from_float32(values: Array, dtype: DType) -> Array:
    """Round to nearest, ties to even. Integers saturate; floats overflow to infinity.

    Sources: the NKI 0.6 release notes for integers, and ``range_select`` for narrow floats.
    """
    if dtype == FLOAT32:
        return values
    if dtype.kind not in "iu":
        return values.astype(dtype)
    lowest, highest = _integer_range(dtype)
    rounded = np.rint(values)
    if rounded.size and lowest <= float(rounded.min()) and float(rounded.max()) <= highest:
        return np.asarray(rounded, dtype)
    # float32 cannot hold the largest 32-bit integers. AWS does not say what NaN becomes.
    clipped = np.clip(np.asarray(rounded, np.float64), lowest, highest)
    return np.where(np.isnan(clipped), 0, clipped).astype(dtype)


def cast(values: Array, dtype: DType) -> Array:
    """The same bits if the dtype is the same, and otherwise the way through float32."""
    return values if values.dtype == dtype else from_float32(to_float32(values), dtype)


def round_to_tfloat32(values: Array) -> Array:
    """float32 values with their mantissas rounded to ten bits."""
    bits = np.atleast_1d(values).view(np.uint32)  # NumPy 1 widens a 0-d array to 64 bits
    rounded = (bits + (0x0FFF + ((bits >> 13) & 1))) & np.uint32(0xFFFFE000)
    return np.where(np.isnan(values), values, rounded.view(FLOAT32).reshape(values.shape))


def inexact_in_float32(values: Array) -> Array | None:
    """Which of these integers float32 cannot hold, or None if it holds them all."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 4 or not values.size:
        return None
    if int(values.min()) >= -LARGEST_EXACT_INTEGER and int(values.max()) <= LARGEST_EXACT_INTEGER:
        return None
    inexact: Array = values.astype(FLOAT32).astype(np.int64) != values
    return inexact if inexact.any() else None


@cache
def _every_value(dtype: DType) -> Array:
    patterns = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        return patterns.view(dtype).astype(FLOAT32)


@cache
def _integer_range(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)
