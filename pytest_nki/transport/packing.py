"""Packs a kernel call, or a value, for another interpreter."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.graph import Graph
from pytest_nki.transport.pack_values import encode, encode_kernel, encode_tensor
from pytest_nki.transport.packed import VERSION, Encoded, PackedCall
from pytest_nki.transport.public_names import nki_names


def pack_call(kernel: Kernel | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> PackedCall:
    """The arrays are not copied. Raises ``bad-argument``, naming any value that cannot travel."""
    __tracebackhide__ = True
    names = argument_names(kernel.function if kernel else None, len(args))
    return pack_into(Graph(encode), kernel, list(zip(names, args, strict=True)), kwargs)


def pack_value(value: object) -> PackedCall:
    __tracebackhide__ = True
    graph = Graph(encode)
    graph.wants_every_member = True
    return pack_into(graph, None, [("value", value)], {})


def argument_names(function: object, count: int) -> list[str]:
    """Names for the first ``count`` positional arguments."""
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    is_bound = hasattr(function, "__self__")
    known = code.co_varnames[is_bound : code.co_argcount] if code else ()
    return [*known[:count], *(f"args[{index}]" for index in range(len(known), count))]


def pack_into(
    graph: Graph, kernel: Kernel | None, args: list[tuple[str, Any]], kwargs: Mapping[str, Any]
) -> PackedCall:
    __tracebackhide__ = True
    nki_names.refresh(legacy=kernel is not None and kernel.legacy)
    try:
        call = _encode_arguments(graph, args, kwargs)
        call["kernel"] = kernel and encode_kernel(graph, kernel)
        graph.finish()
    except RecursionError:
        raise setup_error("bad-argument", "a value is nested too deeply to travel") from None
    manifest = {
        "version": VERSION,
        **call,
        "nodes": graph.nodes,
        "submodules": sorted(graph.submodules),
        "optimize": sys.flags.optimize,
        "tensors": list(graph.tensors),
        "doubts": list(graph.doubts),
        "places": graph.places,
        "files": [{"path": file.path, "text": file.text} for file in graph.files],
    }
    return PackedCall(manifest, graph.arrays, frozenset(graph.mentions))


def _encode_arguments(
    graph: Graph, args: list[tuple[str, Any]], kwargs: Mapping[str, Any]
) -> dict[str, Encoded]:
    __tracebackhide__ = True
    return {
        "args": [_encode_argument(graph, value, name) for name, value in args],
        "kwargs": [[name, _encode_argument(graph, each, name)] for name, each in kwargs.items()],
    }


def _encode_argument(graph: Graph, value: object, name: str) -> Encoded:
    __tracebackhide__ = True
    if isinstance(value, np.ndarray):
        return encode_tensor(graph, value, name)
    return encode(graph, value, name)
