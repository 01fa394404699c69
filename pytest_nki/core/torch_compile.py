"""Keeps ``torch.compile``, which traces all the Python that it meets, out of ours."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


def is_tracing() -> bool:
    """True only while ``torch.compile`` reads the calling code, instead of running it."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def as_one_node(token: str, subscript: Any = None) -> Callable[..., Any]:
    """The kernel, or ``kernel[subscript]``, as a function whose calls stay whole in a graph."""
    from pytest_nki.core.torch_compile_node import node

    return lambda *args, **kwargs: node(token, subscript, args, kwargs)


def untraced(function: Callable[_P, _T]) -> Callable[_P, _T]:
    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        __tracebackhide__ = True
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        result: _T = sys.modules["torch"].compiler.disable(function)(*args, **kwargs)
        return result

    return call
