"""The table from ``nki``'s module names to the emulator's.

A provided module holds the names in ``__all__`` of each of its sources. A source that is a package
stands for all of its modules, so a new instruction needs no entry here.
"""

import importlib
import pkgutil
from functools import cache
from typing import Any

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.text import did_you_mean
from pytest_nki.emulator import NKI_VERSION

_PACKAGE = "pytest_nki.emulator."
_LEGACY_TABLE = _PACKAGE + "legacy.modules"

MODULES: dict[str, tuple[str, ...]] = {
    "nki": ("jit",),
    "nki.collectives": ("api.collectives",),
    "nki.dtype": ("api.dtypes",),
    "nki.isa": ("isa", "api.target"),
    "nki.isa.constants": ("isa.constants",),
    "nki.language": (
        "language",
        "api.dtypes",
        "api.loops",
        "api.programs",
        "api.tensors",
        "api.tile_size",
    ),
    "nki.language.buffers": ("api.tensors",),
    "nki.language.constants": ("api.dtypes", "api.tile_size"),
    "nki.language.tensor": ("api.tensors",),
    "nki.typing": ("api.typing",),
}


class MissingName(NkiSetupError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` can probe for a newer API."""


@cache
def module_table(top_level: str) -> dict[str, tuple[str, ...]]:
    if top_level == "nki":
        return MODULES
    table: dict[str, tuple[str, ...]] = importlib.import_module(_LEGACY_TABLE).MODULES
    return table


def sources_of(module: str) -> tuple[str, ...] | None:
    return module_table(module.partition(".")[0]).get(module)


def submodules_of(module: str) -> list[str]:
    table = module_table(module.partition(".")[0])
    return [name.rpartition(".")[2] for name in table if name.rpartition(".")[0] == module]


@cache
def names_of(module: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__version__": NKI_VERSION} if module == "nki" else {}
    for source in sources_of(module) or ():
        found = importlib.import_module(_PACKAGE + source)
        children = pkgutil.iter_modules(getattr(found, "__path__", []), found.__name__ + ".")
        for each in (found, *(importlib.import_module(child.name) for child in children)):
            names |= {name: getattr(each, name) for name in getattr(each, "__all__", ())}
    return names


def provided_name(module: str, name: str) -> Any:
    names = names_of(module)
    if name in names:
        return names[name]
    __tracebackhide__ = True
    if name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    raise MissingName(
        Diagnostic.of(
            "not-emulated",
            f"the emulator does not have {module}.{name}{did_you_mean(name, names_of(module))}",
            help=f"it follows NKI {NKI_VERSION}; if your SDK has this name, "
            "use --nki-backend=neuron or --nki-backend=simulator",
        )
    )
