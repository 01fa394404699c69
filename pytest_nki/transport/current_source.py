"""Rebuilds a kept call on today's project: kept arguments and closures, but current code."""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.user_code import is_installed
from pytest_nki.transport.definitions import Definition
from pytest_nki.transport.packed import Node, PackedCall
from pytest_nki.transport.public_names import follow_path
from pytest_nki.transport.rebuilder import Rebuilder
from pytest_nki.transport.source_files import read_source
from pytest_nki.transport.unpacking import UnpackedCall, build_call, rebuilding

_ADVICE = "run this in the project's root folder, or use --source=kept"


@contextlib.contextmanager
def unpack_on_current_source(
    packed: PackedCall, old_root: Path, root: Path
) -> Iterator[UnpackedCall]:
    """``old_root`` is where the project stood when the call was packed."""
    search_path = sys.path[:]
    try:
        with rebuilding(packed):
            rebuilder = ImportingRebuilder(packed)
            folders = [str(root / each) for each in rebuilder.import_folders(old_root)]
            sys.path[:0] = dict.fromkeys([*folders, str(root)])
            importlib.invalidate_caches()
            call = build_call(rebuilder)
        yield call
    finally:
        sys.path[:] = search_path


class ImportingRebuilder(Rebuilder):
    """Takes the code from whatever modules an import finds."""

    def import_folders(self, old_root: Path) -> Iterator[Path]:
        """The folders, relative to the root if below it, from which the modules were imported."""
        for number in self.numbers_of("module"):
            node, path = self.nodes[number], self.place_of(number)["path"]
            depth = node["name"].count(".") + node["is_package"]
            if path and depth < len(Path(path).parents):
                folder = Path(path).parents[depth]
                if folder.is_relative_to(old_root):
                    yield folder.relative_to(old_root)
                elif not is_installed(folder):
                    yield folder

    def build_all(self) -> None:
        """Only what the call itself reaches: an edit may have removed old helpers."""

    def node(self, number: int) -> Any:
        built = super().node(number)
        if self.nodes[number]["kind"] == "class":
            self.fill_class(built)
        return built

    def build_module(self, number: int, node: Node) -> ModuleType:
        return import_module(node["name"])

    def build_cell(self, number: int, node: Node) -> Any:
        cell = self.built[number] = super().build_cell(number, node)
        if "value" in node:
            cell.cell_contents = self.decode(node["value"])
        return cell

    def build_class(self, number: int, node: Node) -> Any:
        current = follow_path(import_module(node["module"]), node["qualname"])
        return current if isinstance(current, type) else super().build_class(number, node)

    def build_function(self, number: int, node: Node) -> Any:
        module, definition = self.decode(node["module"]), super().source_of(number)[0]
        path = ".".join([*(scope.split()[1] for scope in definition.scopes), definition.name])

        def is_it(candidate: object) -> bool:
            return isinstance(candidate, FunctionType) and (
                candidate.__code__.co_name == definition.name
            )

        named: Any = follow_path(module, path)
        named = named.__func__ if isinstance(named, classmethod | staticmethod) else named
        current = inspect.unwrap(named, stop=is_it)
        return current if is_it(current) else super().build_function(number, node)

    def source_of(self, number: int) -> tuple[Definition, str, list[str]]:
        """For a function that no name leads to: the one in the same place in today's file."""
        old, module = super().source_of(number)[0], self.decode(self.nodes[number]["module"])
        file = read_source(self.file_of(module), vars(module))
        named = file.definitions_named(old.name) if file else []
        found = [each for each in named if list(each.scopes) == list(old.scopes)]
        if len(found) > 1:
            old_text = old.text(super().source_of(number)[2])
            found = [each for each in found if file and each.text(file.lines) == old_text][:1]
        if not file or not found:
            raise self.absent(self.nodes[number]["qualname"], module)
        return found[0], file.path, file.lines

    def file_of(self, module: ModuleType) -> str:
        return str(module.__file__)

    def absent(self, name: str, module: ModuleType) -> NkiSetupError:
        return setup_error("bad-argument", f"cannot find {name} in {module.__file__}", _ADVICE)


def import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest.skip and sys.exit are no Exceptions
        message = f"cannot import {name}: {type(error).__name__}: {error}"
        raise setup_error("bad-argument", message, _ADVICE) from None
