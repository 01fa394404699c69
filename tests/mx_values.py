"""MX data for tests, built from the OCP formats without the emulator's help."""

import math

import ml_dtypes
import numpy as np

from pytest_nki.core.dtypes import dtype_named

MX_DTYPES = ("float8_e4m3fn_x4", "float8_e5m2_x4", "float4_e2m1fn_x4")


def element_type(packed_name):
    return getattr(ml_dtypes, packed_name.removesuffix("_x4"))


def pack(quads, packed_name):
    """Round ``[..., 4]`` values and pack each four into a word, the first in its lowest bits."""
    dtype = dtype_named(packed_name)
    codes = np.asarray(quads).astype(element_type(packed_name)).view(np.uint8).astype(np.uint32)
    width = dtype.itemsize * 2
    words = sum(codes[..., lane] << (lane * width) for lane in range(4))
    return np.ascontiguousarray(words.astype(f"u{dtype.itemsize}")).view(dtype)


def quantize_by_loop(x, dtype):
    """Packed data and ``[P / 8, F / 4]`` scales, by the formula of ``nki.isa.quantize_mx``."""
    largest_exponent = {"float8_e4m3fn_x4": 8, "float8_e5m2_x4": 15}[str(dtype)]
    quads = x.astype(np.float64).reshape(len(x), -1, 4)
    scales = np.zeros((len(x) // 8, quads.shape[1]), np.uint8)
    for group, column in np.ndindex(scales.shape):
        values = quads[8 * group : 8 * group + 8, column]
        largest = np.abs(values).max()
        power = math.floor(math.log2(largest)) - (largest_exponent - 1) if largest else -127
        power = max(power, -127)
        values /= 2.0**power
        scales[group, column] = power + 127
    return pack(quads, str(dtype)), scales


def random_mx(rng, shape, packed_name, exponent=0):
    """Packed data, its ``[P / 8, ...]`` scales and the ``[P, ..., 4]`` values that they mean."""
    elements = rng.standard_normal((*shape, 4)).astype(element_type(packed_name))
    scales = 127 + exponent + rng.integers(-1, 2, (shape[0] // 8, *shape[1:]))
    values = elements.astype(np.float64) * 2.0 ** (scales.repeat(8, axis=0)[..., None] - 127)
    return pack(elements, packed_name), scales.astype(np.uint8), values
