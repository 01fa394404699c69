"""The operators that instructions take as ``op=``, and the tokens that name them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.activations import ACTIVATIONS, relu, rsqrt

_SHORT_ROW = 32

_Token = TypeVar("_Token")
_Kind = Literal["arithmetic", "bitvec", "other"]


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    """``apply`` takes two float32 operands, or two of one unsigned type if ``kind`` is bitvec.

    A unary operator ignores the second.
    """

    name: str
    kind: _Kind
    apply: Callable[[Any, Any], Any]
    unary: bool = False
    # Where the operator can reduce: the value to start from, and the reduction of the last axis.
    identity: float | None = None
    fold: Callable[[Array], Any] | None = None

    def __repr__(self) -> str:
        return f"nl.{self.name}"


def _folding(name: str, identity: float, kind: _Kind = "arithmetic") -> Operator:
    ufunc = getattr(np, name)
    return Operator(name, kind, ufunc, identity=identity, fold=lambda x: ufunc.reduce(x, -1))


def _extreme(name: str, identity: float) -> Operator:
    """NumPy reduces short rows slowly, one by one. An extreme is the same in any order."""
    ufunc = getattr(np, name)

    def fold(values: Array) -> Any:
        if values.shape[-1] <= _SHORT_ROW < len(values):
            by_column = ufunc.reduce(values.T.copy(), 0).T
            # Which of two zeros wins does depend on the order.
            if np.count_nonzero(by_column) == by_column.size:
                return by_column
        return ufunc.reduce(values, -1)

    return Operator(name, "arithmetic", ufunc, identity=identity, fold=fold)


def _test(name: str, identity: float | None = None) -> Operator:
    """A comparison or logical operator: it gives 1.0 or 0.0."""
    ufunc = getattr(np, name)
    fold = None if identity is None else lambda x: ufunc.reduce(x != 0, -1).astype(np.float32)
    return Operator(
        name, "arithmetic", lambda x, y: ufunc(x, y).astype(np.float32), False, identity, fold
    )


def _by_magnitude(name: str, wins: np.ufunc, pick: Callable[..., Any], identity: float) -> Operator:
    """Keeps the sign of the winner; the later operand wins a tie."""

    def fold(values: Array) -> Any:
        backwards = values[..., ::-1]
        return np.take_along_axis(backwards, pick(np.abs(backwards), -1)[..., None], -1)[..., 0]

    return Operator(
        name, "arithmetic", lambda x, y: np.where(wins(abs(x), abs(y)), x, y), False, identity, fold
    )


def _unary(name: str, function: Callable[[Any], Any], kind: _Kind = "arithmetic") -> Operator:
    return Operator(name, kind, lambda x, _: function(x), unary=True)


_ALU = [
    _folding("add", 0),
    _folding("subtract", 0),
    _folding("multiply", 1),
    _extreme("maximum", -math.inf),
    _extreme("minimum", math.inf),
    *map(_test, ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")),
    _test("logical_and", identity=1),
    _test("logical_or", identity=0),
    _test("logical_xor", identity=0),
    _by_magnitude("abs_max", np.greater, np.argmax, 0),
    _by_magnitude("abs_min", np.less, np.argmin, math.inf),
    Operator("power", "arithmetic", np.power),
    Operator("divide", "arithmetic", np.divide),
    Operator("mod", "arithmetic", np.mod),
    Operator("fmod", "arithmetic", np.fmod),
    _unary("logical_not", lambda x: (x == 0).astype(np.float32)),
    _unary("abs", np.abs),
    _unary("square", np.square),
    _unary("relu", relu),
    _unary("rsqrt", rsqrt),
    _unary("reciprocal", np.reciprocal),
    _folding("bitwise_and", -1, kind="bitvec"),
    _folding("bitwise_or", 0, kind="bitvec"),
    _folding("bitwise_xor", 0, kind="bitvec"),
    Operator("left_shift", "bitvec", np.left_shift),
    Operator("right_shift", "bitvec", np.right_shift),
    _unary("invert", np.invert, "bitvec"),
]
_OTHERS = [
    _unary("bypass", lambda x: x, "other"),
    Operator("average", "other", np.add, fold=lambda x: np.mean(x, -1)),
    *(_unary(name, function, "other") for name, function in ACTIVATIONS.items()),
]
OPERATORS = {operator.name: operator for operator in _OTHERS + _ALU}

_tokens: dict[object, Operator] = {operator: operator for operator in OPERATORS.values()}
_tokens |= {getattr(np, name): OPERATORS[name] for name in OPERATORS if hasattr(np, name)}
_tokens |= {
    np.sum: OPERATORS["add"],
    np.mean: OPERATORS["average"],
    np.prod: OPERATORS["multiply"],
    np.max: OPERATORS["maximum"],
    np.amax: OPERATORS["maximum"],
    np.min: OPERATORS["minimum"],
    np.amin: OPERATORS["minimum"],
}


def stands_for(name: str) -> Callable[[_Token], _Token]:
    """A decorator that lets a function be passed as ``op=`` for the named operator."""

    def register(token: _Token) -> _Token:
        _tokens[token] = OPERATORS[name]
        return token

    return register


def operator_of(token: object) -> Operator | None:
    """The operator behind an ``nl`` function or a NumPy one."""
    try:
        return _tokens.get(token)
    except TypeError:
        return None


def operators_named(names: str) -> frozenset[Operator]:
    return frozenset(OPERATORS[name] for name in names.split())
