"""The instructions on virtual registers."""

from typing import Any

import numpy as np

from pytest_nki.emulator.checks.definedness import Origins
from pytest_nki.emulator.checks.operands import check_buffer
from pytest_nki.emulator.findings import refuse, rule
from pytest_nki.emulator.instruction import instruction
from pytest_nki.emulator.memory.access import read, write
from pytest_nki.emulator.memory.registers import VirtualRegister
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import HBM, SBUF
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.memory.views import whole_number
from pytest_nki.emulator.state import current_core

__all__ = ["register_alloc", "register_load", "register_move", "register_store"]


@instruction("sync")
def register_alloc(x: Any = None) -> VirtualRegister:
    core = current_core()
    register = VirtualRegister()
    if x is None:
        register.undefined = core.run.part(Origins).mark_for(core.site, None)
    elif isinstance(x, NkiTensor):  # as NKI 0.2 allowed
        _load(register, x)
    else:
        _move(register, x)
    return register


@instruction("sync")
def register_move(dst: VirtualRegister, src: Any = None, *, imm: int | None = None) -> None:
    """``imm`` is the name that ``src`` had before NKI 0.3."""
    _move(dst, imm if src is None else src)


@instruction("sync")
def register_load(dst: VirtualRegister, src: NkiTensor) -> None:
    _load(dst, src)


@instruction("sync")
def register_store(dst: NkiTensor, src: VirtualRegister) -> None:
    _check_scalar("dst", dst)
    _check_register("src", src)
    if dst.dtype.is_integer and isinstance(src.value, int):
        value = np.array(src.value, np.int64).astype(dst.numpy_dtype)
    else:
        value = np.array(src.value, np.float32)
    write(dst, value, np.array(src.undefined, MARK) if src.undefined else None)


def _move(dst: VirtualRegister, src: Any) -> None:
    if isinstance(src, VirtualRegister):
        _set(dst, src.value, src.undefined)
        return
    value = whole_number(src, "a constant for a register")
    if not -(2**31) <= value < 2**32:
        refuse("wrong-dtype", f"{value} does not fit a 32-bit register")
    _set(dst, value, 0)


def _load(dst: VirtualRegister, src: NkiTensor) -> None:
    _check_scalar("src", src)
    values, undefined = read(src)
    value = float(values.item()) if src.dtype.is_float else int(values.item())
    _set(dst, value, 0 if undefined is None else int(undefined.max()))


def _set(dst: VirtualRegister, value: float, undefined: int) -> None:
    _check_register("dst", dst)
    if dst.frozen:  # Source: the NKI Language Guide, "Dynamic Control Flow".
        rule("kernel-exception", "the counter of a dynamic_range loop cannot be written")
    core = current_core()
    if not core.rehearsing:
        dst.value, dst.undefined, dst.last_write = value, undefined, core.site


def _check_register(name: str, operand: object) -> None:
    if not isinstance(operand, VirtualRegister):
        refuse(
            "wrong-buffer",
            f"`{name}` must be a register, but it is {operand!r}",
            "allocate one with nisa.register_alloc()",
        )


def _check_scalar(name: str, operand: NkiTensor) -> None:
    check_buffer(name, operand, SBUF, *HBM)
    if operand.size != 1:
        refuse("tile-shape", f"a register holds one element, but `{name}` is {operand!r}")
    if operand.dtype.is_packed:
        refuse("wrong-dtype", f"a register cannot hold {operand.dtype}")
