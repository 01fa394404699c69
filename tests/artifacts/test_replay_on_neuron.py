"""Replay through the Neuron back end, over the stand-in SDK."""

import textwrap

from pytest_nki.cli.main import main
from tests.artifacts.test_replay import FAULT, HEADER, KERNELS
from tests.neuron.conftest import host, interpreters, sdk_options  # noqa: F401


def test_a_devices_fault_replays_on_both_back_ends(pytester, capsys, host, sdk_options):  # noqa: F811
    pytester.makepyfile(kernels=KERNELS, test_it=HEADER + textwrap.indent(FAULT, "    "))
    pytester.runpytest("--nki-device=trn2", "--nki-backend=neuron", *sdk_options)
    (pytester.path / "kernels.py").unlink()
    folder = pytester.path / "nki-artifacts/run-1/test_it"
    assert list(folder.rglob("*.neff"))
    interpreter_options = [option.replace("--nki-", "--") for option in sdk_options]
    for backend in ("neuron", "emulator"):
        capsys.readouterr()
        status = main(["replay", str(folder), f"--backend={backend}", *interpreter_options])
        output = capsys.readouterr().out
        assert status == 1, output
        assert "fails with NRT_EXEC_OOB, as it did" in output
        assert f"ran on: {backend}, trn2" in output
