"""The names under which NKI and libraries publish their objects."""

import enum
import sys
from types import FunctionType, ModuleType

from pytest_nki.core.user_code import NKI_PACKAGES
from pytest_nki.transport.origins import (
    implements_nki,
    package_of,
    travels_as_source,
)

Name = tuple[str, str]  # the module, and the dotted path inside it

# By identity. These come up often, and a search for each would be most of the work of packing.
COMMON_NAMES: dict[int, Name] = {
    id(value): (value.__module__, value.__name__)
    for value in (
        *(bool, int, float, str, tuple, list, dict, object),
        *(classmethod, property, staticmethod, enum.Enum),
    )
}


class NkiNames:
    """Maps the objects of whichever ``nki`` is loaded to their best public names."""

    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}
        self._names: dict[int, tuple[Name, object]] = {}
        self._glance: tuple[int, ...] = ()
        self._legacy = False

    def refresh(self, legacy: bool = False) -> None:
        """``legacy`` names what both of our APIs share, such as a dtype, as the legacy one does."""
        if legacy != self._legacy:
            self._legacy = legacy
            self._rebuild()
        glance = (len(sys.modules), *(id(sys.modules.get(name)) for name in NKI_PACKAGES))
        if glance != self._glance:
            self._glance = glance
            if _loaded_modules() != self._modules:
                self._rebuild()

    def get(self, value: object) -> Name | None:
        entry = self._names.get(id(value))
        return entry[0] if entry else None

    def search(self, value: object) -> Name | None:
        """Like ``get``, for an object that a module may have made since the last look."""
        self._rebuild()
        return self.get(value)

    def _rebuild(self) -> None:
        self._modules = _loaded_modules()
        ranked = [
            ((0, name.count("."), 0), (name, ""), each) for name, each in self._modules.items()
        ]
        ranked += [
            (
                (1, _rank(module_name, self._legacy), _is_alias(value, name)),
                (module_name, name),
                value,
            )
            for module_name, module in self._modules.items()
            for name, value in list(vars(module).items())
            if not name.startswith("_") and belongs_to_nki(value)
        ]
        ranked.sort(key=lambda entry: entry[:2], reverse=True)
        self._names = {id(value): (name, value) for _, name, value in ranked}


def belongs_to_nki(value: object) -> bool:
    if issubclass(type(value), (type, FunctionType)):
        return implements_nki(value.__module__)
    return implements_nki(type(value).__module__)


def _loaded_modules() -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in list(sys.modules.items())
        if name.startswith(NKI_PACKAGES)
        and package_of(name) in NKI_PACKAGES
        and "._" not in name
        and isinstance(module, ModuleType)
    }


def _rank(module_name: str, legacy: bool) -> int:
    """The documented homes first, and the kernel's own API before the other."""
    is_home = module_name.removeprefix("neuronxcc.") in ("nki.language", "nki.isa")
    is_other_api = module_name.startswith("neuronxcc") != legacy
    return (0 if is_home else 1 + module_name.count(".")) + 100 * is_other_api


def _is_alias(value: object, name: str) -> int:
    return int(name not in (getattr(value, "__name__", None), getattr(value, "name", None)))


def library_name(value: object) -> Name | None:
    """Where another interpreter finds this very object in a library, if it can."""
    owner = getattr(value, "__self__", None)
    homes = (getattr(value, "__module__", None), type(value).__module__, type(owner).__module__)
    path = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    for home in (*homes, "numpy", "types"):
        module = sys.modules.get(home) if isinstance(home, str) else None
        if module is None or travels_as_source(vars(module)):
            continue
        if isinstance(path, str) and follow_path(module, path) is value:
            return str(home), path
        for name, candidate in list(vars(module).items()):
            if candidate is value:
                return str(home), name
    return None


def follow_path(start: object, path: str) -> object:
    for name in path.split("."):
        start = start.__dict__.get(name) if hasattr(start, "__dict__") else None
    return start


nki_names = NkiNames()
