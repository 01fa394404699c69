"""Element-wise functions of one tile. Most are also tokens for ``op=``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.emulator.api.language.results import composite, result_like
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import OPERATORS, Operator, stands_for
from pytest_nki.emulator.enums import engine
from pytest_nki.emulator.isa import elementwise
from pytest_nki.emulator.isa.activations import activation
from pytest_nki.emulator.isa.copies import tensor_copy
from pytest_nki.emulator.isa.elementwise import tensor_scalar
from pytest_nki.emulator.machine.expansions import expands
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import (
    behaves,
    is_held_to,
    known_issue,
    rule_in,
)

__all__ = [
    "abs",
    "arctan",
    "average",
    "bypass",
    "ceil",
    "copy",
    "cos",
    "erf",
    "erf_dx",
    "exp",
    "floor",
    "gelu",
    "gelu_apprx_sigmoid",
    "gelu_apprx_sigmoid_dx",
    "gelu_apprx_tanh",
    "gelu_dx",
    "invert",
    "log",
    "log1p",
    "logical_not",
    "mish",
    "negative",
    "prelu",
    "reciprocal",
    "relu",
    "rsqrt",
    "sigmoid",
    "sign",
    "silu",
    "silu_dx",
    "sin",
    "softplus",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "trunc",
]

_Function = Callable[..., NkiTensor]


def _unary(name: str, issue: Callable[[NkiTensor, NkiTensor], object]) -> _Function:
    def function(x: NkiTensor, dtype: Any = None) -> NkiTensor:
        __tracebackhide__ = True
        result = result_like(name, x, dtype)
        issue(result, x)
        return result

    function.__name__ = function.__qualname__ = name
    return stands_for(name)(expands(function)) if name in OPERATORS else expands(function)


def _activation(name: str) -> _Function:
    return _unary(name, lambda dst, x: activation(dst, OPERATORS[name], x))


def _composite(ufunc: np.ufunc) -> _Function:
    operator = Operator(ufunc.__name__, "other", lambda x, _: ufunc(x), unary=True)
    return _unary(operator.name, composite(operator))


def _logical_not(dst: NkiTensor, x: NkiTensor) -> None:
    """Documented as XOR with 1."""
    on_bits = dst.dtype.is_integer and x.dtype.is_integer
    tensor_scalar(dst, x, OPERATORS["bitwise_xor" if on_bits else "logical_xor"], 1)


def _rsqrt(dst: NkiTensor, x: NkiTensor) -> None:
    """Runs on the Scalar Engine or, by release, on GpSimd, which is more exact but has no PSUM."""
    span, is_legacy = releases.RSQRT_CANNOT_READ_PSUM, current_core().legacy
    if is_legacy or (behaves(span) and x.buffer is not PSUM):
        tensor_scalar(dst, x, OPERATORS["rsqrt"], None, engine=engine.gpsimd)
    else:
        rule_in(span, "wrong-buffer", f"nl.rsqrt cannot read {x!r}", "use nisa.activation")
        activation(dst, OPERATORS["rsqrt"], x)


def _copy(dst: NkiTensor, x: NkiTensor) -> None:
    if not is_held_to(releases.COPY_ROUNDS_THROUGH_FLOAT32) or current_core().legacy:
        tensor_copy(dst, x)
        return
    if x.buffer is PSUM:
        known_issue("nl.copy from PSUM", "use nisa.tensor_copy", releases.COPY_CANNOT_READ_PSUM)
    activation(dst, OPERATORS["copy"], x)


copy = _unary("copy", _copy)
invert = _unary("invert", lambda dst, x: tensor_scalar(dst, x, OPERATORS["invert"], None))
logical_not = _unary("logical_not", _logical_not)
negative = _unary("negative", lambda dst, x: tensor_scalar(dst, x, OPERATORS["multiply"], -1.0))
reciprocal = _unary("reciprocal", elementwise.reciprocal)
rsqrt = _unary("rsqrt", _rsqrt)

abs = _activation("abs")
arctan = _activation("arctan")
erf = _activation("erf")
erf_dx = _activation("erf_dx")
exp = _activation("exp")
gelu = _activation("gelu")
gelu_apprx_sigmoid = _activation("gelu_apprx_sigmoid")
gelu_apprx_sigmoid_dx = _activation("gelu_apprx_sigmoid_dx")
gelu_apprx_tanh = _activation("gelu_apprx_tanh")
gelu_dx = _activation("gelu_dx")
log = _activation("log")
log1p = _unary("log1p", lambda dst, x: activation(dst, OPERATORS["log1p"], x, engine=engine.gpsimd))
mish = _activation("mish")
relu = _activation("relu")
sigmoid = _activation("sigmoid")
sign = _activation("sign")
silu = _activation("silu")
silu_dx = _activation("silu_dx")
softplus = _activation("softplus")
sqrt = _activation("sqrt")
square = _activation("square")
tanh = _activation("tanh")

# Called as a function, sin reduces its range first; as an activation it does not.
sin = _composite(np.sin)
cos = _composite(np.cos)
tan = _composite(np.tan)
ceil = _composite(np.ceil)
floor = _composite(np.floor)
trunc = _composite(np.trunc)

# These three are only tokens.
average = OPERATORS["average"]
bypass = OPERATORS["bypass"]
prelu = OPERATORS["prelu"]
