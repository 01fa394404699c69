"""A kernel in a JAX computation, as a callback."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pytest_nki.backends.frameworks import is_jax_array
from pytest_nki.backends.frameworks.node import Node
from pytest_nki.core.dtypes import Array
from pytest_nki.core.launch import TensorSpec

_FENV_BYTES = 512  # more than any C library's fenv_t


def add_to_graph(node: Node, arguments: Any) -> Any:
    __tracebackhide__ = True
    jax = sys.modules["jax"]
    operands = node.trace(
        arguments, lambda leaf: TensorSpec(leaf.shape, leaf.dtype) if is_jax_array(leaf) else None
    )
    usual_arithmetic = _restorer_of_float_environment()

    def launch(*values: Any) -> list[Array]:
        with usual_arithmetic():
            return node.launch([np.array(each) for each in values])

    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in node.outputs]
    return node.as_returned(jax.pure_callback(launch, types, *operands, vmap_method="sequential"))


def _restorer_of_float_environment() -> Callable[[], Any]:
    """XLA flushes subnormal numbers to zero in its threads, which would change NumPy's results."""
    libc = ctypes.CDLL(None)
    usual = ctypes.create_string_buffer(_FENV_BYTES)
    libc.fegetenv(usual)

    @contextmanager
    def restored() -> Iterator[None]:
        of_xla = ctypes.create_string_buffer(_FENV_BYTES)
        libc.fegetenv(of_xla)
        libc.fesetenv(usual)
        try:
            yield
        finally:
            libc.fesetenv(of_xla)

    return restored
