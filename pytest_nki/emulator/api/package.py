"""What ``nki`` itself holds, beside ``jit`` and ``simulate``."""

from pytest_nki.emulator.dtypes import NkiType as dtype
from pytest_nki.emulator.memory.tensor import NkiTensor as tensor

__all__ = ["dtype", "tensor"]
