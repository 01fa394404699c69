"""Operands as an engine's lanes see them: one row per partition, with its marks of garbage."""

from numbers import Real
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.casts import (
    LARGEST_EXACT_INTEGER,
    cast,
    inexact_in_float32,
    to_float32,
)
from pytest_nki.emulator.arithmetic.operators import Operator, operators_named
from pytest_nki.emulator.checks.definedness import Origins, Undefined, either, multiplied
from pytest_nki.emulator.checks.operands import check_tiles
from pytest_nki.emulator.dtypes import bool_, float32, int32, uint32
from pytest_nki.emulator.findings import refuse, rule, warn
from pytest_nki.emulator.instruction import current_instruction
from pytest_nki.emulator.isa.engine_rules import check_direct, check_free_size
from pytest_nki.emulator.memory.access import read, write
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import PARTITIONS, Label
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.state import current_core

# The values are an array, or one number for every lane.
Lanes = tuple[Any, Undefined]

NUMBERS = (float, int, np.number, np.bool_, Real)
ZERO_ABSORBS = operators_named("multiply bitwise_and logical_and")
_EXACT_INTEGERS = (
    "for exact results use tensor_tensor with every tile int32 or uint32 and in SBUF, "
    "or bitwise operators"
)


def is_wide_integer(tile: Any) -> bool:
    return isinstance(tile, NkiTensor) and (tile.dtype is int32 or tile.dtype is uint32)


def read_rows(tile: NkiTensor, where: Array | None = None) -> Lanes:
    values, undefined = read(tile, where)
    if values.ndim != 2:
        values = values.reshape(len(values), -1)
        if undefined is not None:
            undefined = undefined.reshape(values.shape)
    return values, undefined


def read_floats(tile: NkiTensor) -> Lanes:
    if tile.dtype is float32 and len(tile.shape) == 2:
        return read(tile)
    check_not_packed(tile)
    values, undefined = read_rows(tile)
    if is_wide_integer(tile):
        check_fit_float32(values, undefined)
    return to_float32(values), undefined


def write_floats(tile: NkiTensor, values: Array, undefined: Undefined) -> None:
    if tile.dtype.is_packed:
        check_not_packed(tile)
    write(tile, values, undefined)


def read_as(name: str, operand: Any, dst: NkiTensor) -> Lanes:
    """A tile or a constant in the dtype of ``dst``; what needs no cast keeps its bits."""
    if isinstance(operand, NkiTensor) and operand.dtype is dst.dtype:
        return read_rows(operand)
    check_not_packed(dst)
    if isinstance(operand, NkiTensor):
        values, undefined = read_floats(operand)
        return cast(values, dst.numpy_dtype), undefined
    if dst.dtype.is_integer and isinstance(operand, (int, np.integer)):
        return np.array(int(operand) % 2**32).astype(dst.numpy_dtype), None
    return cast(np.array(constant(name, operand, "a number or a tile")), dst.numpy_dtype), None


def read_bits(name: str, tile: NkiTensor) -> Lanes:
    """Bit patterns, widened with zeros to uint32."""
    _check_holds_bits(name, tile)
    values, undefined = read_rows(tile)
    return values.view(f"u{tile.itemsize}").astype(np.uint32, copy=False), undefined


def write_bits(tile: NkiTensor, bits: Array, undefined: Undefined) -> None:
    _check_holds_bits("dst", tile)
    write(tile, bits.astype(f"u{tile.itemsize}", copy=False).view(tile.numpy_dtype), undefined)


def read_scalar(name: str, operand: Any, data: NkiTensor, any_dtype: bool = False) -> Lanes:
    """A constant, or a tile with one value for each partition of ``data``, as float32."""
    if type(operand) is float:
        return np.float32(operand), None
    if not isinstance(operand, NkiTensor):
        rounded = constant(name, operand, "a number or a tile")
        is_integer = data.dtype.is_integer and isinstance(operand, (int, np.integer))
        if is_integer and abs(int(operand)) < 2**32 and int(rounded) != int(operand):
            _warn_of_rounding(int(operand), int(rounded))
        return rounded, None
    check_column(name, operand, data)
    if operand.dtype is not float32 and not any_dtype:
        # Source: "Data types" of tensor_scalar, activation and their relatives.
        rule(
            "wrong-dtype",
            f"`{name}` of {current_instruction()} is {operand.dtype}, but must be float32",
            "cast it first, with nisa.tensor_copy into a float32 tile",
            legacy=False,
        )
    return read_floats(operand)


def read_scalar_bits(name: str, operand: Any, data: NkiTensor) -> Lanes:
    if isinstance(operand, NkiTensor):
        check_column(name, operand, data)
        return read_bits(name, operand)
    if not (isinstance(operand, NUMBERS) and float(operand).is_integer()):
        refuse("wrong-dtype", f"`{name}` of a bitwise operator must be an integer, not {operand!r}")
    return np.uint32(int(float(operand)) % 2**32), None


def constant(name: str, value: Any, expected: str = "a number known at compile time") -> Any:
    if not isinstance(value, NUMBERS) and not hasattr(type(value), "__float__"):
        refuse(
            "kernel-exception",
            f"`{name}` of {current_instruction()} must be {expected}, but it is {value!r}",
        )
    if getattr(value, "ndim", 0):
        refuse("kernel-exception", f"`{name}` of {current_instruction()} cannot be a NumPy array")
    return np.float32(value)


def check_column(name: str, tile: NkiTensor, data: NkiTensor) -> None:
    """One element for each partition of ``data``."""
    if not (
        isinstance(tile, NkiTensor)
        and tile.shape == (data.shape[0], 1)
        and tile.on_chip
        and tile.dynamic is None
        and (tile.shape[0] == PARTITIONS or not tile.start_partition)
    ):
        check_tiles(**{"data": data, name: tile})
        check_direct(**{name: tile})
        check_free_size(name, tile, 1)


def combine(operator: Operator, left: Lanes, right: Lanes, reverse: bool = False) -> Lanes:
    """Apply an operator, and pass on the marks of the garbage that can change its result."""
    if reverse and not operator.unary:
        left, right = right, left
    values = operator.apply(left[0], right[0])
    if left[1] is None and right[1] is None:
        return values, None
    undefined = either(left[1], right[1])
    assert undefined is not None
    if operator in ZERO_ABSORBS:
        # The garbage may have become inf or NaN on its way here.
        values = np.where(undefined != 0, values.dtype.type(0), values)
        undefined = multiplied(*left, *right)
    return values, None if undefined is None else np.broadcast_to(undefined, values.shape)


def garbage(shape: tuple[int, ...], source: Label | None = None) -> Array:
    """Marks for values that the hardware leaves unspecified. Without a source: a register's."""
    core = current_core()
    return np.full(shape, core.run.part(Origins).mark_for(core.site, source), MARK)


def check_not_packed(tile: NkiTensor) -> None:
    """Source: "Supported Data Types", which reserves the x4 types for the MX instructions."""
    if tile.dtype.is_packed:
        refuse(
            "wrong-dtype",
            f"{current_instruction()} cannot compute with or cast the packed {tile!r}",
            "reinterpret its bits with .view()",
        )


def check_fit_float32(integers: Array, undefined: Undefined) -> None:
    inexact = inexact_in_float32(integers)
    if inexact is not None:
        lost = integers[inexact if undefined is None else inexact & (undefined == 0)]
        if lost.size:
            _warn_of_rounding(int(lost[0]), int(np.float32(lost[0])))


def may_have_rounded(source: NkiTensor, results: Array) -> bool:
    """Whether integers gave results large enough to be worth computing again, in float64."""
    return source.dtype.is_integer and bool(np.abs(results).max() >= LARGEST_EXACT_INTEGER)


def stays_integer(source: NkiTensor, dst: NkiTensor | None) -> bool:
    return dst is not None and dst.dtype.is_integer and source.dtype.is_integer


def in_float64(operand: Lanes) -> Lanes:
    return np.asarray(operand[0], np.float64), None


def check_exact(results: Lanes, exact: Array) -> None:
    """Compare float32 results that are to be stored as integers with the true ones."""
    values, undefined = results
    lost = (
        (np.abs(exact) > LARGEST_EXACT_INTEGER) & np.isfinite(values) & (np.rint(exact) != values)
    )
    if undefined is not None:
        lost &= undefined == 0
    if lost.any():
        _warn_of_rounding(int(np.rint(exact[lost][0])), int(values[lost][0]))


def _warn_of_rounding(exact: int, rounded: int) -> None:
    if not current_core().rehearsing:
        warn(
            "integer-precision",
            f"{current_instruction()} works in float32, which turns {exact} into {rounded}",
            _EXACT_INTEGERS,
            notes=["float32 holds every integer only up to 2^24"],
        )


def _check_holds_bits(name: str, tile: NkiTensor) -> None:
    """Source: "Supported Math Operators": bitvec operators expect integer types."""
    if not (tile.dtype.is_integer or tile.dtype is bool_):
        rule(
            "wrong-dtype",
            f"`{name}` of {current_instruction()} is {tile.dtype}, "
            "but bitwise operators take and give integers",
            "reinterpret its bits with .view()",
        )
