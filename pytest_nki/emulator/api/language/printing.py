"""``device_print``."""

from functools import partial

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.text import printable
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.machine.flows import EFFECT
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, read, step
from pytest_nki.emulator.rules.operands import check_tensor
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.run import current_core

__all__ = ["device_print"]


@instruction("dma")
def device_print(print_prefix: str, tensor: Operand) -> None:
    """Prints at once, as AWS's simulator does. Garbage is shown as ``--``."""
    check_tensor("tensor", tensor)
    values = read(tensor)
    if tensor.dtype.is_float:
        values = lanes.as_floats(values, tensor.dtype)
    step(EFFECT, partial(_show, print_prefix), values)


def _show(prefix: str, values: Array, undefined: Undefined = None) -> None:
    core = current_core()
    if not (core.rehearsing or core.run.launch.mode == "compile"):
        shown = values if undefined is None else np.ma.masked_array(values, undefined != 0)
        print(printable(f"{prefix} {shown}"))
