"""A compiled kernel, and the binding of a call's arrays to its tensors by name."""

import inspect
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pytest_nki.backends.neuron.returns import Layout, Returns
from pytest_nki.backends.workers.sdk_calls import without_partials
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.dtypes import Array, DType, describe_tensor, dtype_name, dtype_named, is_float
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.launch import ALIAS_SUFFIX, Launch, TensorSpec
from pytest_nki.core.nesting import named_leaves
from pytest_nki.core.text import did_you_mean
from pytest_nki.diagnostics.neff import NeffTensor

_NEFF_SPELLINGS = {
    "float32r": "float32",
    "tfloat32": "float32",
    "bool_": "bool",
    "float8e3": "float8_e3m4",
    "float8e4": "float8_e4m3",
    "float8e5": "float8_e5m2",
}


@dataclass(frozen=True)
class Interface:
    """What is known of a NEFF before it is loaded. The cache stores it beside the NEFF."""

    lnc: int
    inputs: tuple[NeffTensor, ...] = ()
    outputs: tuple[NeffTensor, ...] = ()
    returns: Returns = field(default_factory=Returns)
    traced: tuple[NeffTensor, ...] = ()  # the tensors of ``returns.traced``, in its order
    estimate_us: float | None = None  # the compiler's own, if its log has one


@dataclass(frozen=True)
class LoadedTensor:
    name: str
    shape: tuple[int, ...]
    size: int
    dtype: str


@dataclass(frozen=True)
class Loaded:
    """What the runtime reports of a NEFF. Its names are the ones that count."""

    inputs: tuple[LoadedTensor, ...]
    outputs: tuple[LoadedTensor, ...]
    aliases: dict[str, str]


@dataclass
class Program:
    neff: Path  # the run's own copy, which nothing prunes or rewrites
    interface: Interface
    versions: dict[str, str]
    loaded: Loaded | None = None
    call: str = ""  # a digest of the call that it was compiled for
    prints: bool = False  # the kernel's source has nl.device_print


def neff_dtype(name: str) -> DType | None:
    try:
        return dtype_named(_NEFF_SPELLINGS.get(name, name))
    except ValueError:
        return None


def tensor_specs(tensors: Iterable[NeffTensor]) -> dict[str, TensorSpec]:
    """By the names that a caller uses. A dtype that is not known becomes a void."""
    specs = {}
    for tensor in tensors:
        dtype = neff_dtype(tensor.dtype)
        spec = TensorSpec(tensor.shape, np.dtype("V") if dtype is None else dtype)
        specs[tensor.name.removesuffix(ALIAS_SUFFIX)] = spec
    return specs


def arrays_of(launch: Launch) -> dict[str, Array]:
    """The call's tensors, by parameter or by the expression that reaches them."""
    arguments = launch.kwargs
    if launch.kernel is not None:
        kernel, args, kwargs = without_partials(launch.kernel, launch.args, launch.kwargs)
        bound = inspect.signature(kernel.function, follow_wrapped=False).bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
    return {
        name: leaf
        for parameter, value in arguments.items()
        for name, leaf in named_leaves(value, parameter)
        if isinstance(leaf, np.ndarray)
    }


class Binding:
    """One call's arrays under the loaded NEFF's names."""

    def __init__(self, launch: Launch, program: Program, arrays: Mapping[str, Array]) -> None:
        assert program.loaded is not None
        self._launch, self._program, self._arrays = launch, program, arrays
        self._sent = {tensor.name: self._input(tensor) for tensor in program.loaded.inputs}
        self._aliases: dict[str, str] = {}
        self._written: dict[str, Array] = {}
        for tensor in program.loaded.outputs:
            self._bind_output(tensor, program.loaded.aliases.get(tensor.name))
        self._layout, traced = self._arrange([tensor.name for tensor in program.loaded.outputs])
        self.output_specs = {
            tensor.name: self._spec_of(tensor, traced.get(tensor.name))
            for tensor in program.loaded.outputs
        }
        if launch.kernel is None:
            self._refuse_strangers()

    def request(self, operation: str, executions: int = 1) -> Message:
        outputs = {
            name: (spec.shape, dtype_name(spec.dtype), spec.dtype.itemsize, self._aliases.get(name))
            for name, spec in self.output_specs.items()
        }
        job = {"neff": str(self._program.neff), "outputs": outputs, "executions": executions}
        return Message(
            job | {"operation": operation, "lnc": self._program.interface.lnc}, self._sent
        )

    @property
    def byte_count(self) -> int:
        made = (math.prod(spec.shape) * spec.dtype.itemsize for spec in self.output_specs.values())
        return sum(array.nbytes for array in self._sent.values()) + sum(made)

    def written(self, reply: Message) -> dict[str, Array]:
        """The arguments that ``returned`` will update."""
        return {name: self._sent[name] for name in reply.data["changed_inputs"]} | self._written

    def returned(self, reply: Message) -> Any:
        """Update the written arguments, and give what the kernel returns."""
        changed = {
            name: self._writable(name, self._sent[name]) for name in reply.data["changed_inputs"]
        }
        for name, target in changed.items():
            target[...] = reply.arrays[name].view(target.dtype).reshape(target.shape)
        values: dict[str | None, Array | None] = {None: None}
        for name, spec in self.output_specs.items():
            values[name] = array = reply.arrays[name].view(spec.dtype).reshape(spec.shape)
            if name in self._written:
                self._written[name][...] = array
                values[name] = self._written[name]
        items = tuple(values[name] for name in self._layout.items)
        return items if self._layout.is_tuple else items[0]

    def _arrange(self, outputs: list[str]) -> tuple[Layout, dict[str, NeffTensor]]:
        """The returned value, and what the emulator found each output to be, if it was asked."""
        interface = self._program.interface
        output_of = {
            parameter: name
            for name, written in self._written.items()
            for parameter, array in self._arrays.items()
            if array is written and (parameter == name or parameter not in self._written)
        }
        if layout := interface.returns.as_traced(outputs, output_of):
            return layout, dict(zip(filter(None, layout.items), interface.traced, strict=True))
        return interface.returns.layout(outputs, self._written), {}

    def _input(self, tensor: LoadedTensor) -> Array:
        known = next(
            (each for each in self._program.interface.inputs if each.name == tensor.name), None
        )
        name = tensor.name.removesuffix(ALIAS_SUFFIX)
        candidates = (tensor.name, name, (known and known.parameter) or name)
        array = next((self._arrays[each] for each in candidates if each in self._arrays), None)
        if array is None:
            # How the SDK spells a tensor inside a tuple or a dataclass is not documented.
            alike = [each for each in self._arrays if _words(each) == _words(name)]
            if len(alike) != 1:
                given = ", ".join(self._arrays) or "none"
                raise self._misfit(f"needs the tensor `{name}`; the call's tensors are: {given}")
            array = self._arrays[alike[0]]
        if self._launch.kernel is None:
            self._check_type(name, array, known or NeffTensor(name, tensor.shape, tensor.dtype))
        return array

    def _check_type(self, name: str, array: Array, tensor: NeffTensor) -> None:
        dtype = neff_dtype(tensor.dtype)
        fp8_as_int8 = tensor.dtype == "int8" and is_float(array.dtype) and array.itemsize == 1
        flattened = array.ndim != len(tensor.shape) and array.size == math.prod(tensor.shape)
        if not (dtype is None or dtype == array.dtype or fp8_as_int8) or not (
            array.shape == tensor.shape or flattened
        ):
            raise self._misfit(
                f"takes `{name}` as {tensor.dtype}{list(tensor.shape)}, "
                f"not as {describe_tensor(array.shape, array.dtype)}"
            )

    def _bind_output(self, tensor: LoadedTensor, reported_alias: str | None) -> None:
        name = tensor.name
        aliases = (reported_alias, name + ALIAS_SUFFIX, name)
        if alias := next((each for each in aliases if each in self._sent), None):
            self._aliases[name] = alias
            self._written[name] = self._sent[alias]
        elif name in self._arrays:
            self._written[name] = self._sent[name] = self._arrays[name]

    def _writable(self, name: str, array: Array) -> Array:
        if not array.flags.writeable:
            raise self._misfit(f"writes to `{name}`, but that array is read-only")
        return array

    def _spec_of(self, tensor: LoadedTensor, traced: NeffTensor | None) -> TensorSpec:
        if tensor.name in self._written:
            target = self._writable(tensor.name, self._written[tensor.name])
            return TensorSpec(target.shape, target.dtype)
        # The runtime's own word comes last: it calls FP8 int8, or gives no dtype at all.
        known = [each for each in self._program.interface.outputs if each.name == tensor.name]
        if traced and math.prod(traced.shape) == math.prod(tensor.shape):
            known.append(traced)
        for shape, name in [
            *((each.shape, each.dtype) for each in known),
            (tensor.shape, tensor.dtype),
        ]:
            dtype = neff_dtype(name)
            if dtype is not None and math.prod(shape) * dtype.itemsize >= tensor.size:
                return TensorSpec(shape, dtype)
        item_size = max(1, tensor.size // max(1, math.prod(tensor.shape)))
        return TensorSpec(tensor.shape, np.dtype(f"V{item_size}"))

    def _refuse_strangers(self) -> None:
        names = {name.removesuffix(ALIAS_SUFFIX) for name in self._sent}
        for name in self._launch.kwargs:
            if name not in names and name not in self._sent:
                raise self._misfit(f"has no tensor `{name}`{did_you_mean(name, names)}")

    def _misfit(self, problem: str) -> NkiSetupError:
        subject = f"the NEFF of {self._launch.name}" if self._launch.kernel else self._launch.name
        return setup_error("bad-argument", f"{subject} {problem}")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)
