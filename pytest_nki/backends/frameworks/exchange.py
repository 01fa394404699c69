"""A framework's tensors into a launch as NumPy arrays, and its outputs back."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_nki.backends.frameworks import is_jax_array, is_jax_tracer
from pytest_nki.core.dtypes import Array, is_packed
from pytest_nki.core.errors import setup_error
from pytest_nki.core.nesting import map_leaves
from pytest_nki.core.torch_tensors import is_torch_tensor, to_numpy, to_torch


class Exchange:
    """For one launch. Its outputs belong to the framework of its arguments, as with ``nki.jit``."""

    def __init__(self) -> None:
        self._as_output: Callable[[Array], Any] | None = None
        self._copied_from_xla: list[tuple[Any, Array]] = []

    def to_arrays(self, arguments: Any) -> Any:
        return map_leaves(arguments, self._to_array)

    def from_arrays(self, outputs: Any) -> Any:
        for tensor, array in self._copied_from_xla:
            if to_numpy(tensor).tobytes() != array.tobytes():
                tensor.detach().copy_(to_torch(array))
        if (convert := self._as_output) is None:
            return outputs
        return map_leaves(outputs, lambda x: convert(x) if isinstance(x, np.ndarray) else x)

    def _to_array(self, leaf: Any) -> Any:
        if is_jax_tracer(leaf):
            raise setup_error(
                "bad-argument",
                "an argument is being traced by JAX, so it has no values yet",
                "under a JAX transformation, call the kernel directly or through nki_run",
            )
        if is_jax_array(leaf):
            self._as_output = _to_jax
            # A copy, since the kernel may write to it and JAX's arrays never change.
            return np.array(leaf)
        if not is_torch_tensor(leaf):
            return leaf
        array = to_numpy(leaf)
        if leaf.device.type == "cpu":
            self._as_output = self._as_output or to_torch
            return array
        array = array.copy()
        self._copied_from_xla.append((leaf, array))
        self._as_output = lambda output: _to_xla(output, leaf.device)
        return array


def _to_jax(array: Array) -> Any:
    return array if is_packed(array.dtype) else sys.modules["jax.numpy"].asarray(array)


def _to_xla(array: Array, device: Any) -> Any:
    tensor = to_torch(array)
    return tensor if tensor is array else tensor.to(device)
