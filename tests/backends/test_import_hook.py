import importlib
import importlib.util
import sys

import pytest

from pytest_nki.backends import import_hook
from pytest_nki.backends.import_hook import provided_modules, sdk_installed


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Makes files importable, in a process where nothing serves ``nki`` yet."""
    monkeypatch.setattr(import_hook, "_provider", import_hook._Provider())
    finders = [each for each in sys.meta_path if type(each).__name__ != "_Provider"]
    monkeypatch.setattr(sys, "meta_path", finders)
    monkeypatch.syspath_prepend(tmp_path)
    loaded = import_hook._take_loaded()

    def create(*paths):
        for path in paths:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text("")
        importlib.invalidate_caches()

    yield create
    import_hook._take_loaded()
    sys.modules.update(loaded)


def test_the_modules_exist_until_the_outermost_use_ends(site):
    with provided_modules():
        with provided_modules():
            first = importlib.import_module("nki")
        assert first.language.float32 == "float32"
        assert not sdk_installed()
    assert importlib.util.find_spec("nki") is None
    with provided_modules():
        assert importlib.import_module("nki") is first


@pytest.mark.parametrize(
    ("files", "installed"),
    [
        (["nki/__init__.py"], False),
        (["nki/isa/__init__.py"], False),
        (["nki.py"], False),
        (["nki/__init__.py", "nki/isa/__init__.py"], True),
        (["nki/__init__.py", "nki/language.cpython-311-x86_64-linux-gnu.so"], True),
        (["neuronxcc/__init__.py", "neuronxcc/nki/__init__.py"], True),
    ],
)
def test_placeholders_and_bare_folders_are_no_sdk(site, files, installed):
    site(*files)
    assert sdk_installed() == installed
    assert "nki" not in sys.modules


def test_an_sdk_is_shadowed_only_on_request(site):
    site("nki/__init__.py", "nki/isa.py")
    with provided_modules():
        real = importlib.import_module("nki")
    assert not hasattr(real, "jit")
    with provided_modules(even_over_sdk=True):
        assert hasattr(importlib.import_module("nki"), "jit")
    assert sys.modules["nki"] is real
