"""Run one instruction on arrays, and the plain definitions that results are held to."""

import math
import operator
from dataclasses import dataclass

import numpy as np

from pytest_nki.core.errors import error_for
from tests.emulator.support import launch, load, nisa, nl, store

ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_and": lambda x, y: bool(x) and bool(y),
    "logical_or": lambda x, y: bool(x) or bool(y),
    "logical_xor": lambda x, y: bool(x) != bool(y),
    "abs_max": lambda x, y: x if abs(x) > abs(y) else y,
    "abs_min": lambda x, y: x if abs(x) < abs(y) else y,
}
BITWISE = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}
IDENTITY = {"add": 0, "subtract": 0, "multiply": 1, "maximum": -math.inf, "minimum": math.inf}


@dataclass
class Out:
    """A new tile, returned after the instruction."""

    shape: tuple
    dtype: object = nl.float32
    buffer: object = nl.sbuf
    fill: object = None


@dataclass
class Psum:
    values: np.ndarray


@dataclass
class Padded:
    """A tile of which only the first columns are written."""

    values: np.ndarray
    written: int


def attempt(function, *, device="trn3", allow=(), keep=np.s_[:], **arguments):
    """The LaunchResult of one call. Arrays become tiles; ``keep`` slices what is returned."""
    arrays = {
        name: getattr(value, "values", value)
        for name, value in arguments.items()
        if isinstance(value, (np.ndarray, Psum, Padded))
    }

    def kernel(*tensors):
        given, outputs = dict(arguments), []
        for name, tensor in zip(arrays, tensors, strict=True):
            given[name] = _as_tile(arguments[name], tensor)
        for name, value in arguments.items():
            if isinstance(value, Out):
                given[name] = nl.ndarray(value.shape, value.dtype, value.buffer)
                outputs.append(given[name])
                if value.fill is not None:
                    nisa.memset(given[name], value.fill)
        returned = function(**given)
        if isinstance(returned, nl.NkiTensor):
            outputs.append(returned)
        outputs = outputs or [nl.zeros((1, 1), nl.float32)]  # a kernel must return something
        stored = tuple(store(tile[keep]) for tile in outputs)
        return stored[0] if len(stored) == 1 else stored

    return launch(kernel, *arrays.values(), device=device, allow=allow)


def _as_tile(argument, tensor):
    if isinstance(argument, Padded):
        tile = nl.ndarray(tensor.shape, tensor.dtype)
        if argument.written:
            nisa.dma_copy(tile[:, : argument.written], tensor[:, : argument.written])
        return tile
    return load(tensor, nl.psum if isinstance(argument, Psum) else nl.sbuf)


def call(function, **arguments):
    """The outputs of a call that must give neither an error nor a warning."""
    result = attempt(function, **arguments)
    if result.diagnostics:
        raise error_for(result.diagnostics) from result.exception
    return result.outputs


def codes(function, **arguments):
    """What a call is reported for; warnings end in a question mark."""
    result = attempt(function, **arguments)
    assert not isinstance(result.exception, Exception), "the emulator itself raised"
    return [each.code + "?" * (each.severity == "warning") for each in result.diagnostics]


def halves(*shape, seed=0):
    """Small multiples of 0.5, with ties and zeros, whose arithmetic is exact in float32."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32) / 2


def each(function, *arrays):
    """A plain loop over broadcast elements, as Python numbers."""
    arrays = np.broadcast_arrays(*arrays)
    items = zip(*(array.ravel().tolist() for array in arrays), strict=True)
    return np.reshape([function(*item) for item in items], arrays[0].shape)


def same(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(actual.astype(np.float64), expected)


def close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=5e-6, atol=1e-6)
