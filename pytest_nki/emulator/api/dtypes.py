"""The dtypes of ``nki.language`` and ``nki.dtype``."""

from pytest_nki.emulator.dtypes import TYPES, NkiType

globals().update(TYPES)
DType = NkiType

__all__ = ["DType"]
__all__ += TYPES
