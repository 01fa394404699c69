"""Finds the objects that a YAML file names as ``package.module:name``."""

import importlib
import pkgutil
import re
import sys
import traceback
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.text import did_you_mean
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
        self._make_importable(name.partition(".")[0], node)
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

    def _make_importable(self, top_name: str, node: Node) -> None:
        for place in map(str, self._places):
            spec = PathFinder.find_spec(top_name, [place])
            if spec is None:
                continue
            loaded = getattr(sys.modules.get(top_name), "__file__", None)
            if spec.origin and loaded and not Path(loaded).samefile(spec.origin):
                if place == str(self.root) != str(self.folder):
                    return  # as for any test, an installed copy may stand for the checkout's
                # Otherwise the cases would quietly test another folder's kernel.
                raise node.error(
                    f"{top_name!r} should be {display_path(spec.origin)}, "
                    f"but {display_path(loaded)} is already imported under that name",
                    "rename one of them, or make the folders packages and use the full path",
                )
            if top_name not in sys.modules and sys.path[:1] != [place]:
                sys.path.insert(0, place)
            return

    def _nearest_module(self, missing: str) -> str:
        package, _, name = missing.rpartition(".")
        if package:
            places = list(getattr(sys.modules.get(package), "__path__", ()))
        else:
            places = [*map(str, self._places), *sys.path]
        names = {module.name for module in pkgutil.iter_modules(places)}
        names |= {each.name for place in self._places for each in place.iterdir() if each.is_dir()}
        return did_you_mean(name, sorted(names))
