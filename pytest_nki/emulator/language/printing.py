"""``device_print``."""

import numpy as np

from pytest_nki.core.text import printable
from pytest_nki.emulator.arithmetic.casts import to_float32
from pytest_nki.emulator.checks.operands import check_tensor
from pytest_nki.emulator.instruction import instruction
from pytest_nki.emulator.memory.access import read
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.state import current_core

__all__ = ["device_print"]


@instruction("dma")
def device_print(print_prefix: str, tensor: NkiTensor) -> None:
    """Prints at once, as AWS's simulator does. Garbage is shown as ``--``."""
    check_tensor("tensor", tensor)
    values, undefined = read(tensor)
    core = current_core()
    if core.rehearsing or core.run.launch.mode == "compile":
        return
    if tensor.dtype.is_float:
        values = to_float32(values)
    shown = values if undefined is None else np.ma.masked_array(values, undefined != 0)
    print(printable(f"{print_prefix} {shown}"))
