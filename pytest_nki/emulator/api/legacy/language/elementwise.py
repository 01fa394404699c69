"""Element-wise functions. The current API computes them, and each is a token for ``op=``."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.language import binary, selection, unary
from pytest_nki.emulator.api.legacy.broadcasting import joint_shape, stretched
from pytest_nki.emulator.api.legacy.indices import Mask
from pytest_nki.emulator.api.legacy.regions import NOTHING, region_of, source_part, target_part
from pytest_nki.emulator.api.legacy.results import produce, tile_argument, tile_or_number
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import operator_of, stands_for
from pytest_nki.emulator.dtypes import NkiType, bool_, find_type, float32, int32, uint8
from pytest_nki.emulator.isa.memset import memset

_ONLY_IN_CURRENT_API = {"abs_max", "abs_min", "average", "bypass", "prelu"}
_TESTS = {"equal", "not_equal", "greater", "greater_equal", "less", "less_equal"}
_TESTS |= {"logical_and", "logical_or", "logical_xor", "logical_not"}

__all__ = ["dropout", "where"]

_FUNCTIONS: dict[str, Callable[..., NkiTensor]] = {}


def apply(
    function: Callable[..., NkiTensor], operands: list[Any], dtype: Any, mask: Any
) -> NkiTensor:
    """Call ``function`` on the part of the operands that the mask selects. They broadcast."""
    __tracebackhide__ = True
    tiles = [each for each in operands if isinstance(each, NkiTensor)]
    shape = joint_shape(tiles or [tile_argument("x", operands[0])])
    region = region_of(mask, shape)

    def part(operand: Any) -> Any:
        is_tile = isinstance(operand, NkiTensor)
        return source_part(stretched(operand, shape), region) if is_tile else operand

    return produce(shape, dtype, region, lambda: function(*map(part, operands), dtype=dtype))


def _promoted(*operands: Any) -> NkiType:
    return reduce(binary.promoted, map(_type_of, operands))


def _type_of(operand: Any) -> NkiType:
    """Source: "Weakly Typed Scalar Type Inference"."""
    if isinstance(operand, (bool, np.bool_)):
        return uint8
    weak = int32 if isinstance(operand, (int, np.integer)) else float32
    return find_type(getattr(operand, "dtype", None)) or weak


def _unary(name: str, current: Callable[..., NkiTensor]) -> Callable[..., NkiTensor]:
    def function(x: Any = None, *, dtype: Any = None, mask: Any = None, **hints: Any) -> NkiTensor:
        __tracebackhide__ = True
        tile = tile_argument("x", hints.get("src") if x is None else x)  # nl.copy calls it src
        if dtype is None:
            dtype = bool_ if name in _TESTS else tile.dtype
        return apply(current, [tile], dtype, mask)

    return function


def _binary(name: str, current: Callable[..., NkiTensor]) -> Callable[..., NkiTensor]:
    def function(x: Any, y: Any, dtype: Any = None, mask: Any = None, **hints: Any) -> NkiTensor:
        __tracebackhide__ = True
        operands = [tile_or_number("x", x), tile_or_number("y", y)]
        if dtype is None:
            dtype = bool_ if name in _TESTS else _result_type(name, x, y)
        return apply(current, operands, dtype, mask)

    return function


def _result_type(name: str, x: Any, y: Any) -> NkiType:
    dtype = _promoted(x, y)
    if name == "divide" and not dtype.is_float:
        return float32  # as in NumPy; AWS's resize kernel takes the floor of such a quotient
    # uint32 and a constant would promote to float32, which bitwise operators cannot write.
    if name.startswith("bitwise") or name.endswith("shift"):
        return dtype if not dtype.is_float else _type_of(x if isinstance(x, NkiTensor) else y)
    return dtype


def function_named(name: str) -> Callable[..., NkiTensor]:
    return _FUNCTIONS[name]


def _publish(module: Any, adapt: Callable[[str, Any], Callable[..., NkiTensor]]) -> None:
    for name in sorted(set(module.__all__) - _ONLY_IN_CURRENT_API):
        current = getattr(module, name)
        function = adapt(name, current)
        function.__name__ = function.__qualname__ = name
        if operator := operator_of(current):
            stands_for(operator.name)(function)
        globals()[name] = _FUNCTIONS[name] = function
        __all__.append(name)


def where(
    condition: Any, x: Any, y: Any, *, dtype: Any = None, mask: Any = None, **hints: Any
) -> NkiTensor:
    __tracebackhide__ = True
    choices = [tile_or_number("x", x), tile_or_number("y", y)]
    tiles = [each for each in choices if isinstance(each, NkiTensor)]
    if isinstance(condition, (Mask, bool)) and tiles:
        condition = _as_tile(condition, joint_shape(tiles))
    if dtype is None:
        dtype = _promoted(*(tiles or choices))
    return apply(selection.where, [tile_argument("condition", condition), *choices], dtype, mask)


def _as_tile(condition: Any, shape: tuple[int, ...]) -> NkiTensor:
    flags, region = ndarray(shape, uint8), region_of(condition, shape)
    memset(flags, 0)
    if region is not NOTHING:
        memset(target_part(flags, region), 1)
    return flags


def dropout(x: Any, rate: Any, *, dtype: Any = None, mask: Any = None, **hints: Any) -> NkiTensor:
    def drop(tile: NkiTensor, chance: Any, dtype: Any) -> NkiTensor:
        if isinstance(chance, NkiTensor):
            chance = chance[(slice(None), *[0] * (chance.ndim - 1))]
        return selection.dropout(tile, chance, dtype)

    tile = tile_argument("x", x)
    return apply(drop, [tile, rate], tile.dtype if dtype is None else dtype, mask)


_publish(unary, _unary)
_publish(binary, _binary)
