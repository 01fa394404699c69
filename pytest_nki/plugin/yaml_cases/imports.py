"""Finds the objects that a YAML file names as ``package.module:name``."""

import ast
import importlib
import pkgutil
import re
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.text import did_you_mean
from pytest_nki.core.user_code import is_installed
from pytest_nki.regression.yaml_files.node import Node

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_IMPORT_PATH = re.compile(rf"({_DOTTED})(?:::?\s*({_DOTTED})|\.([^\W\d]\w*))")


@dataclass(frozen=True)
class Importer:
    folder: Path  # of the YAML file
    root: Path  # of the pytest run

    def find(self, node: Node) -> object:
        text = re.sub(r"\.py(?=:)", "", node.text().removeprefix("./")).replace("/", ".")
        found = _IMPORT_PATH.fullmatch(text)
        if found is None:
            raise node.misfit("an import path, such as kernels.gather:gather_rows")
        target: object = self._import(found[1], node)
        for name in (found[2] or found[3]).split("."):
            try:
                target = getattr(target, name)
            except AttributeError:
                nearest = did_you_mean(name, [each for each in dir(target) if each[:2] != "__"])
                raise node.error(f"{found[1]} has no {name!r}{nearest}") from None
        return target

    def _import(self, name: str, node: Node) -> ModuleType:
        if file := self._make_importable(name):
            self._check_for_namesake(name, file, node)
            self._check_helpers(name, file, node)
        try:
            return importlib.import_module(name)
        except Exception as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if missing and f"{name}.".startswith(f"{missing}."):
                raise node.error(
                    f"{error}{self._nearest_module(missing)}",
                    "modules are looked for beside this file, in the root folder and on sys.path",
                ) from None
            failure = node.error(f"importing {name} failed: {type(error).__name__}: {error}")
            frames = [
                frame
                for frame in traceback.extract_tb(error.__traceback__)[1:]
                if "importlib" not in frame.filename
            ]
            failure.diagnostics[0].evidence += "".join(traceback.format_list(frames)).splitlines()
            raise failure from None

    @property
    def _places(self) -> list[Path]:
        """Where a test module in the same folder would find its neighbours, and the root."""
        top = self.folder
        while (top / "__init__.py").exists() and top.parent != top:
            top = top.parent
        return list(dict.fromkeys([top, self.folder, self.root]))

    def _make_importable(self, name: str) -> Path | None:
        """Put the module's place on sys.path. Returns its file, if that lies near the cases."""
        for place in self._places:
            if file := _file_of(name, [place]):
                if name not in sys.modules and sys.path[:1] != [str(place)]:
                    sys.path.insert(0, str(place))
                # As for any test, an installed copy may stand for the one in the root.
                return None if place == self.root != self.folder else file
        # Its package may still be here, which makes for a better error.
        for place in self._places:
            if (place / name.partition(".")[0]).is_dir() and str(place) not in sys.path:
                sys.path.append(str(place))
        return None

    def _check_for_namesake(self, name: str, file: Path, node: Node) -> None:
        """Python imports a name once, so the cases could quietly test another folder's kernel."""
        own = file.parent if file.name == "__init__.py" else file.with_suffix("")
        while name:
            loaded = getattr(sys.modules.get(name), "__file__", None)
            wanted = (
                own / "__init__.py" if (own / "__init__.py").exists() else own.with_suffix(".py")
            )
            if loaded and Path(loaded).resolve() != wanted.resolve():
                problem = f"{display_path(loaded)} is already imported under that name"
                raise _namesake_error(node, name, wanted, problem)
            name, own = name.rpartition(".")[0], own.parent

    def _check_helpers(self, name: str, file: Path, node: Node) -> None:
        """Check for name clashes in each neighbour that the module imports, at any depth."""
        near = [place for place in self._places if place != self.root or place == self.folder]
        pending, seen = [(name, file)], {name}
        while pending:
            for helper in sorted(_imported_by(*pending.pop()) - seen):
                seen.add(helper)
                if own := _file_of(helper, near):
                    self._check_for_namesake(helper, own, node)
                    self._check_for_rival(helper, own, node)
                    pending.append((helper, own))

    def _check_for_rival(self, name: str, own: Path, node: Node) -> None:
        """An import inside a function happens later, when another folder may come first."""
        folders = [Path(each) for each in sys.path if Path(each).is_relative_to(self.root)]
        others = [each for each in folders if each not in self._places and not is_installed(each)]
        if name not in sys.modules and (rival := _file_of(name, others)):
            raise _namesake_error(node, name, own, f"{display_path(rival)} has that name too")

    def _nearest_module(self, missing: str) -> str:
        package, _, name = missing.rpartition(".")
        if package:
            places = list(getattr(sys.modules.get(package), "__path__", ()))
        else:
            places = [*map(str, self._places), *sys.path]
        names = {module.name for module in pkgutil.iter_modules(places)}
        names |= {each.name for place in self._places for each in place.iterdir() if each.is_dir()}
        return did_you_mean(name, sorted(names))


def _file_of(name: str, places: list[Path]) -> Path | None:
    stems = (place.joinpath(*name.split(".")) for place in places)
    files = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
    return next(filter(Path.is_file, files), None)


def _imported_by(name: str, file: Path) -> set[str]:
    """Every module that a module's text may import. Its own import reports a broken file."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return set()
    package = name.split(".") if file.name == "__init__.py" else name.split(".")[:-1]
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join([*base, *filter(None, [node.module])])
            names |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
    return {each for each in names if all(map(str.isidentifier, each.split(".")))}


def _namesake_error(node: Node, name: str, wanted: Path, problem: str) -> NkiSetupError:
    return node.error(
        f"{name!r} should be {display_path(wanted)}, but {problem}",
        "rename one of them, or make the folders packages and use the full path",
    )
