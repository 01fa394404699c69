import pkgutil
from importlib import import_module

import pytest

import pytest_nki

pytest_plugins = ["pytester"]


@pytest.fixture(scope="session")
def _loaded_once():
    """pytester unloads what an in-process run imported first, and NumPy cannot load twice."""
    import_module("ml_dtypes")
    import_module("numpy.random")
    for module in pkgutil.walk_packages(pytest_nki.__path__, "pytest_nki."):
        if not module.name.endswith(("__main__", "torch_compile_node")):
            import_module(module.name)


@pytest.fixture
def pytester(_loaded_once, pytester, monkeypatch):
    # Inner runs must not annotate our own CI job, nor print as pytest does under CI.
    for name in ("BUILD_NUMBER", "CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    return pytester
