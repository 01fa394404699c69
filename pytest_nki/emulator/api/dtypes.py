"""The dtypes of ``nki.language`` and ``nki.dtype``."""

from pytest_nki.emulator.dtypes import TYPES, NkiType, int64

globals().update(TYPES)
DType = NkiType

__all__ = ["DType", "int64"]
__all__ += TYPES
