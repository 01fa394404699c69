"""Packs a call again, with the kernel and its helpers as they were at a git revision."""

import contextlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.revision import Revision
from pytest_nki.core.user_code import is_installed
from pytest_nki.transport.current_source import ImportingRebuilder, import_module
from pytest_nki.transport.definitions import split_lines
from pytest_nki.transport.origins import is_users_module
from pytest_nki.transport.packed import Node, PackedCall
from pytest_nki.transport.packing import pack_call
from pytest_nki.transport.unpacking import build_call, rebuilding

# The global of an old module that holds the name under which its text is known.
_TEXT_NAME = "__nki_old_source__"


def pack_at_revision(
    packed: PackedCall, revision: Revision, old_root: Path, root: Path
) -> PackedCall:
    """The same arguments for the old code, or a set-up error that says why there is none.

    ``old_root`` is where the project stood when the call was packed, and ``root`` where it is now.
    """
    with rebuilding(packed):
        rebuilder = _OldRebuilder(packed, revision, old_root, root)
        folders = [str(root / each) for each in rebuilder.import_folders(old_root)]
        with _OldModules(revision, rebuilder.paths, folders).in_place_of_current():
            call = build_call(rebuilder)
            return pack_call(call.kernel, call.args, call.kwargs)


class _OldRebuilder(ImportingRebuilder):
    def __init__(self, packed: PackedCall, revision: Revision, old_root: Path, root: Path) -> None:
        super().__init__(packed)
        self._revision = revision
        self.paths: dict[str, str] = {}
        for number in self.numbers_of("module"):
            if path := self.place_of(number)["path"]:
                inside = Path(path).is_relative_to(old_root)
                moved = root / Path(path).relative_to(old_root) if inside else path
                self.paths[self.nodes[number]["name"]] = str(moved)

    def build_module(self, number: int, node: Node) -> ModuleType:
        name, revision = node["name"], self._revision
        path = self.paths.get(name, "")
        if _is_versioned(name, path, revision) and not revision.has_file(path):
            raise setup_error("bad-argument", f"{display_path(path)} did not exist")
        return import_module(name)

    def file_of(self, module: ModuleType) -> str:
        return str(vars(module).get(_TEXT_NAME) or module.__file__)

    def absent(self, name: str, module: ModuleType) -> NkiSetupError:
        path = display_path(str(module.__file__))
        return setup_error("bad-argument", f"{name} did not exist in {path}")


class _OldModules:
    """A finder and loader in one. It reads from git, so no file is written, not even a .pyc."""

    def __init__(self, revision: Revision, paths: dict[str, str], folders: list[str]) -> None:
        self._revision = revision
        self._paths = dict(paths)
        self._folders = folders

    @contextlib.contextmanager
    def in_place_of_current(self) -> Iterator[None]:
        current = self._take_loaded()
        for name, module in current.items():
            if path := vars(module).get("__file__"):
                self._paths.setdefault(name, path)
        search_path = sys.path[:]
        sys.path[:0] = self._folders
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.path[:] = search_path
            self._take_loaded()
            sys.modules.update(current)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        known = self._paths.get(name)
        if known and self._has(name, known):
            return self._spec(name, known)
        for folder in sys.path if path is None else path:
            stem = os.path.join(os.path.abspath(folder), name.rpartition(".")[2])
            for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                if self._has(name, file):
                    return self._spec(name, file)
            today = PathFinder.find_spec(name, [folder]) if path is None else None
            if today and today.origin and not _is_versioned(name, today.origin, self._revision):
                return None
            if _is_versioned(name, stem, self._revision) and self._revision.has_folder(stem):
                namespace = ModuleSpec(name, None, is_package=True)
                namespace.submodule_search_locations = [stem]
                return namespace
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """The default will do."""

    def exec_module(self, module: ModuleType) -> None:
        path = str(module.__file__)
        text = importlib.util.decode_source(self._revision.read(path))
        name = vars(module)[_TEXT_NAME] = f"{path}@{self._revision.short}"
        # With no time stamp, linecache never looks for the file.
        linecache.cache[name] = (len(text), None, split_lines(text), name)
        exec(compile(text, name, "exec", dont_inherit=True), vars(module))

    def _has(self, name: str, path: str) -> bool:
        return _is_versioned(name, path, self._revision) and self._revision.has_file(path)

    def _spec(self, name: str, path: str) -> ModuleSpec | None:
        is_package = os.path.basename(path) == "__init__.py"
        return importlib.util.spec_from_file_location(
            name,
            path,
            loader=self,  # type: ignore[arg-type]
            submodule_search_locations=[os.path.dirname(path)] if is_package else None,
        )

    def _take_loaded(self) -> dict[str, ModuleType]:
        names = [
            name
            for name, module in list(sys.modules.items())
            if name != "__main__" and _is_versioned(name, _location_of(module), self._revision)
        ]
        return {name: sys.modules.pop(name) for name in names}


def _location_of(module: object) -> str:
    namespace = getattr(module, "__dict__", {})
    if location := namespace.get("__file__"):
        return str(location)
    # A namespace package's path looks its parent up, which may be gone.
    with contextlib.suppress(KeyError, TypeError):
        return str(next(iter(namespace.get("__path__") or ()), ""))
    return ""


def _is_versioned(name: str, path: str, revision: Revision) -> bool:
    """Whether the module is the project's own, and not that of an environment in its folder."""
    return (
        os.path.isabs(path)
        and not is_installed(path)
        and is_users_module(name, path)
        and revision.inner_path(path) is not None
    )
