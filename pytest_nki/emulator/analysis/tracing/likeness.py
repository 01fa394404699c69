"""Compares the values of two runs."""

import math

import numpy as np

from pytest_nki.core.dtypes import Array, DType, is_float, is_packed
from pytest_nki.emulator.arithmetic.casts import to_float32

_FLOAT32_NOISE = 2e-6  # what another order of additions leaves


def canonical(values: Array) -> Array:
    """Equal numbers get equal bits, whatever their float type and the sign of a zero."""
    return to_float32(values) + np.float32(0) if is_float(values.dtype) else values


def differences(values: Array, good: Array | None) -> Array:
    """A mask in the shape of ``values``. NaN equals NaN."""
    if good is None or good.shape != values.shape:
        return np.ones(values.shape, bool)
    if values.dtype != good.dtype and (is_packed(values.dtype) or is_packed(good.dtype)):
        return np.ones(values.shape, bool)
    ours, theirs = canonical(values), canonical(good)
    differs: Array = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    return differs


def relative_error(values: Array, good: Array) -> float:
    """The root mean square of relative errors, with a floor so that tiny values do not dominate."""
    if values.dtype != good.dtype:
        return math.inf
    differs = differences(values, good)
    if not (differs.any() and is_float(values.dtype)):
        return math.inf if differs.any() else 0.0
    ours, theirs = (each.astype(np.float64) for each in (values, good))
    sizes = np.abs(theirs[np.isfinite(theirs) & (theirs != 0)])
    floor = float(np.quantile(sizes, 0.25)) if sizes.size else 0.0
    relative = np.where(differs, (ours - theirs) / (np.abs(theirs) + floor), 0.0)
    return float(np.nan_to_num(np.sqrt(np.mean(relative**2)), nan=math.inf))


def last_bits_of(dtype: DType) -> float:
    """The relative error that a change of rounding explains."""
    if not is_float(dtype):
        return 0.0
    return float(np.spacing(dtype.type(1))) / 3 if dtype.itemsize < 4 else _FLOAT32_NOISE
