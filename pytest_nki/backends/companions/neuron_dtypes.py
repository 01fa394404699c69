"""``neuron_dtypes``: the device's dtypes as NumPy types, for references and test data.

AWS does not document it. These are the names that nki-library and its tests use.
"""

from typing import Any

import ml_dtypes
import numpy as np

from pytest_nki.core.dtypes import DEVICE_DTYPE_NAMES, Array, DType, dtype_name, dtype_named
from pytest_nki.core.dtypes import is_float as _is_float
from pytest_nki.core.dtypes import is_packed as _is_packed

_LANES = 4
_DTYPES = {name: dtype_named(name) for name in DEVICE_DTYPE_NAMES if name != "bool"}

globals().update({name: each if _is_packed(each) else each.type for name, each in _DTYPES.items()})

__all__ = ["finfo", "is_float_type", "sizeinbytes", "static_cast"]
__all__ += _DTYPES


def static_cast(values: Any, dtype: Any) -> Array:
    """``astype``, except that an ``_x4`` type packs four neighbours of the last axis in a word."""
    array, target = np.asarray(values), _numpy_dtype(dtype)
    if array.dtype == target:
        return array.copy()
    if _is_packed(array.dtype):
        array = _unpacked(array)
    return _packed(array, target) if _is_packed(target) else array.astype(target)


def finfo(dtype: Any) -> Any:
    """The limits of a float type, or of each value in a packed one."""
    return ml_dtypes.finfo(_element_of(_numpy_dtype(dtype)))  # type: ignore[no-untyped-call]


def is_float_type(dtype: Any) -> bool:
    return _is_float(_element_of(_numpy_dtype(dtype)))


def sizeinbytes(dtype: Any) -> int:
    return _numpy_dtype(dtype).itemsize


def _numpy_dtype(dtype: Any) -> DType:
    return _DTYPES[dtype] if isinstance(dtype, str) and dtype in _DTYPES else np.dtype(dtype)


def _element_of(dtype: DType) -> DType:
    return dtype_named(dtype_name(dtype).removesuffix("_x4")) if _is_packed(dtype) else dtype


def _unpacked(words: Array) -> Array:
    codes = np.ascontiguousarray(words).view(np.uint8)
    if words.itemsize < _LANES:  # two FP4 values to a byte, the first in its low half
        codes = np.stack([codes & 0xF, codes >> 4], axis=-1).reshape(*codes.shape[:-1], -1)
    return codes.view(_element_of(words.dtype)).astype(np.float32)


def _packed(values: Array, dtype: DType) -> Array:
    if not values.ndim or values.shape[-1] % _LANES:
        raise ValueError(
            f"{dtype_name(dtype)} packs {_LANES} values of the last axis in each element, "
            f"which the shape {values.shape} does not allow"
        )
    codes: Array = values.astype(_element_of(dtype), order="C").view(np.uint8)
    if dtype.itemsize < _LANES:
        codes = codes[..., 0::2] | (codes[..., 1::2] << 4)
    return codes.view(dtype)
