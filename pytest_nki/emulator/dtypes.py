"""``nl.float32`` and its kin."""

from functools import cached_property
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import DType, dtype_name, dtype_named


class NkiType:
    """A dtype. There is one object for each, so the emulator compares them with ``is``.

    It equals its name and its NumPy type, and NumPy accepts it as ``dtype=``. Naming or comparing
    a narrow float does not import ml_dtypes; only storing one does.
    """

    def __init__(self, name: str, itemsize: int, kind: str) -> None:
        self.name = name
        self.itemsize = itemsize
        self.is_float = kind == "float"
        self.is_integer = kind == "integer"
        self.is_packed = kind == "packed"

    @cached_property
    def dtype(self) -> DType:
        """How NumPy stores it. NumPy itself looks for an attribute of this name."""
        return dtype_named("float32" if self.name == "tfloat32" else self.name)

    @property
    def __numpy_dtype__(self) -> DType:
        return self.dtype

    def __call__(self, value: Any) -> Any:
        return self.dtype.type(value)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is not NkiType and find_type(other) is self)

    def __hash__(self) -> int:
        """As an array's dtype does, so that one finds its entry in a dictionary of ours."""
        return hash(self.dtype)

    def __repr__(self) -> str:
        return self.name

    def __format__(self, specification: str) -> str:
        return format(self.name, specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_type, (self.name,)


bool_ = NkiType("bool", 1, "bool")
int8 = NkiType("int8", 1, "integer")
int16 = NkiType("int16", 2, "integer")
int32 = NkiType("int32", 4, "integer")
uint8 = NkiType("uint8", 1, "integer")
uint16 = NkiType("uint16", 2, "integer")
uint32 = NkiType("uint32", 4, "integer")
float16 = NkiType("float16", 2, "float")
float32 = NkiType("float32", 4, "float")
bfloat16 = NkiType("bfloat16", 2, "float")
tfloat32 = NkiType("tfloat32", 4, "float")
float8_e4m3 = NkiType("float8_e4m3", 1, "float")
float8_e4m3fn = NkiType("float8_e4m3fn", 1, "float")
float8_e5m2 = NkiType("float8_e5m2", 1, "float")
float8_e8m0fnu = NkiType("float8_e8m0fnu", 1, "float")
float8_e4m3fn_x4 = NkiType("float8_e4m3fn_x4", 4, "packed")
float8_e5m2_x4 = NkiType("float8_e5m2_x4", 4, "packed")
float4_e2m1fn_x4 = NkiType("float4_e2m1fn_x4", 2, "packed")

TYPES = {each.name: each for each in list(globals().values()) if isinstance(each, NkiType)}
TYPES["bool_"] = bool_
int64 = NkiType("int64", 8, "integer")  # for scalars alone, so NumPy's default is not taken for it
FLOATS = tuple(each for each in TYPES.values() if each.is_float)
INTEGERS = tuple(each for each in TYPES.values() if each.is_integer)


def find_type(candidate: object) -> NkiType | None:
    """The device's dtype for one of ours, a name, or a NumPy or ml_dtypes type."""
    if isinstance(candidate, NkiType):
        return candidate
    if isinstance(candidate, str):
        return int64 if candidate == "int64" else TYPES.get(candidate)
    if isinstance(candidate, np.dtype):
        return TYPES.get(dtype_name(candidate))
    if isinstance(candidate, type):
        return TYPES.get(candidate.__name__)
    return None
