"""The dtype of a result whose operands differ, by AWS's "NKI Type Promotion" rules."""

import numpy as np

from pytest_nki.core.dtypes import DType, dtype_named, is_float
from pytest_nki.emulator.arithmetic.casts import FLOAT32


def promote(first: DType, second: DType) -> DType:
    if first == second:
        return first
    if is_float(first) != is_float(second):
        return first if is_float(first) else second
    if not is_float(first):
        common: DType = np.promote_types(first, second)
        return common if common.itemsize <= 4 else FLOAT32
    if first.itemsize != second.itemsize:
        return first if first.itemsize > second.itemsize else second
    return dtype_named("bfloat16") if first.itemsize == 1 else FLOAT32
