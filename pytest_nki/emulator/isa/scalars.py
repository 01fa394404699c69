"""``NkiScalar``: an integer that the device computes, and the instructions on it.

Source: the reference pages of ``NkiScalar``, ``scalar_load``, ``scalar_store`` and ``scalar_alu``.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import enums
from pytest_nki.emulator.arithmetic.operators import operator_of
from pytest_nki.emulator.arithmetic.scalars import (
    ARITHMETIC,
    AT_64_BITS,
    BITS,
    COMPARISONS,
    wrapped,
)
from pytest_nki.emulator.dtypes import NkiType, int32, int64, uint32
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.machine.flows import EFFECT
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.loops import VirtualRegister, must_stop
from pytest_nki.emulator.machine.plans import Operand, RunTimeOperand, read, step, write
from pytest_nki.emulator.memory.storage import HBM, SBUF, Storage
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.operands import check_buffer, check_member
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import not_emulated, refuse, rule
from pytest_nki.emulator.state.run import Core, current_core
from pytest_nki.emulator.state.sites import Site
from pytest_nki.emulator.state.versions import refused_in

__all__ = ["NkiScalar", "scalar_alu", "scalar_load", "scalar_store"]

_BY_WAY_OF_A_TILE = "use a tile of the kernel's own, and move the value with nisa.dma_copy"


def _operator(name: str, reflected: bool = False) -> Callable[["NkiScalar", Any], Any]:
    def apply(scalar: "NkiScalar", other: Any) -> Any:
        __tracebackhide__ = True
        if not isinstance(other, NkiScalar | int | np.integer):
            return NotImplemented
        left, right = (other, scalar) if reflected else (scalar, other)
        if name in ("divide", "fmod") and min(_number(left), _number(right)) < 0:
            _unless_made_up(left, right, "`//` or `%` of a negative scalar; use nisa.scalar_alu")
        return _combined(name, left, right)

    return apply


class NkiScalar(VirtualRegister):
    """It serves wherever a register does, so that a loop's index suits old and new bodies."""

    def __init__(
        self, state: int = 0, dtype: NkiType = int32, engine: enums.engine | None = None
    ) -> None:
        super().__init__(state)
        self.dtype = dtype
        self.engine = engine  # the one sequencer that holds it; None: all do
        self.is_wide = dtype is int64

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __floordiv__, __rfloordiv__ = _operator("divide"), _operator("divide", True)
    __mod__, __rmod__ = _operator("fmod"), _operator("fmod", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__
    __array_ufunc__ = None  # so that a NumPy integer on the left leaves the operation to us

    def __neg__(self) -> "NkiScalar":
        return _combined("subtract", 0, self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a scalar has no value at compile time, so Python's `if` and `while` cannot test it; "
            "use nl.if_else or nl.while_loop"
        )

    def __index__(self) -> NoReturn:
        raise TypeError(
            "a scalar has no value at compile time; loop on it with nl.fori_loop, and index with "
            "it through nl.ds or .ap(scalar_offset=...)"
        )

    def __repr__(self) -> str:
        return f"<{self.dtype} scalar {self.value}>"


def scalar_alu(data1: Any, data2: Any, op: Any, name: str | None = None) -> Any:
    __tracebackhide__ = True
    operation = getattr(operator_of(op), "name", "")
    if operation not in ARITHMETIC and operation not in COMPARISONS:
        choices = ", ".join(f"nl.{each}" for each in (*ARITHMETIC, *COMPARISONS))
        refuse("unsupported-on-device", f"`op` of scalar_alu must be one of: {choices}")
    for operand in (data1, data2):
        if not isinstance(operand, NkiScalar | int | np.integer):
            refuse("wrong-dtype", f"scalar_alu takes scalars and Python integers, not {operand!r}")
    if isinstance(data1, NkiScalar) or isinstance(data2, NkiScalar):
        return _combined(operation, data1, data2)
    return (ARITHMETIC.get(operation) or COMPARISONS[operation])(int(data1), int(data2))


def scalar_load(src: Any, engine: enums.engine | None = None) -> NkiScalar:
    __tracebackhide__ = True
    scalar = NkiScalar(0, getattr(src, "dtype", int32), _sequencer(engine))
    _load(scalar, src, engine)
    _check_is_internal("scalar_load", src)
    return scalar


def scalar_store(dst: Any, value: Any, engine: enums.engine | None = None) -> None:
    __tracebackhide__ = True
    if isinstance(value, int):
        help = "fill the tile with nisa.memset"
        refused_in(releases.SCALAR_STORE_NEEDS_A_SCALAR, "scalar_store of a Python int", help)
        dtype = dst.dtype if isinstance(dst, View) and dst.dtype.name in BITS else int32
        value = NkiScalar(wrapped(value, dtype.name), dtype)
    if not isinstance(value, NkiScalar):
        refuse("wrong-dtype", f"`value` of scalar_store must be a scalar, but it is {value!r}")
    if value.engine is not None and value.engine is not _sequencer(engine):
        rule(
            "unsupported-on-device",
            f"only the {value.engine.name} engine's sequencer holds this scalar",
            f"pass engine=nisa.engine.{value.engine.name}, or load it with no engine",
        )
    _store(dst, value, value.dtype, engine)
    _check_is_internal("scalar_store", dst)


def check_on_all_engines(scalar: NkiScalar, what: str) -> None:
    if scalar.engine is not None:
        rule(
            "unsupported-on-device",
            f"every engine needs {what}, but only the {scalar.engine.name} engine holds this one",
            "call nisa.scalar_load with no engine",
        )


class _Accessed:
    """Tensors in HBM that scalars came from or went to. None of them may turn out an output."""

    def __init__(self) -> None:
        self.first_use: dict[Storage, tuple[str, Site]] = {}


def check_not_accessed_as_scalar(core: Core, output: View) -> None:
    if use := core.part(_Accessed).first_use.get(output.storage):
        what = f"{use[0]} on an output of the kernel"
        refused_in(releases.SCALAR_LOAD_NEEDS_SCRATCH, what, _BY_WAY_OF_A_TILE, use[1])


def _check_is_internal(function: str, tensor: View) -> None:
    if tensor.on_chip:
        return
    if tensor.storage.label.site is None:
        what = f"{function} on an argument of the kernel"
        refused_in(releases.SCALAR_LOAD_NEEDS_SCRATCH, what, _BY_WAY_OF_A_TILE)
    else:
        core = current_core()
        core.part(_Accessed).first_use.setdefault(tensor.storage, (function, core.here()))


def _sequencer(engine: Any) -> enums.engine | None:
    return None if engine is enums.engine.unknown else engine


def _number(operand: Any) -> int:
    return int(operand.value if isinstance(operand, NkiScalar) else operand)


def _unless_made_up(left: Any, right: Any, what: str) -> None:
    """Stop at a result that AWS does not define, unless the operands are garbage or stand-ins."""
    is_garbage = any(getattr(each, "undefined", 0) for each in (left, right))
    if not (is_garbage or must_stop(current_core())):
        not_emulated(f"a documented result for {what}")


def _combined(operation: str, left: Any, right: Any) -> NkiScalar:
    __tracebackhide__ = True
    scalars = [each for each in (left, right) if isinstance(each, NkiScalar)]
    dtype = scalars[0].dtype
    if scalars[-1].dtype is not dtype:
        refuse("wrong-dtype", f"scalars must have one dtype, but these are {left!r} and {right!r}")
    if dtype is int64 and operation not in AT_64_BITS:
        refuse("wrong-dtype", f"an int64 scalar has only +, - and *, and no nl.{operation}")
    engines = {each.engine for each in scalars} - {None}
    if len(engines) > 1:
        rule("unsupported-on-device", "the two scalars are held by different engines' sequencers")
    first, second = _number(left), _number(right)
    if (first, second) != (wrapped(first, dtype.name), wrapped(second, dtype.name)):
        not_emulated(f"a documented result for a Python int that does not fit the {dtype} scalar")
    if operation in COMPARISONS:
        help = "compare tiles with nisa.tensor_scalar, and load the result"
        refused_in(releases.NO_SCALAR_COMPARISON, "comparing scalars", help)
        value, dtype = int(COMPARISONS[operation](first, second)), int32
    elif operation in ("divide", "fmod") and not second:
        _unless_made_up(left, right, "a scalar divided by zero")
        value = 0
    else:
        value = wrapped(ARITHMETIC[operation](first, second), dtype.name)
    _count_operation()
    result = NkiScalar(value, dtype, next(iter(engines), None))
    result.undefined = max(each.undefined for each in scalars)
    result.last_write = current_core().here()
    return result


def _named(name: str) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """An instruction of the sequencers, under the name of the function that issues it."""

    def declare(definition: Callable[..., None]) -> Callable[..., Any]:
        definition.__name__ = name
        return instruction("sync")(definition)

    return declare


@_named("scalar_alu")
def _count_operation() -> None:
    """An instruction that only adds to the counts, and touches no memory."""


@_named("scalar_load")
def _load(scalar: RunTimeOperand, src: Operand, engine: Any) -> None:
    _check_tile("src", src, engine)
    step(EFFECT, _fill, scalar.live, lanes.converted(read(src), np.int64))


def _fill(scalar: NkiScalar, value: Array, undefined: Undefined = None) -> None:
    scalar.value, scalar.last_write = value.item(), current_core().site
    scalar.undefined = 0 if undefined is None else int(undefined.max())


@_named("scalar_store")
def _store(dst: Operand, value: RunTimeOperand, dtype: NkiType, engine: Any) -> None:
    _check_tile("dst", dst, engine)
    if dst.dtype is not dtype:
        refuse("wrong-dtype", f"scalar_store cannot convert a scalar of {dtype} to fit {dst!r}")
    write(dst, lanes.register_value(value, lambda number: np.array(number, dtype.dtype)))


def _check_tile(name: str, tile: Operand, engine: Any) -> None:
    check_buffer(name, tile, SBUF, *HBM)
    if engine is not None:
        check_member("engine", engine, enums.engine)
    if tile.size != 1:
        refuse("tile-shape", f"a scalar is one element, but `{name}` is {tile!r}")
    if tile.dtype.name not in BITS:
        refuse("wrong-dtype", f"a scalar is int32, uint32 or int64, but `{name}` is {tile!r}")
    if tile.dtype is uint32:
        refused_in(releases.NO_UNSIGNED_SCALAR, "a uint32 scalar", "view the tile as nl.int32")
