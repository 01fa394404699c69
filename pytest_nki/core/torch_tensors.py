"""CPU torch tensors in and out. Whoever passes one has imported torch; we never do."""

import os
import sys
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, dtype_name, dtype_named
from pytest_nki.core.errors import setup_error

# torch and NumPy exchange bfloat16 and FP8 only as integers of the same width.
_CARRIERS = {1: "uint8", 2: "int16"}


def is_torch_tensor(value: object) -> bool:
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and isinstance(value, tensor_type)


def to_numpy(tensor: Any) -> Array:
    """A view of a CPU tensor's memory, so that writes reach it."""
    if tensor.device.type == "xla" and os.environ.get("PJRT_DEVICE") == "CPU":
        tensor = tensor.cpu()
    if tensor.device.type != "cpu":
        raise setup_error(
            "bad-argument", f"a torch tensor is on {tensor.device}", "pass tensor.cpu() instead"
        )
    # The imaginary part of a conjugate is negated lazily.
    tensor = tensor.detach().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat16", "float8")):
        carrier = getattr(sys.modules["torch"], _CARRIERS[tensor.element_size()])
        return np.asarray(tensor.view(carrier).numpy()).view(dtype_named(name))
    return np.asarray(tensor.numpy())


def to_torch(array: Array) -> Any:
    """A tensor on the array's memory, or the array itself if torch lacks its dtype."""
    torch = sys.modules["torch"]
    name = dtype_name(array.dtype)
    if not hasattr(torch, name):
        return array
    if name.startswith(("bfloat16", "float8")):
        return torch.from_numpy(array.view(_CARRIERS[array.itemsize])).view(getattr(torch, name))
    return torch.from_numpy(array)
