"""Arrays into a kernel, and out of it."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, describe_tensor
from pytest_nki.core.errors import setup_error
from pytest_nki.core.launch import ALIAS_SUFFIX, TensorSpec
from pytest_nki.core.nesting import map_leaves, named_leaves
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import find_type, int64
from pytest_nki.emulator.machine.allocator import holding
from pytest_nki.emulator.memory.storage import SHARED_HBM, Label
from pytest_nki.emulator.sanitizers.capacity import reserve_argument
from pytest_nki.emulator.state.run import Core

_TENSORS = np.ndarray, NkiTensor
_saves = itertools.count(1)


@dataclasses.dataclass
class Input:
    """An array argument. The kernel works on the caller's memory, which a failure restores."""

    array: Array
    tensor: NkiTensor
    borrowed: bool
    original: Array | None = None
    saved_at: int = 0  # ranks may borrow the same array, and then the first copy is the true one

    @property
    def written(self) -> bool:
        return self.tensor.storage.last_write is not None

    def save_original(self, *_: object) -> None:
        if self.original is None:
            self.original, self.saved_at = self.array.copy(), next(_saves)


def restore(inputs: Iterable[Input]) -> None:
    """Undo the writes that were not committed."""
    for each in sorted(inputs, key=lambda each: -each.saved_at):
        if each.original is not None:
            each.array[...] = each.original
        each.tensor.storage.before_write = ()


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
            self._converted(value, names[index] if index < len(names) else f"arg{index}")
            for index, value in enumerate(launch.args)
        ]
        return args, {name: self._converted(each, name) for name, each in launch.kwargs.items()}

    def _converted(self, value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            return self._tensor(value, name)
        # Only tensors need names, so a value without any, such as a list of ranks, is walked once.
        names = (path for path, leaf in named_leaves(value, name) if isinstance(leaf, _TENSORS))

        def convert(leaf: Any) -> Any:
            return self._tensor(leaf, next(names)) if isinstance(leaf, _TENSORS) else leaf

        return map_leaves(value, convert, copy_all=True)

    def _tensor(self, array: Any, name: str) -> NkiTensor:
        if name in self.inputs:
            return self.inputs[name].tensor
        if isinstance(array, NkiTensor):
            raise setup_error(
                "bad-argument", f"`{name}` is a tensor of another launch", "pass a NumPy array"
            )
        dtype = int64 if array.dtype == np.int64 else find_type(array.dtype)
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
        tensor: NkiTensor = holding(self._core, name, memory, dtype, None)
        self.inputs[name] = argument = Input(array, tensor, borrowed)
        if borrowed:
            tensor.storage.before_write += (argument.save_original,)
        return tensor

    def check_writable(self) -> None:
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

    def commit(self) -> None:
        for each in self.inputs.values():
            if each.written and not each.borrowed:
                each.array[...] = each.tensor.array.reshape(each.array.shape)
            each.original = None

    def specs(self, returned: list[NkiTensor]) -> tuple[dict[str, TensorSpec], ...]:
        """The inputs and the outputs, under the names that a NEFF gives them."""
        inputs, outputs, aliased = {}, {}, {}
        for name, each in self.inputs.items():
            storage = each.tensor.storage
            if each.written and any(tensor.storage is storage for tensor in returned):
                aliased[storage] = name
                name += ALIAS_SUFFIX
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
