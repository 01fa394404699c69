"""Decides how each value travels."""

import collections
import enum
import math
import struct
import sys
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, dtype_name
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.kernel import Kernel, resolve_kernel
from pytest_nki.core.sdk_jit import maker_of
from pytest_nki.core.torch_tensors import is_torch_tensor, to_numpy
from pytest_nki.transport.graph import Graph
from pytest_nki.transport.origins import OWN_PACKAGE, package_of, travels_as_source
from pytest_nki.transport.pack_classes import is_users_class, pack_class, pack_instance
from pytest_nki.transport.pack_code import pack_function, pack_module
from pytest_nki.transport.packed import CannotTravelError, Encoded, is_numeric
from pytest_nki.transport.public_names import (
    COMMON_NAMES,
    Name,
    belongs_to_nki,
    follow_path,
    library_name,
    nki_names,
)
from pytest_nki.transport.reach import USED_WHOLE
from pytest_nki.transport.recipes import Recipe, recipe_for

_AS_THEY_ARE = frozenset({type(None), bool, int, str})
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)


def encode(graph: Graph, value: Any, where: str) -> Encoded:
    """``where`` is how the user would name the value."""
    __tracebackhide__ = True
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is float:
        return value if math.isfinite(value) else ["float", struct.pack(">d", value).hex()]
    if kind is tuple:
        return ["tuple", _encode_items(graph, value, where)]
    if reference := graph.reference_to(value):
        if graph.nodes[reference[1]]["kind"] == "array":
            graph.tensors.pop(graph.nodes[reference[1]]["name"], None)
        return reference
    try:
        return _encode_object(graph, value, where)
    except CannotTravelError as error:
        missing = graph.refuse(where, str(error))
        if reference := graph.reference_to(value):
            graph.nodes[reference[1]] = {"kind": "same", "value": missing}
        return missing


def encode_tensor(graph: Graph, array: Array, name: str) -> Encoded:
    """An array that is an argument. Its values count only if the kernel has another way to it."""
    __tracebackhide__ = True
    if reference := graph.reference_to(array):
        return reference
    reference = encode(graph, array, name)
    graph.tensors[graph.nodes[reference[1]]["name"]] = None
    return reference


def encode_kernel(graph: Graph, kernel: Kernel) -> dict[str, Encoded]:
    __tracebackhide__ = True
    record = {
        "function": encode(graph, kernel.function, kernel.name),
        "lnc": kernel.lnc,
        "legacy": kernel.legacy,
        "grid": encode(graph, kernel.grid, f"the grid of {kernel.name}"),
    }
    if kernel.ranks:
        record["ranks"] = kernel.ranks
    if kernel.directives:
        record["directives"] = [
            [
                name,
                encode(graph, args, f"{kernel.name}.{name}(...)"),
                {
                    key: encode(graph, each, f"{key}= of {kernel.name}")
                    for key, each in named.items()
                },
            ]
            for name, args, named in kernel.directives
        ]
    return record


def _encode_items(graph: Graph, items: Any, where: str) -> list[Encoded]:
    __tracebackhide__ = True
    return [
        item if type(item) in _AS_THEY_ARE else encode(graph, item, f"{where}[{index}]")
        for index, item in enumerate(items)
    ]


def _encode_object(graph: Graph, value: Any, where: str) -> Encoded:
    __tracebackhide__ = True
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return _encode_array(graph, value, value, where)
    if issubclass(kind, ModuleType):
        return pack_module(graph, value, USED_WHOLE, where)
    if name := COMMON_NAMES.get(id(value)) or nki_names.get(value):
        graph.mentions.add(name[1])
        return ["name", *name]
    if kind is FunctionType and travels_as_source(value.__globals__):
        return pack_function(graph, value)
    if kind in (list, set, frozenset) or kind in _MAPPINGS:
        return _encode_container(graph, value, where)
    if kind is bytes:
        return ["bytes", value.hex()]
    if issubclass(kind, enum.Enum):
        owner = encode(graph, kind, where)
        name_in_class = value._name_
        if name_in_class in kind.__members__:
            return ["member", owner, name_in_class]
        return ["flags", owner, value._value_]
    if issubclass(kind, type):
        if is_users_class(value):
            return pack_class(graph, value)
    elif is_users_class(kind):
        return pack_instance(graph, value, where)
    return _encode_numpy(value) or _encode_library_object(graph, value, where)


def _encode_array(graph: Graph, identity: object, array: Array, where: str) -> Encoded:
    if not is_numeric(array.dtype) and (array.dtype.kind != "V" or array.dtype.names):
        raise CannotTravelError(f"is an array of {array.dtype}, which is not a numeric type")
    if type(array).__name__ == "MaskedArray":
        raise CannotTravelError("is a masked array")
    reference, node = graph.add(identity, "array")
    name = where if where not in graph.arrays else f"{where}#{reference[1]}"
    graph.arrays[name] = np.asarray(array)
    node.update(name=name, shape=list(array.shape), dtype=dtype_name(array.dtype))
    return reference


def _encode_container(graph: Graph, value: Any, where: str) -> Encoded:
    __tracebackhide__ = True
    reference, node = graph.add(value, type(value).__name__)
    if isinstance(value, dict):
        if isinstance(value, collections.defaultdict):
            node["factory"] = encode(graph, value.default_factory, f"{where}.default_factory")
        node["items"] = [
            [encode(graph, key, f"a key of {where}"), encode(graph, item, item_name(where, key))]
            for key, item in value.items()
        ]
    else:
        # A set's order differs from process to process.
        items = value if isinstance(value, list) else sorted(value, key=repr)
        node["items"] = _encode_items(graph, items, where)
    return reference


def item_name(where: str, key: object) -> str:
    # Arrays are known by this name, which must hold no address.
    return f"{where}[{key!r}]" if type(key) in _AS_THEY_ARE else f"{where}[...]"


def _encode_numpy(value: Any) -> Encoded | None:
    kind = type(value)
    if issubclass(kind, np.generic) and is_numeric(value.dtype):
        return ["scalar", dtype_name(value.dtype), value.tobytes().hex()]
    if issubclass(kind, np.str_):
        return ["text", str(value)]
    if issubclass(kind, np.dtype) and is_numeric(value):
        return ["dtype", dtype_name(value)]
    if value is np.bool_:  # which NumPy 1 and 2 name differently
        return ["name", "numpy", "bool_"]
    return None


def _encode_library_object(graph: Graph, value: Any, where: str) -> Encoded:
    __tracebackhide__ = True
    if kernel := as_jitted(value):
        reference, node = graph.add(value, "jit")
        node.update(encode_kernel(graph, kernel))
        return reference
    if is_torch_tensor(value):
        return _encode_array(graph, value, to_numpy(value), where)
    recipe = recipe_for(value)
    # `random.randint` is a bound method, but it has a name and its object does not.
    if (recipe is None or type(value) is MethodType) and (name := _name_of(value)):
        graph.use_library(".".join(name), where)
        return ["name", *name]
    if recipe:
        return _encode_recipe(graph, value, recipe, where)
    if type(value) is BuiltinMethodType and value.__self__ is not None:
        return ["attribute", encode(graph, value.__self__, where), value.__name__]
    if type(value) is FunctionType:
        return _encode_library_kernel(graph, value, where)
    if isinstance(value, type):
        raise CannotTravelError(f"is the class {value.__qualname__}, which has no public name")
    raise CannotTravelError(f"is a {_type_name(type(value))}")


def as_jitted(value: object) -> Kernel | None:
    is_nki_object = belongs_to_nki(value) and not isinstance(value, type | FunctionType)
    if not callable(value) or not (is_nki_object or maker_of(value)):
        return None
    try:
        kernel = resolve_kernel(value)
    except NkiSetupError:
        return None
    return None if kernel.function is value else kernel


def _name_of(value: object) -> Name | None:
    name = nki_names.search(value) if belongs_to_nki(value) else None
    name = name or library_name(value)
    # The emulator's insides have no counterpart in the SDK.
    return None if name and name[0].startswith(f"{OWN_PACKAGE}.emulator") else name


def _encode_recipe(graph: Graph, value: object, recipe: Recipe, where: str) -> Encoded:
    __tracebackhide__ = True
    reference, node = graph.add(value, "call")
    node["make"] = encode(graph, recipe.make, where)
    node["args"] = [encode(graph, each, where) for each in recipe.args]
    for key, named in (("kwargs", recipe.kwargs), ("attributes", recipe.attributes)):
        node[key] = {name: encode(graph, each, f"{where}.{name}") for name, each in named.items()}
    return reference


def _encode_library_kernel(graph: Graph, function: FunctionType, where: str) -> Encoded:
    """The function inside a kernel that the SDK ships, whose name leads to the jitted form."""
    name = (function.__module__, function.__qualname__)
    kernel = as_jitted(follow_path(sys.modules.get(name[0]), name[1]))
    if kernel is None or kernel.function is not function:
        home = package_of(function.__globals__.get("__name__"))
        raise CannotTravelError(f"is a function that {home} made, which has no public name")
    graph.use_library(".".join(name), where)
    return ["unjitted", ["name", *name]]


def _type_name(kind: type) -> str:
    module = kind.__module__.lstrip("_")
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"
