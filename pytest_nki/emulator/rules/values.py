"""Integers, shapes and dtypes, as a kernel must give them."""

import operator
from typing import Any

from pytest_nki.emulator.dtypes import TYPES, NkiType, find_type
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.state.findings import refuse


def whole_number(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        refuse(
            "kernel-exception",
            f"{what} must be an integer known at compile time, but it is {value!r}",
            "divide with // rather than /" if isinstance(value, float) else "",
        )


def checked_shape(shape: Any) -> Shape:
    sizes = shape if isinstance(shape, (tuple, list)) else (shape,)
    try:
        checked = tuple(map(operator.index, sizes))
    except TypeError:
        checked = tuple(whole_number(size, "each size in a shape") for size in sizes)
    if not checked or min(checked) < 1:
        refuse("tile-shape", f"a shape needs one or more positive sizes, but this is {checked}")
    return checked


def checked_type(dtype: object) -> NkiType:
    found = find_type(dtype)
    if found is None:
        names = ", ".join(name for name in TYPES if name != "bool")
        shown = getattr(dtype, "__name__", dtype)
        refuse("wrong-dtype", f"the device has no dtype {shown}", f"use one of nl's: {names}")
    return found
