"""Decorators and directives. All but one steer compiler passes, which the emulator lacks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.emulator.api.jit import JitKernel
from pytest_nki.emulator.api.legacy.jit import LegacyKernel

__all__ = [
    "allocation_scope",
    "enable_stack_allocator",
    "force_auto_alloc",
    "multi_buffer",
    "no_reorder",
    "skip_middle_end_transformations",
]


def skip_middle_end_transformations(func: Any = None) -> Any:
    return _directed(func, "skip_middle_end_transformations")


def enable_stack_allocator(func: Any = None, log_level: int | None = None) -> Any:
    options = {} if log_level is None else {"log_level": log_level}
    return _directed(func, "enable_stack_allocator", **options)


def force_auto_alloc(func: Any = None) -> Any:
    return _directed(func, "force_auto_alloc")


def _directed(func: Any, name: str, /, **options: Any) -> Any:
    """A new kernel that remembers the decorator; the one given stays as it was."""
    __tracebackhide__ = True
    if func is None:
        return lambda func: _directed(func, name, **options)
    kernel = resolve_kernel(func).directed(name, **options)
    if isinstance(func, JitKernel):
        return func.with_kernel(kernel)
    return LegacyKernel(replace(kernel, legacy=True))


def no_reorder() -> AbstractContextManager[None]:
    return nullcontext()


def allocation_scope() -> AbstractContextManager[None]:
    return nullcontext()


def multi_buffer(factor: int = 2) -> AbstractContextManager[None]:
    return nullcontext()
