"""The names of each module that the emulator provides, from the tables of both APIs."""

from functools import cache
from typing import Any

from pytest_nki.core.releases import NAMES, declared_version
from pytest_nki.emulator.api import versions
from pytest_nki.emulator.api.current_modules import MODULES, Table

_release: str | None = None  # like the modules themselves, it belongs to the whole process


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


def hold_to(release: str | None) -> None:
    """From now on, give the names of this release."""
    global _release
    if release != _release:
        _release = release
        for owner in {name.rpartition(".")[0] for name in NAMES}:
            module, _, name = owner.rpartition(".")
            if (holder := _all_names_of(module).get(name) if module else None) is not None:
                kind = holder if isinstance(holder, type) else type(holder)
                versions.hold_attributes(owner, kind, release)


def check_module(module: str) -> None:
    """Raise ModuleNotFoundError if the release lacks a module that the emulator has."""
    __tracebackhide__ = True
    if not versions.exists(top := ".".join(module.split(".")[:2]), _release):
        raise ModuleNotFoundError(str(versions.missing(top, _release)), name=module)


def names_of(module: str) -> dict[str, Any]:
    return _names_in(module, _release)


@cache
def _names_in(module: str, release: str | None) -> dict[str, Any]:
    home = _home_of(module)
    if home != module:  # so that both paths give one and the same function
        shared = _names_in(home, release)
        names = _all_names_of(module)
        return {
            name: shared.get(name, value) if _all_names_of(home).get(name) is value else value
            for name, value in names.items()
            if versions.exists(f"{home}.{name}", release)
        }
    names = {"__version__": declared_version(release)} if module == "nki" else {}
    return names | {
        name: versions.as_released(f"{module}.{name}", value, release)
        for name, value in _all_names_of(module).items()
        if versions.exists(f"{module}.{name}", release)
    }


@cache
def _all_names_of(module: str) -> dict[str, Any]:
    """A provided module holds the names in ``__all__`` of each of its sources."""
    sources = sources_of(module) or ()
    return {name: getattr(each, name) for each in sources for name in vars(each)["__all__"]}


def _home_of(module: str) -> str:
    """``nki.language`` for ``nki.language.buffers``, which repeats some of its names."""
    return ".".join(module.split(".")[:2]) if module.startswith("nki.") else module


def has_submodule(module: str, name: str) -> bool:
    return name in submodules_of(module) and versions.exists(f"{module}.{name}", _release)


def provided_name(module: str, name: str) -> Any:
    names = names_of(module)
    if name in names:
        return names[name]
    __tracebackhide__ = True
    if name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    raise versions.missing(f"{module}.{name}", _release, names)
