"""The OCP microscaling formats: four narrow floats to a word, 32 values to a scale."""

from functools import cache

import numpy as np

from pytest_nki.core.dtypes import Array, DType, dtype_name, dtype_named

LANES = 4  # values in one packed element
GROUP_PARTITIONS = 8  # a scale covers one packed element in each of these
_SCALE_BIAS = 127
_NAN_SCALE = 255
_LARGEST_EXPONENT = {"float8_e4m3fn_x4": 8, "float8_e5m2_x4": 15}
_LARGEST_VALUE = {"float8_e4m3fn_x4": 448.0, "float8_e5m2_x4": 57344.0}


def dequantize(packed: Array, scales: Array) -> Array:
    """``[P, F]`` packed elements and ``[P / 8, F]`` scales, as float32 ``[P, F, 4]``."""
    partitions, columns = packed.shape
    octets = np.ascontiguousarray(packed).view(np.uint8)
    values = _values_of_octets(packed.dtype).take(octets, axis=0)
    groups = values.reshape(-1, GROUP_PARTITIONS, columns, LANES)
    groups *= _powers_of_two().take(scales.view(np.uint8))[:, None, :, None]
    return values.reshape(partitions, columns, LANES)


def quantize(values: Array, dtype: DType, doubled: bool = True) -> tuple[Array, Array]:
    """float32 ``[P, 4 F]`` as ``[P, F]`` packed elements and ``[P / 8, F]`` uint8 scales.

    Under the scale of the OCP sample algorithm, a group's largest values may be clamped. With
    the ``doubled`` one, none is.
    """
    partitions, columns = values.shape
    groups = values.reshape(-1, GROUP_PARTITIONS, columns // LANES, LANES)
    # The exponent field of a float32 is floor(log2(x)) with the bias that scales have too.
    exponents = (np.abs(groups).max(axis=(1, 3)).view(np.uint32) >> 23).astype(np.int32) & 0xFF
    scales = np.maximum(exponents - (_LARGEST_EXPONENT[dtype_name(dtype)] - doubled), 0)
    scaled = np.ldexp(groups, (_SCALE_BIAS - scales)[:, None, :, None])
    if not doubled:
        largest = _LARGEST_VALUE[dtype_name(dtype)]
        scaled = np.where(np.isfinite(scaled), scaled.clip(-largest, largest), scaled)
    elements = scaled.reshape(partitions, columns).astype(_element_dtype(dtype), order="C")
    return elements.view(dtype), scales.astype(np.uint8)


def _element_dtype(packed: DType) -> DType:
    return dtype_named(dtype_name(packed).removesuffix("_x4"))


@cache
def _values_of_octets(packed: DType) -> Array:
    codes = np.arange(256, dtype=np.uint8)[:, None]
    if packed.itemsize == 2:  # two FP4 values to a byte, the first in its low half
        codes = np.hstack([codes & 0xF, codes >> 4])
    return codes.view(_element_dtype(packed)).astype(np.float32)


@cache
def _powers_of_two() -> Array:
    powers = np.full(256, np.nan, np.float32)
    powers[:_NAN_SCALE] = 2.0 ** (np.arange(_NAN_SCALE) - _SCALE_BIAS)
    return powers
