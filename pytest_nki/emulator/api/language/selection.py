"""Choosing elements, by a condition or by chance."""

from functools import reduce
from typing import Any

from pytest_nki.emulator.api.language.binary import broadcast_together, promoted
from pytest_nki.emulator.api.language.layout import as_dtype
from pytest_nki.emulator.api.language.results import result_like, tensor_argument
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.isa import lanes, random_numbers
from pytest_nki.emulator.machine.expansions import expands
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, Value, write
from pytest_nki.emulator.rules.engines import check_not_packed
from pytest_nki.emulator.rules.operands import check_tiles

__all__ = ["dropout", "random_seed", "where"]


@expands
def where(condition: NkiTensor, x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    tiles = {name: each for name, each in (("x", x), ("y", y)) if isinstance(each, NkiTensor)}
    if dtype is None and tiles:
        dtype = reduce(promoted, (tile.dtype for tile in tiles.values()))
    condition, *views = broadcast_together(
        "where", tensor_argument("where", condition), *tiles.values()
    )
    result = result_like("where", condition, dtype)
    choose(result, condition, **({"x": x, "y": y} | dict(zip(tiles, views, strict=True))))
    return result


@instruction("vector")
def choose(dst: Operand, condition: Operand, x: Any, y: Any) -> None:
    check_tiles(dst=dst, condition=condition)
    check_not_packed(condition)
    choices = _choice("x", x, dst), _choice("y", y, dst)
    write(dst, lanes.select(lanes.read_rows(condition), *choices))


def _choice(name: str, operand: Any, dst: Operand) -> Value:
    if isinstance(operand, Operand):
        check_tiles(**{name: operand})
    return lanes.read_as(name, operand, dst)


def dropout(x: NkiTensor, rate: Any, dtype: Any = None) -> NkiTensor:
    result = result_like("dropout", x, None)
    random_numbers.dropout(result, x, rate)
    return as_dtype(result, dtype)


def random_seed(seed: NkiTensor) -> None:
    random_numbers.set_rng_seed(seed)
