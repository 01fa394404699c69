"""A launch's outputs by name, and the way from a compared array back to one of them."""

from collections.abc import Mapping

import numpy as np

from pytest_nki.artifacts.kept_format import Origin
from pytest_nki.core.dtypes import Array, is_packed
from pytest_nki.core.nesting import named_leaves

_COMPARED_AT_ONCE = 1024**2
_PROBES = 32


def returned_arrays(outputs: object) -> dict[str, Array]:
    leaves = named_leaves(outputs, "output")
    return {name: leaf for name, leaf in leaves if isinstance(leaf, np.ndarray)}


def written_name(argument: str) -> str:
    return f"{argument} (written)"


def written_arguments(before: Mapping[str, Array], after: Mapping[str, Array]) -> dict[str, Array]:
    return {
        written_name(name): array
        for name, array in after.items()
        if not same_bits(array, before[name])
    }


def same_bits(one: Array, other: Array) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if one.size <= _COMPARED_AT_ONCE:
        return one.tobytes() == other.tobytes()
    one, other = one.reshape(-1), other.reshape(-1)
    parts = (slice(at, at + _COMPARED_AT_ONCE) for at in range(0, one.size, _COMPARED_AT_ONCE))
    return all(same_bits(one[part], other[part]) for part in parts)


def same_arrays(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    return one.keys() == other.keys() and all(same_bits(one[name], other[name]) for name in one)


def origin_of_view(actual: Array, launch: int, name: str, output: Array) -> Origin | None:
    """Recognise the output itself, or a slice, transpose or reshape of it."""
    size = output.itemsize
    if actual.dtype != output.dtype or not output.flags.c_contiguous:
        return None
    if not np.may_share_memory(actual, output):
        return None
    steps = (actual.ctypes.data - output.ctypes.data, *actual.strides)
    if any(step % size for step in steps):
        return None
    return Origin(launch, name, steps[0] // size, tuple(step // size for step in steps[1:]))


def origin_of_copy(actual: Array, launch: int, name: str, output: Array) -> Origin | None:
    """Propose that the array is the whole output, copied, reshaped or cast."""
    if actual.size != output.size:
        return None
    return Origin(launch, name, 0, _dense_strides(actual))


def origin_in_copy(actual: Array, launch: int, name: str, output: Array) -> Origin | None:
    """Propose that the array is a view of a copy of the whole output: ``output.astype(t)[0]``."""
    copy = actual.base
    if not isinstance(copy, np.ndarray) or copy.size != output.size:
        return None
    return origin_of_view(actual, launch, name, copy)


def origin_of_rows(actual: Array, launch: int, name: str, output: Array) -> Origin | None:
    """Propose that the array is a copy of adjacent rows of the output: ``output[0].astype(t)``."""
    width = output.shape[-1] if output.ndim else 0
    if (
        actual.shape[-1:] != (width,)
        or not 0 < actual.size < output.size
        or is_packed(output.dtype)
    ):
        return None
    rows, wanted = output.reshape(-1, width), actual.reshape(-1, width)
    starts = np.arange(len(rows) - len(wanted) + 1)
    with np.errstate(all="ignore"):
        for row, column in np.linspace((0, 0), (len(wanted) - 1, width - 1), _PROBES).astype(int):
            found, value = rows[starts + row, column].astype(actual.dtype), wanted[row, column]
            starts = starts[(found == value) | (value != value)]
    # Rows that recur could have come from either place.
    if len(starts) != 1:
        return None
    return Origin(launch, name, int(starts[0]) * width, _dense_strides(actual))


def _dense_strides(array: Array) -> tuple[int, ...]:
    return tuple(np.cumprod((1, *array.shape[:0:-1]))[::-1][: array.ndim].tolist())


def follow(origin: Origin, output: Array, like: Array) -> Array | None:
    """The part of ``output`` that ``origin`` names, in the shape and dtype of ``like``."""
    flat, size = np.ascontiguousarray(output).reshape(-1), output.itemsize
    strides = [step * size for step in origin.strides]
    try:
        # Unlike as_strided, the constructor refuses a view that leaves the buffer.
        view: Array = np.ndarray(
            like.shape, output.dtype, flat.view(np.uint8).data, origin.offset * size, strides
        )
        if is_packed(view.dtype) and not is_packed(like.dtype):
            view = view.view(f"u{size}")
        with np.errstate(all="ignore"):
            return view.astype(like.dtype)
    except (TypeError, ValueError):
        return None
