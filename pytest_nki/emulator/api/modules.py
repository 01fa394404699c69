"""The names of each module that the emulator provides, from the tables of both APIs."""

from functools import cache
from typing import Any

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.text import did_you_mean
from pytest_nki.emulator import NKI_VERSION
from pytest_nki.emulator.api.current_modules import MODULES, Table


class MissingName(NkiSetupError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` can probe for a newer API."""


def module_table(top_level: str) -> Table:
    if top_level == "nki":
        return MODULES
    # Loaded on demand, since most runs have no legacy kernel.
    from pytest_nki.emulator.api.legacy import modules

    return modules.MODULES


def sources_of(module: str) -> tuple[object, ...] | None:
    return module_table(module.partition(".")[0]).get(module)


def submodules_of(module: str) -> list[str]:
    table = module_table(module.partition(".")[0])
    return [name.rpartition(".")[2] for name in table if name.rpartition(".")[0] == module]


@cache
def names_of(module: str) -> dict[str, Any]:
    """A provided module holds the names in ``__all__`` of each of its sources."""
    names: dict[str, Any] = {"__version__": NKI_VERSION} if module == "nki" else {}
    for source in sources_of(module) or ():
        names |= {name: getattr(source, name) for name in vars(source)["__all__"]}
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
