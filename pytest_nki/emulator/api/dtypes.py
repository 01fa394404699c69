"""The dtypes of ``nki.language``."""

from pytest_nki.emulator.dtypes import TYPES, NkiType

globals().update(TYPES)
DType = NkiType

__all__ = ["DType"]
__all__ += TYPES
