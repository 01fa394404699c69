"""The instructions on virtual registers."""

from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.machine.flows import EFFECT
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.loops import VirtualRegister
from pytest_nki.emulator.machine.plans import (
    Operand,
    RunTimeOperand,
    Value,
    given,
    read,
    returns,
    step,
    write,
)
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.storage import HBM, SBUF
from pytest_nki.emulator.rules.operands import check_buffer
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import refused_in, rule_in

__all__ = ["register_alloc", "register_load", "register_move", "register_store"]


@instruction("sync")
def register_alloc(x: Any = None) -> None:
    register = step(EFFECT, VirtualRegister)
    if x is None:
        step(EFFECT, _leave_unset, register)
    elif isinstance(x, Operand):  # as NKI 0.2 allowed
        step(EFFECT, _set, register, _loaded(x))
    else:
        step(EFFECT, _set, register, _moved(x))
    returns(register)


@instruction("sync")
def register_move(dst: RunTimeOperand, src: Any = None, *, imm: int | None = None) -> None:
    """``imm`` is the name that ``src`` had before NKI 0.3."""
    if imm is not None:
        refused_in(releases.NO_FORMS_OF_0_2, "`imm` of register_move", "call it `src`")
    value = _moved(imm if src is None else src)
    _check_register("dst", dst)
    step(EFFECT, _set, dst.live, value)


@instruction("sync")
def register_load(dst: RunTimeOperand, src: Operand) -> None:
    value = _loaded(src)
    _check_register("dst", dst)
    step(EFFECT, _set, dst.live, value)


@instruction("sync")
def register_store(dst: Operand, src: RunTimeOperand) -> None:
    _check_scalar("dst", dst)
    _check_register("src", src)
    dtype = dst.dtype

    def stored(value: float) -> Array:
        if dtype.is_integer and isinstance(value, int):
            return np.array(value, np.int64).astype(dtype.dtype)
        return np.array(value, np.float32)

    write(dst, lanes.register_value(src, stored))


def _moved(src: Any) -> Value:
    if isinstance(src, RunTimeOperand):
        return lanes.register_value(src, np.array)
    value = whole_number(src, "a constant for a register")
    if not -(2**31) <= value < 2**32:
        refuse("wrong-dtype", f"{value} does not fit a 32-bit register")
    return given(np.array(value))


def _loaded(src: Operand) -> Value:
    _check_scalar("src", src)
    return lanes.converted(read(src), np.float64 if src.dtype.is_float else np.int64)


def _leave_unset(register: Register) -> None:
    register.undefined = int(lanes.garbage_marks(()))


def _set(register: Register, value: Array, undefined: Undefined = None) -> None:
    if register.frozen:  # Source: the NKI Language Guide, "Dynamic Control Flow".
        message = "the counter of a dynamic_range loop cannot be written"
        rule_in(releases.LOOP_INDEX_IS_READ_ONLY, "kernel-exception", message)
    core = current_core()
    if not core.rehearsing:
        register.value, register.last_write = value.item(), core.site
        register.undefined = 0 if undefined is None else int(undefined.max())


def _check_register(name: str, operand: object) -> None:
    if not isinstance(operand, RunTimeOperand):
        refuse(
            "wrong-buffer",
            f"`{name}` must be a register, but it is {operand!r}",
            "allocate one with nisa.register_alloc()",
        )


def _check_scalar(name: str, operand: Operand) -> None:
    check_buffer(name, operand, SBUF, *HBM)
    if operand.size != 1:
        refuse("tile-shape", f"a register holds one element, but `{name}` is {operand!r}")
    if operand.dtype.is_packed:
        refuse("wrong-dtype", f"a register cannot hold {operand.dtype}")
