"""Reductions along the last free axes, and the normalisations built on them."""

from typing import Any

from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.language.binary import add, multiply, subtract
from pytest_nki.emulator.api.language.results import tensor_argument
from pytest_nki.emulator.api.language.unary import exp, reciprocal, rsqrt, square
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import OPERATORS, stands_for
from pytest_nki.emulator.dtypes import float32
from pytest_nki.emulator.isa.reductions import first_reduced_axis, tensor_reduce
from pytest_nki.emulator.machine.expansions import expands

__all__ = ["all", "max", "mean", "min", "prod", "rms_norm", "softmax", "sum", "var"]


@stands_for("add")
@expands
def sum(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduce("sum", "add", x, axis, dtype, keepdims)


@stands_for("maximum")
@expands
def max(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduce("max", "maximum", x, axis, dtype, keepdims)


@stands_for("minimum")
@expands
def min(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduce("min", "minimum", x, axis, dtype, keepdims)


@stands_for("multiply")
@expands
def prod(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    return _reduce("prod", "multiply", x, axis, dtype, keepdims)


@stands_for("logical_and")
@expands
def all(x: NkiTensor, axis: Any, dtype: Any = None) -> NkiTensor:
    return _reduce("all", "logical_and", x, axis, dtype, keepdims=False)


@stands_for("average")
@expands
def mean(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    total = _reduce("mean", "add", x, axis, float32, keepdims)
    return multiply(total, total.size / x.size, _or_own(dtype, x))


@expands
def var(x: NkiTensor, axis: Any, dtype: Any = None, keepdims: bool = False) -> NkiTensor:
    """``keepdims`` is documented as ignored: the reduced axes always stay."""
    deviations = subtract(x, mean(x, axis, float32, keepdims=True), float32)
    return mean(square(deviations), axis, _or_own(dtype, x), keepdims=True)


@expands
def softmax(x: NkiTensor, axis: Any = -1, dtype: Any = None) -> NkiTensor:
    largest = _reduce("softmax", "maximum", x, axis, float32, keepdims=True)
    powers = exp(subtract(x, largest, float32))
    return multiply(powers, reciprocal(sum(powers, axis, keepdims=True)), _or_own(dtype, x))


@expands
def rms_norm(
    x: NkiTensor,
    w: NkiTensor,
    axis: Any,
    n: int,
    epsilon: float = 1e-6,
    dtype: Any = None,
    compute_dtype: Any = None,
) -> NkiTensor:
    working = float32 if compute_dtype is None else compute_dtype
    total = sum(square(tensor_argument("rms_norm", x), working), axis, keepdims=True)
    normalised = multiply(x, rsqrt(add(multiply(total, 1 / n), epsilon)), working)
    return multiply(normalised, w, _or_own(dtype, x))


def _reduce(
    function: str, operator: str, x: NkiTensor, axis: Any, dtype: Any, keepdims: bool
) -> NkiTensor:
    first = first_reduced_axis(tensor_argument(function, x), axis)
    ones = (1,) * (len(x.shape) - first) if keepdims else ()
    result = ndarray(x.shape[:first] + ones, _or_own(dtype, x))
    tensor_reduce(result, OPERATORS[operator], x, axis)
    return result


def _or_own(dtype: Any, x: NkiTensor) -> Any:
    return x.dtype if dtype is None else dtype
