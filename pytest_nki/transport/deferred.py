"""A cheap stand-in for packing, for evidence that will most likely be thrown away.

Most kernels reach only functions and constants, and take only arrays and scalars. Such a kernel is
packed once, and later launches just check that each of its names still holds the same object.
Fingerprints never come this way.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.graph import Graph
from pytest_nki.transport.pack_values import encode
from pytest_nki.transport.packed import is_numeric
from pytest_nki.transport.packing import (
    encode_arguments,
    pack_call,
    pack_into,
    parameter_names,
)

_SCALARS = frozenset({type(None), bool, int, float, str})
_REMEMBERED_KERNELS = 64


@dataclass(frozen=True)
class DeferredCall:
    arrays: dict[str, Array]  # not copies
    manifest: Callable[[Mapping[str, Array]], dict[str, Any]]  # takes arrays of the same forms


class _PackedKernel:
    def __init__(self, kernel: Kernel) -> None:
        graph = Graph(encode)
        self.kernel = kernel
        self.manifest = pack_into(graph, kernel, [], {}).manifest
        parts = list(zip(graph.nodes, graph.originals, strict=True))
        self.is_constant = all(node["kind"] in ("function", "module", "jit") for node, _ in parts)
        self._functions = [each for node, each in parts if node["kind"] == "function"]
        self._modules = [(each[0], node["names"]) for node, each in parts if "names" in node]
        self._sizes = self._module_sizes()
        self._objects = self._bound_objects()

    def is_current(self) -> bool:
        objects = self._bound_objects()
        return (
            len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects))
            and self._module_sizes() == self._sizes  # a new global may hide a builtin
        )

    def _module_sizes(self) -> list[int]:
        return [len(namespace) for namespace, _ in self._modules]

    def _bound_objects(self) -> list[object]:
        objects: list[object] = []
        for namespace, names in self._modules:
            objects += map(namespace.get, names)
        for each in self._functions:
            objects += (each.__code__, each.__defaults__, *vars(each).values())
            objects += (each.__kwdefaults__ or {}).values()
        return objects


_packed_kernels: dict[int, _PackedKernel] = {}


def defer_call(
    kernel: Kernel | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> DeferredCall:
    """Like ``pack_call``: later changes to globals and arguments do not reach the manifest."""
    if kernel is not None:
        names = parameter_names(kernel.function, len(args))
        scalars = dict(zip(names, args, strict=True), **kwargs)
        arrays = {name: each for name, each in scalars.items() if type(each) is np.ndarray}
        scalars.update(dict.fromkeys(arrays))
        if (
            len(scalars) == len(args) + len(kwargs)
            and _SCALARS.issuperset(map(type, scalars.values()))
            and len({id(each) for each in arrays.values() if is_numeric(each.dtype)}) == len(arrays)
            and (known := _packed_kernel(kernel)).is_constant
        ):
            finish = functools.partial(_with_arguments, known.manifest, scalars, len(args))
            return DeferredCall(arrays, finish)
    packed = pack_call(kernel, args, kwargs)
    manifest = packed.manifest
    return DeferredCall(packed.arrays, lambda arrays: manifest)


def _packed_kernel(kernel: Kernel) -> _PackedKernel:
    key = id(kernel.function)  # which stays unique, since the entry holds the function
    known = _packed_kernels.get(key)
    if known is None or known.kernel != kernel or (known.is_constant and not known.is_current()):
        if len(_packed_kernels) >= _REMEMBERED_KERNELS:
            _packed_kernels.clear()
        known = _packed_kernels[key] = _PackedKernel(kernel)
    return known


def _with_arguments(
    manifest: dict[str, Any], scalars: dict[str, Any], positional: int, arrays: Mapping[str, Array]
) -> dict[str, Any]:
    graph = Graph(encode)
    graph.nodes += manifest["nodes"]
    named = list({**scalars, **arrays}.items())
    arguments = encode_arguments(graph, named[:positional], dict(named[positional:]))
    return manifest | arguments | {"nodes": graph.nodes, "tensors": list(graph.tensors)}
