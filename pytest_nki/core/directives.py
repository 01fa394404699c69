"""What a user did to a function to make a kernel of it, so that a worker can do the same."""

import copy
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

JIT = "jit"
SCHEDULE = "with_schedule"
STATE = "state"  # attributes in which a kernel of the SDK differs from a plain `jit` of it
# Any other name is a decorator in neuronxcc.nki.compiler.

LEGACY_FLAGS = "additional_compile_opt"  # an option of the legacy `jit`


class Directive(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def decorate(
    function: Callable[..., Any], directives: Sequence[Directive], jit: Callable[..., Any]
) -> Any:
    """Apply the directives in order. Unless one of them is ``jit``, a plain one comes first."""
    kernel = function if any(each.name == JIT for each in directives) else jit(function)
    for name, args, kwargs in directives:
        if name == JIT:
            kernel = jit(**kwargs)(kernel) if kwargs else jit(kernel)
        elif name == SCHEDULE:
            kernel = kernel.with_schedule(*args, **kwargs)  # type: ignore[union-attr]
        elif name == STATE:
            kernel = copy.copy(kernel)
            for attribute, value in kwargs.items():
                object.__setattr__(kernel, attribute, value)  # the SDK's kernels are frozen
        else:
            decorator = getattr(importlib.import_module("neuronxcc.nki.compiler"), name)
            kernel = decorator(**kwargs)(kernel) if kwargs else decorator(kernel)
    return kernel
