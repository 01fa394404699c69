import importlib
import sys
import textwrap

import pytest

from pytest_nki.backends.import_hook import provided_modules


class Project:
    """Writes modules into a folder of its own and imports them, each time afresh."""

    def __init__(self, base):
        self.base, self.count = base, 0
        self.loaded_before = set(sys.modules)

    def load(self, main, folder="project", **others):
        """Import ``main``. In the other modules' names, two underscores stand for a slash."""
        self.unload()
        self.count += 1
        self.folder = self.base / str(self.count) / folder
        for name, text in {"main": main, **others}.items():
            path = self.folder / (name.replace("__", "/").replace("/init", "/__init__") + ".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        sys.path.insert(0, str(self.folder))
        return importlib.import_module("main")

    def unload(self):
        """Afterwards, nothing of the project can be imported."""
        specs = {
            name: repr(getattr(sys.modules[name], "__spec__", None))
            for name in set(sys.modules) - self.loaded_before
        }
        for name, spec in specs.items():
            if str(self.base) in spec:
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if not entry.startswith(str(self.base))]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", sys.path[:])
    with provided_modules():
        made = Project(tmp_path)
        yield made
        made.unload()
