"""The text of each stub file. Classes are declared once, in a module that the others share."""

import dataclasses
import dis
import enum
import functools
import inspect
import keyword
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from pytest_nki.cli.stubbing.annotations import ANY, Annotations, classes_in, hints_of
from pytest_nki.emulator.api.legacy.tile import Tile
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.memory.view import View

_SHARED_MODULE = "nki._types"
_IMPORTS = """\
import builtins
import collections.abc
import contextlib
import enum
from typing import Any, Literal, overload
"""
# A launch takes arrays where the function takes tensors, so the function's own types do not carry.
_KERNEL = """\
class Kernel:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __getitem__(self, lnc: Any) -> Kernel: ...
    def __getattr__(self, name: str) -> Any: ...
"""
_DECORATOR = """\
@overload
def {name}({first}: collections.abc.Callable[..., Any], **options: Any) -> _types.Kernel: ...
@overload
def {name}(**options: Any) -> collections.abc.Callable[[Any], _types.Kernel]: ...\
"""
_DECORATORS = {"baremetal", "benchmark", "jit", "profile", "trace"}
_UNDECLARED_METHODS = {"__new__", "__repr__", "__reduce__", "__deepcopy__", "__init_subclass__"}


def stubs_of(modules: Iterable[ModuleType]) -> dict[str, str]:
    """The stub of each module, by the module's name."""
    members = {
        module.__name__: {
            name: getattr(module, name)
            for name in dir(module)
            if (name == "__version__" or not name.startswith("_")) and not keyword.iskeyword(name)
        }
        for module in modules
    }
    classes = _names_of_classes(value for each in members.values() for value in each.values())
    inside = Annotations(classes)
    qualified = {each: f"_types.{name}" for each, name in classes.items()}
    declared = [line for each, name in classes.items() for line in _class(each, name, inside)]
    stubs = {_SHARED_MODULE: [_IMPORTS, _KERNEL, *declared]}
    for module, values in members.items():
        # Our code has several classes for what a kernel sees as one: its API's tensor.
        tensor = qualified[Tile if module.startswith("neuronxcc") else NkiTensor]
        outside = Annotations(qualified | dict.fromkeys((NkiTensor, Operand, View), tensor))
        lines = (line for name, value in values.items() for line in _member(name, value, outside))
        stubs[module] = [_IMPORTS, "from nki import _types\n", *lines]
    return {module: "\n".join(lines) + "\n" for module, lines in stubs.items()}


def _names_of_classes(values: Iterable[Any]) -> dict[type, str]:
    """Our classes that are published, have a published instance, or are in a function's hints."""
    found: list[type] = []
    for value in values:
        if inspect.isfunction(value):
            found += classes_in(list(hints_of(value).values()))
        else:
            found.append(value if isinstance(value, type) else type(value))
    names: dict[type, str] = {}
    for each in dict.fromkeys(base for kind in found for base in reversed(kind.__mro__)):
        if each.__module__.partition(".")[0] == "pytest_nki" and each is not Operand:
            name = each.__name__.lstrip("_")
            while name in ("Kernel", *names.values()):
                name += "_"
            names[each] = name
    return names


def _member(name: str, value: Any, annotations: Annotations) -> Iterator[str]:
    if isinstance(value, ModuleType):
        yield f"from . import {name} as {name}"
    elif isinstance(value, type) and hasattr(value, "__class_getitem__"):
        yield f"{name} = Any"  # nki.typing's annotations, which any tensor meets
    elif isinstance(value, type) and annotations.of(value) != ANY:
        yield f"{name} = {annotations.of(value)}"
    elif inspect.isfunction(value) and name in _DECORATORS:
        yield _DECORATOR.format(name=name, first=next(iter(inspect.signature(value).parameters)))
    elif inspect.isfunction(value):
        yield _function(name, value, annotations.signature(value))
    else:
        yield f"{name}: {ANY if isinstance(value, type) else annotations.of(type(value))}"


def _function(name: str, function: Any, signature: str) -> str:
    return f"def {name}{signature}:\n{textwrap.indent(_docstring(function) or '...', '    ')}"


def _docstring(owner: Any) -> str:
    text = inspect.cleandoc(owner.__doc__ or "").replace("\\", "\\\\").replace('"', '\\"')
    return text and f'"""{text}"""'


def _class(kind: type, name: str, annotations: Annotations) -> Iterator[str]:
    bases = [annotations.of(base) for base in kind.__bases__ if base is not object]
    if issubclass(kind, enum.Enum):
        body = [f"{key} = {each.value!r}" for key, each in kind.__members__.items()]
    else:
        attributes = _attributes(kind)
        body = [f"{key}: {annotations.of(hint)}" for key, hint in attributes.items()]
        body += _methods(kind, attributes, annotations)
    yield f"class {name}({', '.join(bases)}):"
    yield textwrap.indent("\n".join(filter(None, [_docstring(kind), *body])) or "...", "    ")


def _attributes(kind: type) -> Mapping[str, Any]:
    members = vars(kind)
    hints: dict[str, Any] = {}
    if inspect.isfunction(initializer := members.get("__init__")):
        stores = (x for x in dis.get_instructions(initializer) if x.opname == "STORE_ATTR")
        hints |= {each.argval: Any for each in stores}
    for name, value in members.items():
        if isinstance(value, property):
            hints[name] = hints_of(value.fget)["return"] if inspect.isfunction(value.fget) else Any
        elif isinstance(value, functools.cached_property):
            hints[name] = hints_of(value.func)["return"]
        elif not inspect.isfunction(value):
            hints[name] = type(value) if type(value) in (int, float, str) else Any
    return {name: hint for name, hint in (hints | hints_of(kind)).items() if name[0] != "_"}


def _methods(kind: type, attributes: Mapping[str, Any], annotations: Annotations) -> Iterator[str]:
    for name, value in vars(kind).items():
        is_private = name.startswith("_") and not name.endswith("__")
        if is_private or name in attributes or name in _UNDECLARED_METHODS:
            continue
        if name == "__init__" and dataclasses.is_dataclass(kind):
            yield "def __init__(self, *args: Any, **kwargs: Any) -> None: ..."
        elif inspect.isfunction(value):
            yield _function(name, value, annotations.signature(value, is_method=True))
