"""The function that stands for a kernel in a graph. Loaded only while ``torch.compile`` traces."""

import sys
from typing import Any

from pytest_nki.core.kernel_tokens import kernels_by_token

_compiler = sys.modules["torch"].compiler


def _call(token: str, subscript: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    kernel = kernels_by_token[token]
    return (kernel if subscript is None else kernel[subscript])(*args, **kwargs)


_untraced_call = _compiler.disable(_call)


def node(token: str, subscript: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    return _untraced_call(token, subscript, args, kwargs)


_compiler.allow_in_graph(node)
