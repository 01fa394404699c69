"""Serves ``nki`` and ``neuronxcc.nki`` from the emulator. Loads nothing until one is imported."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pytest_nki.backends.companions import OF_THE_SDK, children_of, serving
from pytest_nki.core.releases import NAMES

_TOP_LEVEL = ("nki", "neuronxcc")
PROVIDED_PACKAGES = (*_TOP_LEVEL, *children_of("", OF_THE_SDK))
# What a real SDK has below each name, and PyPI's placeholders and stray folders lack.
_SDK_PARTS = {"nki": ("isa", "language"), "neuronxcc": ("nki",)}


class _Provider:
    """Finder and loader in one."""

    def __init__(self) -> None:
        self.users = 0
        self.lock = threading.Lock()
        self.displaced: dict[str, ModuleType] = {}
        # Kept between uses, so that a kernel imported earlier sees the same modules.
        self.modules: dict[str, ModuleType] = {}
        self.release: str | None = None
        self._companions = ExitStack()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _TOP_LEVEL:
            return None
        from pytest_nki.emulator.api.modules import check_module, hold_to, sources_of

        if sources_of(name) is None:
            return None
        hold_to(self.release)
        check_module(name)
        return ModuleSpec(name, self, origin="pytest-nki", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self.modules.get(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        from pytest_nki.emulator.api.modules import has_submodule, provided_name, submodules_of

        name = module.__name__
        if name in self.modules:
            return

        def children() -> list[str]:
            own = [each for each in submodules_of(name) if has_submodule(name, each)]
            return own + children_of(name, OF_THE_SDK)

        def list_names() -> list[str]:
            return sorted({*vars(module), *children()})

        def find_missing(attribute: str) -> Any:
            __tracebackhide__ = True
            if attribute in children():
                return importlib.import_module(f"{name}.{attribute}")
            return provided_name(name, attribute)

        vars(module).update(__getattr__=find_missing, __dir__=list_names)
        _fill(module)
        self.modules[name] = module

    def hold_to(self, release: str | None) -> None:
        self.release = release
        if self.modules:
            from pytest_nki.emulator.api.modules import hold_to

            hold_to(release)
            for module in self.modules.values():
                _fill(module)
            self._show_modules()

    def _show_modules(self) -> None:
        """Put back the modules imported earlier, and hide those that the release lacks."""
        for name, module in self.modules.items():
            parent, _, child = name.rpartition(".")
            span = NAMES.get(".".join(name.split(".")[:2]))
            if span and self.release and not span.covers(self.release):
                vars(self.modules[parent]).pop(child, None)
                if self.users:
                    sys.modules.pop(name, None)
            elif self.users:
                sys.modules[name] = module
                if parent and child not in vars(self.modules[parent]):
                    setattr(self.modules[parent], child, module)

    def install(self) -> None:
        self.displaced = _take_loaded()
        self._show_modules()
        sys.meta_path.insert(0, self)
        self._companions.enter_context(serving(OF_THE_SDK))

    def uninstall(self) -> None:
        self._companions.close()
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        _take_loaded()
        sys.modules.update(self.displaced)


_provider = _Provider()


def _fill(module: ModuleType) -> None:
    from pytest_nki.emulator.api.modules import names_of

    names = names_of(module.__name__)
    for earlier in set(vars(module).get("__all__", ())) - names.keys():
        vars(module).pop(earlier, None)
    vars(module).update(names, __all__=[each for each in names if not each.startswith("_")])


def _take_loaded() -> dict[str, ModuleType]:
    if not any(name in sys.modules for name in _TOP_LEVEL):
        return {}
    names = [name for name in sys.modules if name.partition(".")[0] in _TOP_LEVEL]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def provided_modules(even_over_sdk: bool = False) -> Iterator[None]:
    """Serve the modules until the outermost use ends, unless that would shadow an SDK."""
    if not even_over_sdk and sdk_installed():
        yield
        return
    with _provider.lock:
        _provider.users += 1
        if _provider.users == 1:
            _provider.install()
    try:
        yield
    finally:
        with _provider.lock:
            _provider.users -= 1
            if _provider.users == 0:
                _provider.uninstall()


@contextmanager
def held_to(release: str | None) -> Iterator[None]:
    """Give the provided modules the names of one NKI release, or with None those of them all."""
    before = _provider.release
    if release != before:
        _provider.hold_to(release)
    try:
        yield
    finally:
        if _provider.release != before:
            _provider.hold_to(before)


def sdk_installed() -> bool:
    """Whether this interpreter has AWS's ``nki`` or ``neuronxcc.nki``. Imports neither.

    False while ours are served, since those are what an import then finds.
    """
    return not _provider.users and any(
        _has_module(folder, part)
        for name, parts in _SDK_PARTS.items()
        for folder in _package_folders(name)
        for part in parts
    )


def _package_folders(name: str) -> Sequence[str]:
    for finder in sys.meta_path:
        if type(finder).__name__ != _Provider.__name__ and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, None)
            if spec is not None:
                # A folder with no __init__.py, such as a project's own nki/, is no SDK.
                return (spec.submodule_search_locations or ()) if spec.origin else ()
    return ()


def _has_module(folder: str, name: str) -> bool:
    try:
        return any(entry.partition(".")[0] == name for entry in os.listdir(folder))
    except OSError:
        return False
