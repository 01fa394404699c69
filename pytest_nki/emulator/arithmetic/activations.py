"""The Scalar Engine's activation functions, from float32 to float32.

The hardware fits piecewise polynomials whose coefficients are not public. These are the
functions that it approximates.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array

Activation = Callable[[Array], Any]

# NumPy takes a 0-d array more quickly than a number.
_ZERO, _ONE = np.zeros((), np.float32), np.ones((), np.float32)
_SIGMOID_GELU_SLOPE = 1.702
# erfc underflows float32 here, and so does everything that is built on it.
_ERFC_LIMIT = 11.0


def _in_float64(function: Activation) -> Activation:
    """Keeps a formula of several steps within one float32 rounding of the true value."""
    return lambda x: function(x.astype(np.float64)).astype(np.float32)


@cache
def _scaled_erfc() -> Any:
    """exp(x*x) * erfc(x) is smooth in 1 / (2 + x), so a short polynomial gives 11 digits."""

    def exact(points: Array) -> Array:
        return np.array([math.exp(x * x) * math.erfc(x) for x in 1 / points - 2])

    fitted = np.polynomial.Chebyshev.interpolate(exact, 14, [1 / (2 + _ERFC_LIMIT), 1 / 2])
    return fitted.convert(kind=np.polynomial.Polynomial).coef[::-1]


def _erfc(x: Array) -> Any:
    magnitude = np.abs(x)
    point = 1 / (2 + np.minimum(magnitude, _ERFC_LIMIT))
    tail = np.zeros_like(point)
    for coefficient in _scaled_erfc():
        tail *= point
        tail += coefficient
    tail *= np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


def _erf(x: Array) -> Any:
    # 1 - erfc cancels near zero, where two terms of the series are enough.
    return np.where(np.abs(x) < 0.01, 2 / math.sqrt(math.pi) * x * (1 - x * x / 3), 1 - _erfc(x))


def _sigmoid(x: Array) -> Any:
    return _ONE / (_ONE + np.exp(-x))


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _gated(x: Array, gate: Array) -> Array:
    """x * gate, where a closed gate beats an infinite x: these functions accept infinities."""
    if gate.item(gate.argmin()) > 0:
        return x * gate
    return np.where(gate == 0, gate, x * gate)


def _normal_cdf(x: Array) -> Any:
    return _erfc(-x / math.sqrt(2)) / 2


def _gelu_dx(x: Array) -> Any:
    return _normal_cdf(x) + _gated(x, np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def _gelu_apprx_tanh(x: Array) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits in the negative tail.
    return _gated(x, _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _silu_dx(x: Array) -> Any:
    gate = _sigmoid(x)
    return gate + _gated(x, gate * _sigmoid(-x))


def _unreduced_sin(x: Array) -> Any:
    """Past pi the engine continues its last cubic; this one gives AWS's sin(9.0) = 27.65."""
    excess = np.abs(x) - np.float32(math.pi)
    return np.where(excess > 0, np.sign(x) * excess * (excess * excess / 6 - 1), np.sin(x))


def rsqrt(x: Array) -> Any:
    return _ONE / np.sqrt(x)


def relu(x: Array) -> Any:
    return np.maximum(x, _ZERO)


def prelu(x: Array, slope: Any) -> Array:
    return np.where(x < 0, _gated(x, slope), x)


# The magnitudes for which the engine's fit holds. Source: "Supported Activation Functions".
VALID_MAGNITUDES = {
    "arctan": (0.0, math.pi / 2),
    "log": (2.0**-64, 2.0**64),
    "reciprocal": (2.0**-42, 2.0**42),
    "rsqrt": (2.0**-87, 2.0**97),
    "sin": (0.0, math.pi),
    "sqrt": (2.0**-116, 2.0**118),
}

ACTIVATIONS: dict[str, Activation] = {
    "abs": np.abs,
    "arctan": np.arctan,
    "copy": lambda x: x,
    "erf": _in_float64(_erf),
    "erf_dx": _in_float64(lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    "exp": np.exp,
    "gelu": _in_float64(lambda x: _gated(x, _normal_cdf(x))),
    "gelu_apprx_sigmoid": _in_float64(lambda x: _gated(x, _sigmoid(_SIGMOID_GELU_SLOPE * x))),
    "gelu_apprx_sigmoid_dx": _in_float64(lambda x: _silu_dx(_SIGMOID_GELU_SLOPE * x)),
    "gelu_apprx_tanh": _in_float64(_gelu_apprx_tanh),
    "gelu_dx": _in_float64(_gelu_dx),
    "log": np.log,
    "log1p": np.log1p,
    "mish": _in_float64(lambda x: _gated(x, np.tanh(_softplus(x)))),
    # Only activate2 has a slope to give it; the default slope is zero.
    "prelu": relu,
    "reciprocal": np.reciprocal,
    "relu": relu,
    "rsqrt": rsqrt,
    "sigmoid": _sigmoid,
    "sign": np.sign,
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "silu_dx": _in_float64(_silu_dx),
    "sin": _unreduced_sin,
    "softplus": _softplus,
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": np.tanh,
}
