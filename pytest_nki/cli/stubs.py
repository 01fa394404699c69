"""``pytest-nki stubs DIR``: the provided modules, for type checkers and editors."""

import argparse
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pytest_nki.backends.import_hook import PROVIDED_PACKAGES, provided_modules, sdk_installed
from pytest_nki.cli.stubbing.declarations import stubs_of
from pytest_nki.core.errors import setup_error
from pytest_nki.core.files import write_text
from pytest_nki.core.text import plural, printable

_MARK = "# Written by `pytest-nki stubs`, which replaces this file when it is run again.\n"
_HEADER = _MARK + "# mypy: ignore-errors\n# ruff: noqa\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="for pyright, name it typings")


def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.folder
    if sdk_installed():
        raise setup_error(
            "bad-setting",
            "the Neuron SDK is installed here, and stubs would hide it from a type checker",
            "point the type checker at this interpreter, or write the stubs from one with no SDK",
        )
    with provided_modules():
        packages = [import_module(name) for name in PROVIDED_PACKAGES]
        ours = [each for each in packages if getattr(each.__spec__, "origin", "") == "pytest-nki"]
        stubs = stubs_of(module for each in ours for module in _with_submodules(each))
    files = {
        folder.joinpath(*name.split("."), "__init__.pyi"): text for name, text in stubs.items()
    }
    earlier = [path for name in PROVIDED_PACKAGES for path in _earlier_stubs(folder / name)]
    for path, text in files.items():
        write_text(path, _HEADER + text)
    for path in set(earlier) - set(files):
        path.unlink()
    print(printable(f"wrote {plural(len(files), 'stub file')} to {folder}"))
    return 0


def _with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for name in dir(module):
        member = getattr(module, name)
        if isinstance(member, ModuleType) and member.__name__ == f"{module.__name__}.{name}":
            yield from _with_submodules(member)


def _earlier_stubs(package: Path) -> Iterator[Path]:
    """Refuses a folder with anybody else's code, which the stubs would replace or hide."""
    for path in sorted(package.rglob("*.py*")):
        if path.suffix != ".pyi" or not path.read_bytes().startswith(_MARK.strip().encode()):
            raise setup_error(
                "bad-argument",
                f"{path} was not written by this command, so nothing was changed",
                "choose a folder of its own for the stubs, such as typings",
            )
        yield path
