"""A tile's values, for someone who has stopped the kernel. Looking changes and checks nothing."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, is_float
from pytest_nki.emulator.memory.shadow import marks_of
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.sites import OWN_FOLDER

_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd", "debugpy")


def is_for_a_person(tile: View) -> bool:
    """Whether the tile has values, and its text is wanted by code outside the emulator."""
    asker = sys._getframe(2)
    return tile.array is not None and not asker.f_code.co_filename.startswith(OWN_FOLDER)


def is_in_debugger(tile: View) -> bool:
    """The kernel's own code must not read values: on a device there are none when it runs."""
    hook = getattr(sys.breakpointhook, "__code__", None)
    frame: FrameType | None = sys._getframe(2)
    while frame and not frame.f_code.co_filename.startswith(OWN_FOLDER):
        if str(frame.f_globals.get("__name__")).startswith(_DEBUGGERS) or frame.f_code is hook:
            return tile.array is not None
        frame = frame.f_back
    return False


def values_of(tile: View, dtype: Any = None) -> Array:
    """A copy. Elements that hold garbage are NaN, or in an integer type 0."""
    values: Array = tile.array.copy()
    if (garbage := _garbage_in(tile)).any():
        values[garbage] = np.nan if is_float(values.dtype) else 0
    return values if dtype is None else values.astype(dtype)


def shown(tile: View) -> str:
    garbage = int(np.count_nonzero(_garbage_in(tile)))
    if garbage == tile.size:
        return "(not written)"
    values = values_of(tile, np.float32 if is_float(tile.numpy_dtype) else None)
    text = np.array2string(values, precision=5, threshold=256)
    return text + (f"\n({garbage:,} of {tile.size:,} elements are not written)" if garbage else "")


def _garbage_in(tile: View) -> Array:
    return np.broadcast_to(np.asarray(marks_of(tile.storage.undefined, tile)) != 0, tile.shape)
