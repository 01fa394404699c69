"""Finds the checkouts of AWS's repositories, and imports their modules."""

import importlib
import importlib.util
import os
from pathlib import Path

import pytest


def checkout(variable, repository, landmark):
    """The folder that ``variable`` names. Unset skips the test; wrong fails it."""
    value = os.environ.get(variable, "").strip()
    if not value:
        pytest.skip(f"set {variable} to a checkout of {repository}")
    folder = Path(value).expanduser().absolute()
    if not (folder / landmark).is_dir():
        pytest.fail(
            f"{variable}={value} is not a checkout of {repository}: it has no {landmark}/",
            pytrace=False,
        )
    return folder / landmark


def load_script(path, monkeypatch):
    """Import a file that belongs to no package, with its neighbours importable."""
    monkeypatch.syspath_prepend(path.parent)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def from_library(dotted_name):
    """``from_library("core.cumsum.cumsum.cumsum")`` is that function of nki-library."""
    module, _, name = dotted_name.rpartition(".")
    return getattr(importlib.import_module(f"nkilib_src.nkilib.{module}"), name)
