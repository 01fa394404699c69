"""NumPy dtypes by their NKI names. ml_dtypes is slow to import, so it loads only on demand."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

_NATIVE = ("bool", "int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32")
_NARROW_FLOATS = ("bfloat16", "float8_e4m3", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
# Four values to an element. NumPy has no such types, so each is a record with one named field.
_PACKED = {"float8_e4m3fn_x4": "u4", "float8_e5m2_x4": "u4", "float4_e2m1fn_x4": "u2"}

DEVICE_DTYPE_NAMES = (*_NATIVE, *_NARROW_FLOATS, *_PACKED)

_names: dict[DType, str] = {}


def dtype_name(dtype: DType) -> str:
    # dtype.name is computed in Python on every call.
    if dtype not in _names:
        _names[dtype] = dtype.names[0] if is_packed(dtype) and dtype.names else dtype.name
    return _names[dtype]


def dtype_named(name: str) -> DType:
    """The inverse of ``dtype_name``. Raises ValueError for anything but a numeric type."""
    if name in _PACKED:
        return np.dtype([(name, _PACKED[name])])
    scalar_type = np.bool_ if name == "bool" else np.sctypeDict.get(name)
    if scalar_type is not None and np.dtype(scalar_type).kind in "biufc":
        return np.dtype(scalar_type)
    if name.startswith(("bfloat", "float", "int", "uint")):
        import ml_dtypes

        if hasattr(ml_dtypes, name):
            narrow: DType = np.dtype(getattr(ml_dtypes, name))
            return narrow
    raise ValueError(f"unknown dtype {name!r}")


def is_packed(dtype: DType) -> bool:
    return dtype.names is not None and len(dtype.names) == 1 and dtype.names[0] in _PACKED


def is_float(dtype: DType) -> bool:
    """True also for the types of ml_dtypes, which NumPy does not class as floating."""
    return dtype_name(dtype).startswith(("float", "bfloat")) and not is_packed(dtype)


def describe_tensor(shape: tuple[int, ...], dtype: DType) -> str:
    return f"{dtype_name(dtype)}[{', '.join(map(str, shape))}]"
