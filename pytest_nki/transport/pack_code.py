"""Packs functions, and as much of each module as they reach."""

import builtins
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Mapping
from types import CellType, FunctionType, ModuleType
from typing import Any

from pytest_nki.core.user_code import NKI_PACKAGES
from pytest_nki.transport import purity
from pytest_nki.transport.function_source import source_of
from pytest_nki.transport.graph import Graph
from pytest_nki.transport.origins import (
    is_users_module,
    package_of,
    travels_as_source,
)
from pytest_nki.transport.packed import Encoded, Node
from pytest_nki.transport.patches import PATCH_ADVICE, patched_name
from pytest_nki.transport.public_names import COMMON_NAMES, nki_names
from pytest_nki.transport.reach import USED_WHOLE, Chains, Import, Reach

_PLAIN = (bool, int, float, str, type(None))
_ABSENT = object()


def pack_function(graph: Graph, function: FunctionType) -> Encoded:
    source, name = source_of(function), function.__qualname__
    reference, node = graph.add(function, "function")
    graph.place(reference, source.file, source.place)
    if not source.proven:
        graph.doubt(f"an import hook changed the code of {name}")
    node.update(
        name=function.__name__,
        qualname=name,
        source=source.digest,
        module=module_node(graph, function.__globals__)[0],
        defaults=None,
        keyword_defaults={},
        annotations=_pack_annotations(function),
        cells={},
        attributes={},
    )

    def fill() -> None:
        __tracebackhide__ = True
        if function.__defaults__:
            node["defaults"] = graph.encode(function.__defaults__, f"{name}.__defaults__")
        for key, value in (function.__kwdefaults__ or {}).items():
            node["keyword_defaults"][key] = graph.encode(value, f"{key}, a default of {name}")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for key, chains in source.reach.free_names.items():
            node["cells"][key] = _pack_cell(graph, cells[key], chains, f"{name}.<closure>.{key}")
        _follow(graph, function.__globals__, source.reach, name)

    # Deferred, so that a long chain of calls costs no stack.
    graph.work.append(fill)
    if attributes := vars(function):
        graph.mentions.add("__wrapped__")  # it matters although none of the user's code names it
        own = {key: each for key, each in attributes.items() if key != "__nki_kernel__"}
        graph.offer(own, node["attributes"], name)
    return reference


def _pack_annotations(function: FunctionType) -> dict[str, Encoded]:
    try:
        annotations = function.__annotations__
    except NameError:  # from Python 3.14 they are evaluated now
        return {}
    return {name: kept for name, each in annotations.items() if (kept := simple_annotation(each))}


def simple_annotation(value: object) -> Encoded | None:
    """Only those that NKI may read. The others would drag in modules that no kernel needs."""
    if type(value) is str:
        return value
    name = COMMON_NAMES.get(id(value)) or nki_names.get(value)
    return name and ["name", *name]


def module_node(graph: Graph, namespace: Mapping[str, Any]) -> tuple[Encoded, Node]:
    """A function knows its module only by the globals, so those identify it."""
    if id(namespace) not in graph.modules:
        reference, node = graph.modules[id(namespace)] = graph.add((namespace,), "module")
        node.update(
            name=str(namespace.get("__name__")),
            package=namespace.get("__package__"),
            is_package="__path__" in namespace,
            imported_as=[],
            names={},
        )
        graph.place(reference, None, {"path": namespace.get("__file__")})
    return graph.modules[id(namespace)]


def pack_module(graph: Graph, module: ModuleType, chains: Chains, where: str) -> Encoded:
    """Pack what ``chains`` use of the module. It may be called again with other chains."""
    __tracebackhide__ = True
    namespace = vars(module)
    public = nki_names.get(module)
    if public or not travels_as_source(namespace):
        name = public[0] if public else module.__name__
        _use_library(graph, name, chains, where)
        return ["name", name, ""]
    reference, _ = module_node(graph, namespace)
    for chain in chains:
        if not chain or chain[0] in ("__dict__", "__getattribute__"):
            _offer_whole(graph, namespace)
        elif (value := getattr(module, chain[0], _ABSENT)) is not _ABSENT:
            _bind(graph, namespace, chain[0], value, (chain[1:],), where)
    return reference


def _follow(graph: Graph, namespace: dict[str, Any], reach: Reach, where: str) -> None:
    __tracebackhide__ = True
    graph.mentions |= reach.mentions
    for attribute in sorted(reach.mentions & purity.INTROSPECTIVE_ATTRIBUTES):
        graph.doubt(f"{where} uses {attribute}")
        graph.wants_every_member = True
    bound = module_node(graph, namespace)[1]["names"]
    for name, chains in reach.global_names.items():
        if name in bound and not isinstance(namespace.get(name), ModuleType):
            continue
        if name == "__builtins__":
            graph.use_library("builtins", where)
        elif name in namespace:
            _bind(graph, namespace, name, namespace[name], chains, where)
        elif chains and name in vars(builtins):
            graph.use_library(f"builtins.{name}", where)
            graph.wants_every_member |= name == "vars"
    for statement in reach.imports:
        _follow_import(graph, namespace, statement, where)
    # A compiler that parses the source looks these up, although Python has no more use for them.
    for name in reach.header_names:
        value = namespace.get(name, _ABSENT)
        if name not in bound and (type(value) in _PLAIN or nki_names.get(value)):
            _bind(graph, namespace, name, value, (), where)
    if not purity.EVALUATING_WORDS.isdisjoint(reach.global_names) or "modules" in reach.mentions:
        _offer_whole(graph, namespace)


def _bind(
    graph: Graph, namespace: dict[str, Any], name: str, value: Any, chains: Chains, where: str
) -> None:
    __tracebackhide__ = True
    _, node = module_node(graph, namespace)
    if issubclass(type(value), ModuleType):
        node["names"][name] = pack_module(graph, value, chains, where)
    elif name not in node["names"]:
        node["names"][name] = graph.encode(value, f"{node['name']}.{name}")


def _offer_whole(graph: Graph, namespace: dict[str, Any]) -> None:
    if id(namespace) not in graph.whole_modules:
        graph.whole_modules.add(id(namespace))
        _, node = module_node(graph, namespace)
        members = {
            name: value
            for name, value in namespace.items()
            if name.isidentifier() and (not name.startswith("__") or name in ("__all__", "__doc__"))
        }
        graph.offer(members, node["names"], node["name"])
        hook = {name: namespace[name] for name in ("__getattr__",) if name in namespace}
        graph.offer(hook, node["names"], node["name"], demanded=True)


def _pack_cell(graph: Graph, cell: CellType, chains: Chains, where: str) -> Encoded:
    __tracebackhide__ = True
    reference = graph.reference_to(cell) or graph.add(cell, "cell")[0]
    node = graph.nodes[reference[1]]
    try:
        value = cell.cell_contents
    except ValueError:  # not assigned yet
        return reference
    if issubclass(type(value), ModuleType):
        node["value"] = pack_module(graph, value, chains, where)
    elif "value" not in node:
        node["value"] = graph.encode(value, where)
    return reference


def _use_library(graph: Graph, module_name: str, chains: Chains, where: str) -> None:
    is_nki = package_of(module_name) in NKI_PACKAGES
    for chain in chains:
        name, rest = module_name, chain
        while rest and f"{name}.{rest[0]}" in sys.modules:
            name, rest = f"{name}.{rest[0]}", rest[1:]
            graph.submodules.add(name)
        if patched := patched_name(name, rest):
            graph.refuse(patched, "has been patched in this process", PATCH_ADVICE)
        if not is_nki:
            graph.use_library(".".join((name, *rest)), where)
            # A pure module may hold an impure one: `logging.os.environ`.
            inner = getattr(sys.modules.get(name), "__dict__", {}).get(rest[0]) if rest else None
            if isinstance(inner, ModuleType):
                _use_library(graph, inner.__name__, (rest[1:],), where)


def _follow_import(graph: Graph, namespace: dict[str, Any], statement: Import, where: str) -> None:
    """An import inside a function: the user's modules must be there when it runs."""
    __tracebackhide__ = True
    try:
        name = importlib.util.resolve_name(statement.module, namespace.get("__package__"))
        bound = package_of(name) if statement.binds_top_level else name
        if not _is_users(package_of(name)):
            _use_library(graph, bound, statement.chains or USED_WHOLE, where)
            return
        wanted = () if statement.binds_top_level else [each[0] for each in statement.chains if each]
        importlib.__import__(name, fromlist=wanted)
    except Exception as error:  # the kernel may never get to this import, or may catch its failure
        graph.doubt(f"{where} imports {statement.module}, which fails here: {error}")
        return
    parent: dict[str, Any] = {}
    for prefix in itertools.accumulate(name.split("."), "{}.{}".format):
        namespace = vars(sys.modules[prefix])
        reference, node = module_node(graph, namespace)
        node["imported_as"].append(prefix)
        child = prefix.rpartition(".")[2]
        # A package may have rebound the name, to the function that the submodule defines.
        if parent.get(child) is sys.modules[prefix]:
            module_node(graph, parent)[1]["names"][child] = reference
        parent = namespace
    pack_module(graph, sys.modules[bound], statement.chains, where)


def _is_users(package: str) -> bool:
    if package in sys.modules:
        return travels_as_source(vars(sys.modules[package]))
    spec = None if package in NKI_PACKAGES else importlib.util.find_spec(package)
    if spec is None:
        return False
    location = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return is_users_module(package, location)
