"""New tiles for the results of ``nl`` functions, and instructions that ``nki.isa`` lacks."""

from collections.abc import Callable
from typing import Any

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import Operator
from pytest_nki.emulator.isa.lanes import combine, constant, read_floats, write_floats
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, given
from pytest_nki.emulator.rules.operands import check_tiles
from pytest_nki.emulator.state.findings import refuse


def tensor_argument(function: str, value: Any) -> NkiTensor:
    if not isinstance(value, NkiTensor):
        refuse(
            "wrong-buffer",
            f"nl.{function} takes a tensor, but this is of type {type(value).__name__}",
            "for numbers known at compile time, use Python's own arithmetic",
        )
    return value


def result_like(function: str, x: Any, dtype: Any) -> NkiTensor:
    x = tensor_argument(function, x)
    return ndarray(x.shape, x.dtype if dtype is None else dtype)


def composite(operator: Operator) -> Callable[..., Any]:
    """An element-wise function that the compiler builds from instructions it does not name."""

    def definition(dst: Operand, x: Any, y: Any = 0.0) -> None:
        operands = {"x": x, "y": y}
        check_tiles(dst=dst, **{n: v for n, v in operands.items() if isinstance(v, Operand)})
        left, right = (
            read_floats(value) if isinstance(value, Operand) else given(constant(name, value))
            for name, value in operands.items()
        )
        write_floats(dst, combine(operator, left, right))

    definition.__name__ = f"nl.{operator.name}"
    return instruction("vector")(definition)
