"""A kernel as one node of a JAX computation, which launches it each time that it runs."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_nki.backends.frameworks import is_jax_array
from pytest_nki.core.dtypes import Array, describe_tensor, is_packed
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import LaunchResult
from pytest_nki.core.launcher import current_launcher
from pytest_nki.core.nesting import map_leaves, named_leaves

if TYPE_CHECKING:
    from pytest_nki.backends.caller import Caller

_FENV_BYTES = 512  # more than any C library's fenv_t


@dataclass(frozen=True, slots=True)
class _Operand:
    """Stands for a JAX array among the arguments, since a tracer must not outlive its trace."""

    index: int


def add_node(
    caller: "Caller", kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], on_cpu: bool
) -> Any:
    """Returns tracers for the kernel's outputs."""
    __tracebackhide__ = True
    jax = sys.modules["jax"]
    operands: list[Any] = []

    def take_out(leaf: Any) -> Any:
        if not is_jax_array(leaf):
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
        operands.append(leaf)
        return _Operand(len(operands) - 1)

    template = map_leaves((args, kwargs), take_out, copy_all=True)

    def filled_with(arrays: list[Array]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = map_leaves(template, lambda x: arrays[x.index] if type(x) is _Operand else x)
        return args, kwargs

    zeros = [np.zeros(each.shape, each.dtype) for each in operands]
    emulator = replace(caller.device, backend="emulator")
    traced = caller.launch(kernel, *filled_with(zeros), mode="compile", device=emulator)
    slots = traced.returned_slots
    _check_outputs(kernel, traced)
    usual_arithmetic = _restorer_of_float_environment()

    def launch(*values: Any) -> list[Array]:
        # JAX keeps what it compiled, so this may run in a later test, for another device.
        launcher = current_launcher() or caller
        with usual_arithmetic():
            outputs = launcher.call(
                kernel, *filled_with(list(map(np.array, values))), on_cpu=on_cpu
            )
        return [leaf for _, leaf in named_leaves(outputs) if isinstance(leaf, np.ndarray)]

    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in traced.output_specs.values()]
    results = iter(jax.pure_callback(launch, types, *operands, vmap_method="sequential"))
    if slots is None:
        return next(results, None)
    return tuple(next(results) if is_tensor else None for is_tensor in slots)


def _check_outputs(kernel: Kernel, traced: LaunchResult) -> None:
    specs, slots = traced.output_specs.values(), traced.returned_slots
    if len(specs) > 1 if slots is None else len(specs) != sum(slots):
        raise setup_error(
            "bad-argument",
            f"JAX is tracing {kernel.name}, which must then return a tensor "
            "or a flat tuple of different tensors",
        )
    for spec in specs:
        if is_packed(spec.dtype):
            raise setup_error(
                "bad-argument",
                f"{kernel.name} returns {describe_tensor(spec.shape, spec.dtype)}, "
                "and JAX has no such dtype",
                "return a view of it as unsigned integers",
            )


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
