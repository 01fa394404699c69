"""Walks two outputs side by side, down to the arrays that must be compared."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass

import numpy as np

from pytest_nki.core.dtypes import Array, describe_tensor, dtype_name, is_float, is_packed
from pytest_nki.core.errors import setup_error
from pytest_nki.core.text import plural
from pytest_nki.core.torch_tensors import is_torch_tensor, to_numpy


@dataclass(frozen=True)
class ArrayPair:
    label: str  # "output", "output[1]", "output['sum']"
    actual: Array
    expected: Array


@dataclass(frozen=True)
class Misfit:
    """The two sides are not built alike, so no values can be compared."""

    label: str
    message: str


def pair_up(actual: object, expected: object, label: str) -> Iterator[ArrayPair | Misfit]:
    __tracebackhide__ = True
    if type(actual) is np.ndarray and type(expected) is np.ndarray:
        yield ArrayPair(label, as_array(actual, label), as_array(expected, label))
    elif is_dataclass(actual) and type(actual) is type(expected):
        for name in actual.__dataclass_fields__:
            yield from pair_up(getattr(actual, name), getattr(expected, name), f"{label}.{name}")
    elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
        for key in expected:
            if key in actual:
                yield from pair_up(actual[key], expected[key], f"{label}[{key!r}]")
            else:
                yield Misfit(label, f"the expected key {key!r} is missing")
        for key in actual:
            if key not in expected:
                yield Misfit(label, f"the key {key!r} is not expected")
    elif (
        isinstance(actual, list | tuple)
        and isinstance(expected, list | tuple)
        and len(actual) == len(expected)
        and (is_group(actual) or is_group(expected))
    ):
        for index, sides in enumerate(zip(actual, expected, strict=True)):
            yield from pair_up(*sides, f"{label}[{index}]")
    elif actual is None and expected is None:
        return
    elif any(
        side is None or isinstance(side, Mapping) or is_group(side) for side in (actual, expected)
    ):
        yield Misfit(label, f"got {_describe(actual)}, but expected {_describe(expected)}")
    else:
        yield ArrayPair(label, as_array(actual, label), as_array(expected, label))


def named_arrays(value: object, label: str) -> dict[str, Array]:
    """The arrays in an output, under the labels that a comparison gives them."""
    __tracebackhide__ = True
    pairs = pair_up(value, value, label)
    return {pair.label: pair.actual for pair in pairs if isinstance(pair, ArrayPair)}


def is_group(value: object) -> bool:
    """Whether this is a list or tuple of outputs, and not one array written out in numbers."""
    return isinstance(value, list | tuple) and any(
        is_group(item)
        if isinstance(item, list | tuple)
        else not isinstance(item, int | float | np.generic)
        for item in value
    )


def as_array(value: object, label: str) -> Array:
    __tracebackhide__ = True
    try:
        array: Array = to_numpy(value) if is_torch_tensor(value) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise setup_error("bad-argument", f"{label} is not an array: {error}") from None
    dtype = array.dtype
    if not (
        dtype.kind in "biuf"
        or is_float(dtype)
        or is_packed(dtype)
        or dtype_name(dtype).startswith(("int", "uint"))
    ):
        raise setup_error(
            "bad-argument",
            f"{label} cannot be compared: {type(value).__name__} {value!r:.60} "
            f"does not hold real numbers (its dtype is {dtype})",
            "pass arrays, CPU tensors or numbers, or tuples and dicts of them",
        )
    return array


def _describe(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)!r:.200}"
    if isinstance(value, list | tuple):
        return f"a {'list' if isinstance(value, list) else 'tuple'} of {plural(len(value), 'item')}"
    array = as_array(value, "the value")
    return f"one array, {describe_tensor(array.shape, array.dtype)}"
