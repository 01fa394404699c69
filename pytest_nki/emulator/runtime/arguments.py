"""Arrays into a kernel, and out of it."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, describe_tensor
from pytest_nki.core.errors import setup_error
from pytest_nki.core.launch import TensorSpec
from pytest_nki.emulator.checks.capacity import reserve_argument
from pytest_nki.emulator.dtypes import find_type
from pytest_nki.emulator.memory.allocation import holding
from pytest_nki.emulator.memory.storage import SHARED_HBM, Label
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.objects import NKIObject
from pytest_nki.emulator.state import Core

_PLAIN = (int, float, bool, str, type(None))


def map_leaves(value: Any, path: str, convert: Callable[[Any, str], Any]) -> Any:
    """A copy of nested tuples, lists, dicts and dataclasses, with each tensor converted."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, (np.ndarray, NkiTensor)):
        return convert(value, path)
    if isinstance(value, (tuple, list)):
        items = [map_leaves(each, f"{path}_{index}", convert) for index, each in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if type(value) is dict:
        return {key: map_leaves(each, f"{path}_{key}", convert) for key, each in value.items()}
    if isinstance(value, NKIObject) and hasattr(value, "__dict__") and vars(value):
        names = list(vars(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    else:
        return value
    twin = copy.copy(value)
    for name in names:
        object.__setattr__(twin, name, map_leaves(getattr(value, name), f"{path}_{name}", convert))
    return twin


@dataclasses.dataclass
class Input:
    """An array argument. The kernel works on the caller's memory, which a failure restores."""

    array: Array
    tensor: NkiTensor
    borrowed: bool
    original: Array | None = None

    @property
    def written(self) -> bool:
        return self.tensor.storage.last_write is not None

    def save_original(self, *_: object) -> None:
        if self.original is None:
            self.original = self.array.copy()


class Arguments:
    def __init__(self, core: Core, function: Callable[..., Any]) -> None:
        self._core = core
        self._launch = core.run.launch
        self._names = _parameter_names(function)
        self.inputs: dict[str, Input] = {}

    def for_core(self) -> tuple[list[Any], dict[str, Any]]:
        """The cores share the tensors, but each may change its own copy of everything else."""
        names, launch = self._names, self._launch
        args = [
            map_leaves(value, names[index] if index < len(names) else f"arg{index}", self._tensor)
            for index, value in enumerate(launch.args)
        ]
        kwargs = {
            name: map_leaves(each, name, self._tensor) for name, each in launch.kwargs.items()
        }
        return args, kwargs

    def _tensor(self, array: Any, name: str) -> NkiTensor:
        if name in self.inputs:
            return self.inputs[name].tensor
        if isinstance(array, NkiTensor):
            raise setup_error(
                "bad-argument", f"`{name}` is a tensor of another launch", "pass a NumPy array"
            )
        dtype = find_type(array.dtype)
        if dtype is None or not array.size:
            raise setup_error(
                "bad-argument",
                f"`{name}` is {describe_tensor(array.shape, array.dtype)}, "
                "which the device cannot hold",
                "convert it, for example with .astype(np.float32)" if array.size else "",
            )
        reserve_argument(
            self._core, Label(name, array.shape, dtype, SHARED_HBM, None, array.nbytes)
        )
        # The device gives each argument a buffer of its own, whatever they share on the host.
        borrowed = (
            array.flags.c_contiguous
            and array.flags.writeable
            and array.flags.aligned
            and array.dtype.isnative
            and not any(np.may_share_memory(array, each.array) for each in self.inputs.values())
        )
        memory = np.asarray(array) if borrowed else np.array(array, dtype.dtype, order="C")
        tensor = holding(self._core, name, memory, dtype, None)
        self.inputs[name] = argument = Input(array, tensor, borrowed)
        if borrowed:
            tensor.storage.before_write += (argument.save_original,)
        return tensor

    def commit(self) -> None:
        written = {name: each for name, each in self.inputs.items() if each.written}
        for name, each in written.items():
            if not each.array.flags.writeable:
                raise setup_error(
                    "bad-argument",
                    f"the kernel writes `{name}`, but that array is read-only",
                    "pass a copy",
                )
            for other_name, other in written.items():
                if other_name < name and np.shares_memory(each.array, other.array):
                    raise setup_error(
                        "bad-argument",
                        f"the kernel writes both `{other_name}` and `{name}`, which share memory",
                        "pass a copy of one",
                    )
        for each in written.values():
            if not each.borrowed:
                each.array[...] = each.tensor.array.reshape(each.array.shape)
            each.original = None

    def release(self) -> None:
        """Undo the writes that were not committed."""
        for each in self.inputs.values():
            if each.original is not None:
                each.array[...] = each.original
            each.tensor.storage.before_write = ()

    def specs(self, returned: list[NkiTensor]) -> tuple[dict[str, TensorSpec], ...]:
        """The inputs and the outputs, under the names that a NEFF gives them."""
        inputs, outputs, aliased = {}, {}, {}
        for name, each in self.inputs.items():
            storage = each.tensor.storage
            if each.written and any(tensor.storage is storage for tensor in returned):
                aliased[storage] = name
                name += ".must_alias_input"
            inputs[name] = TensorSpec(each.array.shape, each.array.dtype)
        for index, tensor in enumerate(returned):
            name = aliased.get(tensor.storage, f"output_{index}")
            outputs[name] = TensorSpec(tensor.shape, tensor.numpy_dtype)
        return inputs, outputs


def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        return function.__code__.co_varnames[: function.__code__.co_argcount]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)
