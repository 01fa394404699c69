"""Element-wise functions of two operands. Each is also a token for ``op=``."""

from collections.abc import Callable
from typing import Any

from pytest_nki.core import releases
from pytest_nki.emulator.api.language.layout import broadcast_to, from_first_partition, in_sbuf
from pytest_nki.emulator.api.language.results import composite, result_like
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import OPERATORS, stands_for
from pytest_nki.emulator.arithmetic.promotion import promote
from pytest_nki.emulator.dtypes import NkiType, float32, tfloat32
from pytest_nki.emulator.isa.elementwise import tensor_scalar, tensor_tensor
from pytest_nki.emulator.machine.expansions import expands
from pytest_nki.emulator.memory.storage import PARTITIONS, PSUM
from pytest_nki.emulator.rules.engines import COMPARISONS, MISSING_IN_HARDWARE
from pytest_nki.emulator.rules.values import checked_type
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.versions import (
    is_held_to,
    known_issue,
)

__all__ = [
    "abs_max",
    "abs_min",
    "add",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "divide",
    "equal",
    "fmod",
    "greater",
    "greater_equal",
    "left_shift",
    "less",
    "less_equal",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "not_equal",
    "power",
    "right_shift",
    "subtract",
]


def _binary(name: str) -> Callable[..., NkiTensor]:
    operator = OPERATORS[name]
    missing = composite(operator) if operator in MISSING_IN_HARDWARE else None

    def function(x: Any, y: Any, dtype: Any = None) -> NkiTensor:
        __tracebackhide__ = True
        two_tiles = isinstance(x, NkiTensor) and isinstance(y, NkiTensor)
        if two_tiles:
            if dtype is None:
                dtype = x.dtype if operator in COMPARISONS else promoted(x.dtype, y.dtype)
            if x.shape[0] < PARTITIONS and x.start_partition != y.start_partition:
                x, y = from_first_partition(x), from_first_partition(y)
            if x.shape != y.shape:
                _check_broadcast(name, x, y)
                x, y = broadcast_together(name, x, y)
        reverse = not isinstance(x, NkiTensor)
        result = result_like(name, y if reverse else x, dtype)
        if missing:
            known_issue(f"nl.{name}", MISSING_IN_HARDWARE[operator])
            missing(result, x, y)
        elif two_tiles:
            tensor_tensor(result, x, in_sbuf(y) if x.buffer is PSUM else y, operator)
        else:
            if name == "power" and not reverse:
                known_issue("nl.power with a scalar exponent", "pass a tile, from nl.full")
            tile, scalar = (y, x) if reverse else (x, y)
            tensor_scalar(result, tile, operator, scalar, reverse)
        return result

    function.__name__ = function.__qualname__ = name
    return stands_for(name)(expands(function))


def _check_broadcast(name: str, x: NkiTensor, y: NkiTensor) -> None:
    of_a_column = x.shape[0] == y.shape[0] and 1 in (x.free_size, y.free_size)
    span = releases.NO_BROADCASTING_OF_A_COLUMN if of_a_column else releases.NO_BROADCASTING
    if is_held_to(span):
        help = "use nisa.tensor_scalar for a column, or nl.broadcast_to"
        known_issue(f"broadcasting in nl.{name}, here of {x!r} and {y!r},", help, span)


def promoted(first: NkiType, second: NkiType) -> NkiType:
    if first is second:
        return first
    if tfloat32 in (first, second) and float32 not in (first, second):
        return tfloat32
    return checked_type(promote(first.dtype, second.dtype))


def broadcast_together(function: str, *tiles: NkiTensor) -> list[NkiTensor]:
    """Views of one shape. Partitions come first, so a tile of lower rank gains its axes last."""
    if len({tile.shape for tile in tiles}) == 1:
        return list(tiles)
    rank = max(len(tile.shape) for tile in tiles)
    shapes = [tile.shape + (1,) * (rank - len(tile.shape)) for tile in tiles]
    shape = tuple(map(max, *shapes))
    listed = " and ".join(map(repr, tiles))
    if any(
        size not in (1, full) for each in shapes for size, full in zip(each, shape, strict=True)
    ):
        refuse("tile-shape", f"nl.{function} cannot broadcast {listed} to one shape")
    if len({each[0] for each in shapes}) > 1:
        rule(
            "tile-shape",
            f"nl.{function} does not broadcast across partitions: {listed}",
            "spread the single partition first, with nl.broadcast_to",
            legacy=False,
        )
    return [_stretched(tile.reshape(each), shape) for tile, each in zip(tiles, shapes, strict=True)]


def _stretched(tile: NkiTensor, shape: tuple[int, ...]) -> NkiTensor:
    if tile.shape[0] != shape[0]:
        return broadcast_to(tile, shape)
    for axis, size in enumerate(shape):
        if tile.shape[axis] != size:
            tile = tile.broadcast(axis, size)
    return tile


abs_max = _binary("abs_max")
abs_min = _binary("abs_min")
add = _binary("add")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
divide = _binary("divide")
equal = _binary("equal")
fmod = _binary("fmod")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
left_shift = _binary("left_shift")
less = _binary("less")
less_equal = _binary("less_equal")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
mod = _binary("mod")
multiply = _binary("multiply")
not_equal = _binary("not_equal")
power = _binary("power")
right_shift = _binary("right_shift")
subtract = _binary("subtract")
