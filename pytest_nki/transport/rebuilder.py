"""Turns a manifest's nodes back into objects."""

import builtins
import collections
import contextlib
import functools
import importlib
import struct
import sys
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pytest_nki.core.directives import Directive, decorate
from pytest_nki.core.dtypes import dtype_named
from pytest_nki.core.kernel import Kernel, resolve_kernel
from pytest_nki.transport.definitions import Definition, compile_definition, split_lines
from pytest_nki.transport.missing import Missing
from pytest_nki.transport.origins import REBUILT_MARK
from pytest_nki.transport.packed import Encoded, Node, PackedCall
from pytest_nki.transport.rebuild_classes import class_shell, fill_class

_CONTAINERS: dict[str, Callable[[], Any]] = {
    "list": list,
    "set": set,
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "defaultdict": collections.defaultdict,
}


class Rebuilder:
    def __init__(self, packed: PackedCall) -> None:
        self.manifest = packed.manifest
        self.nodes: list[Node] = packed.manifest["nodes"]
        self.lines = [split_lines(file["text"]) for file in packed.manifest["files"]]
        self._arrays = packed.arrays
        self.built: dict[int, Any] = {}
        self._unfilled_classes: dict[int, tuple[type, Node]] = {}
        self._last_steps: list[Callable[[], None]] = []

    def numbers_of(self, kind: str) -> list[int]:
        return [number for number, node in enumerate(self.nodes) if node["kind"] == kind]

    def place_of(self, number: int) -> dict[str, Any]:
        return dict(self.manifest["places"][str(number)])

    def modules_by_name(self) -> dict[str, ModuleType]:
        modules = [(self.nodes[number], self.node(number)) for number in self.numbers_of("module")]
        by_name = {node["name"]: module for node, module in modules if node["name"] != "__main__"}
        return by_name | {name: module for node, module in modules for name in node["imported_as"]}

    def build_all(self) -> None:
        """Until this has run, functions lack their globals and closures."""
        for name in self.manifest["submodules"]:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        for number in self.numbers_of("class"):
            self.node(number)
        for shell, _ in list(self._unfilled_classes.values()):
            self.fill_class(shell)
        for number in range(len(self.nodes)):
            self.node(number)
        for number in self.numbers_of("module"):
            vars(self.node(number)).update(self._decode_each(self.nodes[number]["names"]))
        for number in self.numbers_of("cell"):
            if "value" in self.nodes[number]:
                self.node(number).cell_contents = self.decode(self.nodes[number]["value"])

    def finish(self) -> None:
        for step in self._last_steps:
            step()

    def decode(self, value: Encoded) -> Any:
        match value:
            case ["node", number]:
                return self.node(number)
            case ["tuple", items]:
                return tuple(map(self.decode, items))
            case ["name", module, path]:
                return _find(module, path)
            case ["member", owner, name]:
                return self._member(self.decode(owner), name)
            case ["flags", owner, bits]:
                return self.decode(owner)(bits)
            case ["attribute", owner, name]:
                return getattr(self.decode(owner), name)
            case ["unjitted", jitted]:
                return resolve_kernel(self.decode(jitted)).function
            case ["float", bits]:
                return struct.unpack(">d", bytes.fromhex(bits))[0]
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["text", text]:
                return np.str_(text)
            case ["scalar", dtype, digits]:
                return np.frombuffer(bytes.fromhex(digits), dtype_named(dtype))[0]
            case ["dtype", name]:
                return dtype_named(name)
            case ["missing", message]:
                return Missing(message)
            case list() | dict():
                raise ValueError(f"{value!r:.60} is no value")
        return value

    def kernel(self, record: Node) -> Kernel:
        function, grid = self.decode(record["function"]), self.decode(record["grid"])
        directives = tuple(
            Directive(name, self.decode(args), self._decode_each(kwargs))
            for name, args, kwargs in record.get("directives", ())
        )
        ranks = record.get("ranks", 0)
        kernel = Kernel(function, record["lnc"], record["legacy"], grid, directives, ranks)
        # Folders kept by the first release have this decorator as a mark on the function.
        if type(function) is FunctionType and hasattr(function, "_nki_force_auto_alloc"):
            return kernel.directed("force_auto_alloc")
        return kernel

    def node(self, number: int) -> Any:
        if number not in self.built:
            node = self.nodes[number]
            kind = "container" if node["kind"] in _CONTAINERS else node["kind"]
            built = getattr(self, f"build_{kind}")(number, node)
            # In a cycle, the inner visit has finished first, and its object is already in use.
            self.built.setdefault(number, built)
        return self.built[number]

    def build_module(self, number: int, node: Node) -> ModuleType:
        module = ModuleType(node["name"])
        namespace = vars(module)
        namespace |= {"__package__": node["package"], "__builtins__": builtins, REBUILT_MARK: True}
        if path := self.place_of(number)["path"]:
            module.__file__ = path
        if node["is_package"]:
            module.__path__ = []
        return module

    def build_cell(self, number: int, node: Node) -> CellType:
        return CellType()

    def build_same(self, number: int, node: Node) -> Any:
        return self.decode(node["value"])

    def build_array(self, number: int, node: Node) -> Any:
        return self._arrays[node["name"]]

    def source_of(self, number: int) -> tuple[Definition, str, list[str]]:
        place = self.place_of(number)
        file = place.pop("file")
        return Definition(**place), self.manifest["files"][file]["path"], self.lines[file]

    def build_function(self, number: int, node: Node) -> Any:
        definition, path, lines = self.source_of(number)
        code = compile_definition(
            definition,
            definition.parse(lines),
            path,
            node["cells"],
            optimize=self.manifest["optimize"],
        )
        cells = [self.decode(node["cells"].get(name)) or CellType() for name in code.co_freevars]
        namespace = vars(self.decode(node["module"]))
        function = FunctionType(code, namespace, node["name"], None, tuple(cells))
        self.built[number] = function
        function.__qualname__ = node["qualname"]
        function.__defaults__ = self.decode(node["defaults"])
        function.__kwdefaults__ = self._decode_each(node["keyword_defaults"]) or None
        annotations = self._decode_each(node["annotations"])
        function.__annotations__ = {k: v for k, v in annotations.items() if type(v) is not Missing}
        vars(function).update(self._decode_each(node["attributes"]))
        return function

    def build_jit(self, number: int, node: Node) -> Any:
        kernel = self.kernel(node)
        jit = _find("neuronxcc.nki" if kernel.legacy else "nki", "jit")
        jitted = decorate(kernel.function, kernel.directives, jit)
        if kernel.grid:
            return jitted[kernel.grid]
        return jitted if kernel.lnc is None else jitted[kernel.lnc]

    def build_class(self, number: int, node: Node) -> Any:
        shell = class_shell(node, self.place_of(number)["first_line"], self.decode)
        self._unfilled_classes[id(shell)] = (shell, node)
        return shell

    def build_instance(self, number: int, node: Node) -> Any:
        kind = self.decode(node["class"])
        if type(kind) is Missing:
            return kind
        if "content" not in node:
            instance = object.__new__(kind)
        else:
            content = self.decode(node["content"])
            storage = type(content)
            instance = storage.__new__(kind, content)
            if storage in (list, dict):
                self._last_steps.append(functools.partial(storage.__init__, instance, content))
        self.built[number] = instance
        slots = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
        for name, value in self._decode_each(node["state"]).items():
            if name in slots:
                object.__setattr__(instance, name, value)
            else:
                vars(instance)[name] = value
        self.fill_class(kind)  # the instance may be hashed next
        return instance

    def build_container(self, number: int, node: Node) -> Any:
        container = self.built[number] = _CONTAINERS[node["kind"]]()
        if "factory" in node:
            container.default_factory = self.decode(node["factory"])
        if isinstance(container, list):
            container.extend(map(self.decode, node["items"]))
            return container
        if isinstance(container, set):
            items = list(map(self.decode, node["items"]))
        else:
            items = [(self.decode(key), self.decode(item)) for key, item in node["items"]]
        try:
            container.update(items)
        except NameError:  # a key's own __hash__ needs globals, which come later
            self._last_steps.append(functools.partial(container.update, items))
        return container

    def build_frozenset(self, number: int, node: Node) -> frozenset[Any]:
        return frozenset(map(self.decode, node["items"]))

    def build_call(self, number: int, node: Node) -> Any:
        make = self.decode(node["make"])
        if type(make) is Missing:
            return make
        made = make(*map(self.decode, node["args"]), **self._decode_each(node["kwargs"]))
        made = self.built.setdefault(number, made)
        for name, value in self._decode_each(node["attributes"]).items():
            setattr(made, name, value)
        return made

    def _decode_each(self, values: dict[str, Encoded]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in values.items()}

    def fill_class(self, kind: type) -> None:
        for base in reversed(kind.__mro__):
            if unfilled := self._unfilled_classes.pop(id(base), None):
                fill_class(*unfilled, self.decode)

    def _member(self, owner: Any, name: str) -> Any:
        if type(owner) is Missing:
            return owner
        member = getattr(owner, "__members__", {}).get(name, getattr(owner, name, None))
        return Missing(f"{owner.__name__} has no member {name} here") if member is None else member


def _find(module_name: str, path: str) -> Any:
    try:
        module = importlib.import_module(module_name)
        return functools.reduce(getattr, path.split("."), module) if path else module
    except Exception as error:  # a library may fail to load in any way, and may never be used
        dotted = f"{module_name}.{path}".rstrip(".")
        cause = str(error).partition("\n")[0]
        return Missing(f"the kernel uses {dotted}, which {sys.executable} lacks ({cause})")
