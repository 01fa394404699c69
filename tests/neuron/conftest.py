import os

import pytest

from pytest_nki.backends.neuron.backend import NeuronBackend
from pytest_nki.backends.neuron.sdk import Sdk
from tests.neuron.bench import Bench
from tests.standins.host import Host, make_interpreters


@pytest.fixture(scope="session")
def interpreters(tmp_path_factory):
    return make_interpreters(tmp_path_factory.mktemp("interpreters"))


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path / "host")
    for name in [name for name in os.environ if name.startswith(("NEURON_", "NKI_"))]:
        monkeypatch.delenv(name)
    # Hundreds of short-lived workers would each compile the same modules.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for name, value in host.environment.items():
        monkeypatch.setenv(name, value)
    return host


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """Spares the tests that are not about compiling."""
    return tmp_path_factory.mktemp("neff-cache")


@pytest.fixture(scope="session")
def probed():
    """Spares each test from asking the same interpreters what they have."""
    return {}


@pytest.fixture
def bench(host, interpreters, shared_cache, probed, tmp_path):
    bench = Bench(NeuronBackend(), host, interpreters, tmp_path, shared_cache)
    if not probed:
        for role, python in vars(interpreters).items():
            probed[role, python] = Sdk().facts(role, python)
    for (role, python), facts in probed.items():
        bench.backend._sdk.learn(role, python, facts)
    yield bench
    bench.backend.close()


@pytest.fixture
def cold(bench, tmp_path):
    bench.configure(cache_dir=tmp_path / "cache")
    return bench


@pytest.fixture
def sdk_options(interpreters):
    return [
        f"--nki-compiler-python={interpreters.compiler}",
        f"--nki-runtime-python={interpreters.runtime}",
    ]
