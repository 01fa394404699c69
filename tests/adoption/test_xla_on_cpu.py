import os
import sys
from importlib.util import find_spec

import pytest

from pytest_nki.backends.neuron.hardware import Hardware
from pytest_nki.plugin import xla_on_cpu

pytestmark = pytest.mark.skipif(find_spec("torch_xla") is not None, reason="torch_xla is installed")

HINT = "pytest-nki: torch_xla is missing; pass --nki-xla-on-cpu to make its device the CPU"
IMPORTING = """
    def test_one():
        import torch_xla.core.xla_model as xm
        xm.mark_step()

    def test_two():
        import torch_xla
        torch_xla.sync(wait=True)
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setattr(xla_on_cpu, "host_hardware", Hardware)
    return lambda *options: pytester.runpytest("--nki-backend=emulator", *options)


def test_the_stand_in_lasts_for_the_run(pytester, run):
    pytester.makepyfile(IMPORTING)
    result = run("--nki-xla-on-cpu")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["nki: torch_xla is a stand-in, and its device is the CPU"])
    assert find_spec("torch_xla") is None


@pytest.mark.parametrize(
    "source",
    [IMPORTING, "import torch_xla", "import pytest; pytest.importorskip('torch_xla')"],
    ids=["tests", "module", "skip"],
)
def test_a_missing_torch_xla_gets_one_hint(pytester, run, source):
    pytester.makepyfile(test_it=source)
    assert run().stdout.lines.count(HINT) == 1
    assert HINT not in pytester.runpytest().stdout.str()


def test_a_conftest_gets_the_hint(pytester, run):
    pytester.makeconftest("import torch_xla")
    assert HINT in run().stderr.str()


@pytest.mark.parametrize("line", ["import torch_xla.debug", "import torch_xla; torch_xla.compile"])
def test_a_name_that_the_stand_in_lacks_is_explained(pytester, run, line):
    pytester.makepyfile(test_it=line)
    run("--nki-xla-on-cpu").stdout.fnmatch_lines(["*the stand-in for torch_xla has only a few*"])


def test_an_installed_torch_xla_is_put_on_the_cpu(pytester, run, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "TPU")
    pytester.makepyfile(
        torch_xla="import os; DEVICE = os.environ['PJRT_DEVICE']",
        test_it="import torch_xla\ndef test_it(): assert torch_xla.DEVICE == 'CPU'",
    )
    pytester.syspathinsert()
    result = run("--nki-xla-on-cpu")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["nki: the installed torch_xla runs on the CPU*"])
    assert os.environ["PJRT_DEVICE"] == "TPU"
    assert "torch_xla" not in sys.modules


@pytest.mark.parametrize("hardware", [Hardware("trn1"), Hardware(problem="no driver")])
def test_it_never_applies_on_a_neuron_host(pytester, run, monkeypatch, hardware):
    monkeypatch.setattr(xla_on_cpu, "host_hardware", lambda: hardware)
    pytester.makepyfile(IMPORTING)
    result = run("--nki-xla-on-cpu")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["nki: --nki-xla-on-cpu is ignored*"])
    assert HINT not in result.stdout.lines
