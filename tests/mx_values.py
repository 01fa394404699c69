"""MX data for tests, built from the OCP formats without the emulator's help."""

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


def random_mx(rng, shape, packed_name, exponent=0):
    """Packed data, its ``[P / 8, ...]`` scales and the ``[P, ..., 4]`` values that they mean."""
    elements = rng.standard_normal((*shape, 4)).astype(element_type(packed_name))
    scales = 127 + exponent + rng.integers(-1, 2, (shape[0] // 8, *shape[1:]))
    values = elements.astype(np.float64) * 2.0 ** (scales.repeat(8, axis=0)[..., None] - 127)
    return pack(elements, packed_name), scales.astype(np.uint8), values
