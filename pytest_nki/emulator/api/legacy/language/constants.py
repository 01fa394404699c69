"""Buffers, limits, and helpers for dtypes. Also served as ``neuronxcc.nki.language.constants``."""

from typing import Any

import numpy as np

from pytest_nki.emulator.api.buffers import hbm, private_hbm, psum, sbuf, shared_hbm
from pytest_nki.emulator.api.legacy.language.elementwise import function_named
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.api.views.indexing import ds
from pytest_nki.emulator.arithmetic.casts import FLOAT32_MIN, round_to_tfloat32
from pytest_nki.emulator.dtypes import find_type, tfloat32
from pytest_nki.emulator.rules.values import checked_type

__all__ = [
    "bfp16",
    "ds",
    "finfo",
    "fp32",
    "hbm",
    "private_hbm",
    "psum",
    "sbuf",
    "shared_hbm",
    "sizeinbytes",
    "static_cast",
]


class fp32:
    min = np.float32(FLOAT32_MIN)


class bfp16:
    min = -np.inf  # the reference gives the bit pattern 0xff80


def sizeinbytes(dtype: Any) -> int:
    return checked_type(dtype).itemsize


def finfo(dtype: Any) -> Any:
    import ml_dtypes  # slow to load, so only on demand

    return ml_dtypes.finfo(checked_type(dtype).dtype)  # type: ignore[no-untyped-call, unused-ignore]


def static_cast(input_data: Any, dtype: Any) -> Any:
    """Converts arrays and numbers on the host, as NumPy does."""
    if isinstance(input_data, NkiTensor):
        return function_named("copy")(input_data, dtype=dtype)
    element = find_type(dtype)
    converted = np.asarray(input_data).astype(dtype if element is None else element.dtype)
    if element is tfloat32:
        converted = round_to_tfloat32(converted)
    return converted if isinstance(input_data, np.ndarray) else converted[()]
