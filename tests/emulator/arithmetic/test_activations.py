import math

import numpy as np
import pytest

from pytest_nki.emulator.arithmetic.activations import ACTIVATIONS


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def derivative(function):
    return lambda x: (function(x + 1e-5) - function(x - 1e-5)) / 2e-5


def gelu(x):
    return x * math.erfc(-x / math.sqrt(2)) / 2


DEFINITIONS = {
    "abs": abs,
    "arctan": math.atan,
    "copy": lambda x: x,
    "erf": math.erf,
    "erf_dx": derivative(math.erf),
    "exp": math.exp,
    "gelu": gelu,
    "gelu_apprx_sigmoid": lambda x: x * sigmoid(1.702 * x),
    "gelu_apprx_sigmoid_dx": derivative(lambda x: x * sigmoid(1.702 * x)),
    "gelu_apprx_tanh": lambda x: (
        x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "gelu_dx": derivative(gelu),
    "log": math.log,
    "log1p": math.log1p,
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "prelu": lambda x: max(x, 0),
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: max(x, 0),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": sigmoid,
    "sign": lambda x: (x > 0) - (x < 0),
    "silu": lambda x: x * sigmoid(x),
    "silu_dx": derivative(lambda x: x * sigmoid(x)),
    "sin": math.sin,
    "softplus": lambda x: math.log1p(math.exp(x)),
    "sqrt": math.sqrt,
    "square": lambda x: x * x,
    "tanh": math.tanh,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_function_matches_its_definition(name):
    points = np.geomspace(1e-6, 30, 400, dtype=np.float32)
    if name == "sin":
        points = points[points < math.pi]
    if name not in ("log", "log1p", "sqrt", "rsqrt"):
        points = np.concatenate([points, -points])
    with np.errstate(over="ignore"):
        actual = ACTIVATIONS[name](points)
    assert actual.dtype == np.float32
    expected = [DEFINITIONS[name](x) for x in points.tolist()]
    np.testing.assert_allclose(actual, expected, rtol=5e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["erf", "gelu"])
def test_tails_keep_their_relative_accuracy(name):
    points = np.float32([-12, -8, -5, -1e-20, 0.0099, 0.0101])
    expected = [DEFINITIONS[name](x) for x in points.tolist()]
    np.testing.assert_allclose(ACTIVATIONS[name](points), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("names", "limits"),
    [
        ("gelu gelu_apprx_sigmoid gelu_apprx_tanh silu mish softplus relu exp", [0, math.inf]),
        ("gelu_dx gelu_apprx_sigmoid_dx silu_dx sigmoid", [0, 1]),
        ("erf tanh sign", [-1, 1]),
        ("erf_dx", [0, 0]),
    ],
)
def test_infinities_give_the_limits_and_nan_stays(names, limits):
    for name in names.split():
        with np.errstate(all="ignore"):
            actual = ACTIVATIONS[name](np.float32([-np.inf, np.inf, np.nan]))
        np.testing.assert_array_equal(actual, [*limits, np.nan], err_msg=name)
