"""A kernel that is compiled once and called many times."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from inspect import BoundArguments
from pathlib import Path
from typing import Any

from pytest_nki.backends.arguments import bind
from pytest_nki.backends.caller import Caller
from pytest_nki.backends.frameworks import is_jax_array
from pytest_nki.core.dtypes import describe_tensor
from pytest_nki.core.errors import NkiError, setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import ALIAS_SUFFIX, LaunchResult, TensorSpec
from pytest_nki.core.launcher import noted
from pytest_nki.core.nesting import named_leaves
from pytest_nki.core.torch_tensors import is_torch_tensor, to_numpy
from pytest_nki.diagnostics.neff import read_neff


class CompiledKernel:
    """Call it with arguments of the shapes and dtypes that it was compiled for."""

    def __init__(
        self,
        run: Callable[[tuple[Any, ...], dict[str, Any]], Any],
        neff: Path | None,
        folder: Callable[[], Path],
        inputs: dict[str, TensorSpec],
        outputs: dict[str, TensorSpec],
    ) -> None:
        self._run = run
        self._folder = folder
        self.neff = neff
        self.inputs = inputs
        self.outputs = outputs

    @property
    def artifacts_dir(self) -> Path:
        return self._folder()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._run(args, kwargs)

    def __repr__(self) -> str:
        return f"CompiledKernel(inputs={list(self.inputs)}, neff={self.neff})"


def from_source(
    caller: Caller,
    kernel: Kernel,
    compiled_with: tuple[tuple[Any, ...], dict[str, Any]],
    result: LaunchResult,
    folder: Callable[[], Path],
) -> CompiledKernel:
    original = bind(kernel, *compiled_with)
    original.apply_defaults()
    facts = {name: _facts(name, value) for name, value in original.arguments.items()}

    def completed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundArguments:
        __tracebackhide__ = True
        bound = bind(kernel, args, kwargs, partial=True)
        for name, value in original.arguments.items():
            if name in bound.arguments:
                _check_same(kernel, facts[name], _facts(name, bound.arguments[name]))
            elif any(_is_tensor(leaf) for _, leaf in named_leaves(value)):
                raise setup_error("bad-argument", f"{kernel.name} needs the tensor `{name}`")
            else:
                bound.arguments[name] = value
        return bound

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        try:
            bound = completed(args, kwargs)
        except NkiError as refusal:
            caller.note_failure(refusal)
            raise
        return caller.launch(kernel, bound.args, bound.kwargs, compiled=result.compiled).outputs

    inputs = {name.removesuffix(ALIAS_SUFFIX): spec for name, spec in result.input_specs.items()}
    return CompiledKernel(run, result.neff, folder, inputs, result.output_specs)


def from_neff(caller: Caller, path: Path) -> CompiledKernel:
    from pytest_nki.backends.neuron.program import tensor_specs

    info = read_neff(path)

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if args:
            message = f"a loaded NEFF takes its tensors by name: {', '.join(inputs)}"
            raise noted(setup_error("bad-argument", message))
        options = replace(caller.options, lnc=info.lnc)
        return caller.launch(None, (), kwargs, neff=path, options=options).outputs

    inputs, outputs = tensor_specs(info.inputs), tensor_specs(info.outputs)
    return CompiledKernel(run, path, lambda: path.parent, inputs, outputs)


def _is_tensor(leaf: Any) -> bool:
    return (
        is_torch_tensor(leaf)
        or is_jax_array(leaf)
        or (hasattr(leaf, "__array_interface__") and leaf.ndim > 0)
    )


def _facts(parameter: str, value: Any) -> dict[str, str]:
    """What the compiler sees of an argument: a tensor's type, and anything else's value."""
    facts = {}
    for name, leaf in named_leaves(value, parameter):
        if is_torch_tensor(leaf):
            leaf = to_numpy(leaf)
        if _is_tensor(leaf):
            facts[name] = describe_tensor(leaf.shape, leaf.dtype)
        elif inspect.getattr_static(leaf, "__repr__") is object.__repr__:
            # The default repr shows only an address. The back end notices changed contents.
            facts[name] = f"a {type(leaf).__name__}"
        else:
            facts[name] = repr(leaf)
    return facts


def _check_same(kernel: Kernel, compiled: dict[str, str], given: dict[str, str]) -> None:
    for name in compiled | given:
        if compiled.get(name) != given.get(name):
            raise setup_error(
                "bad-argument",
                f"{kernel.name} was compiled with `{name}` as {compiled.get(name, 'absent')}, "
                f"but is called with it as {given.get(name, 'absent')}",
                "shapes, dtypes and every other value are compiled in; compile again to change one",
            )
