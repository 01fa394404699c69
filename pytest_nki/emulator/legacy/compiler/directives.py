"""Decorators and directives. All but one steer compiler passes, which the emulator lacks."""

import functools
import inspect
import types
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import IGNORES_ADDRESSES, resolve_kernel
from pytest_nki.emulator.legacy.jit import LegacyKernel
from pytest_nki.emulator.state import Core

__all__ = [
    "allocation_scope",
    "enable_stack_allocator",
    "force_auto_alloc",
    "multi_buffer",
    "no_reorder",
    "skip_middle_end_transformations",
]


def skip_middle_end_transformations(func: Any = None) -> Any:
    return skip_middle_end_transformations if func is None else func


def enable_stack_allocator(func: Any = None, log_level: int = 50) -> Any:
    return enable_stack_allocator if func is None else func


def force_auto_alloc(func: Any = None) -> Any:
    """The mark goes on a copy of the function, so that the kernel given keeps its addresses."""
    if func is None:
        return force_auto_alloc
    kernel = resolve_kernel(func)
    function = kernel.function
    if not inspect.isfunction(function):
        raise setup_error("bad-argument", f"force_auto_alloc takes a function, not {function!r}")
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    functools.update_wrapper(twin, function)
    del twin.__wrapped__  # type: ignore[attr-defined]
    twin.__kwdefaults__ = function.__kwdefaults__
    setattr(twin, IGNORES_ADDRESSES, True)
    is_decorated = isinstance(func, LegacyKernel)
    return func.with_kernel(replace(kernel, function=twin)) if is_decorated else twin


def ignores_addresses(core: Core) -> bool:
    kernel = core.run.launch.kernel
    return kernel is not None and hasattr(kernel.function, IGNORES_ADDRESSES)


def no_reorder() -> AbstractContextManager[None]:
    return nullcontext()


def allocation_scope() -> AbstractContextManager[None]:
    return nullcontext()


def multi_buffer(factor: int = 2) -> AbstractContextManager[None]:
    return nullcontext()
