import json

from pytest_nki.backends.neuron import leases
from pytest_nki.backends.neuron.cores import Slot
from pytest_nki.cli.main import main


def doctor(capsys, *arguments):
    status = main(["doctor", *arguments])
    return status, capsys.readouterr().out


def test_a_working_host(host, sdk_options, capsys, monkeypatch):
    monkeypatch.setenv("NEURON_CC_FLAGS", "-O1 \x1b[2J")
    lease = leases.acquire([Slot("nd0:nc1", 1, ("nd0:nc1",))], "test_x.py::test_x", print)
    status, text = doctor(capsys, *sdk_options)
    lease.release()
    assert status == 0
    for expected in (
        "0.6.0 in ",
        "2.27.0.0+standin at ",
        "a probe kernel compiles for trn2",
        "2.34.10 in ",
        "1 trn2 device with 2 physical cores",
        "last running test_x.py::test_x",
        "NEURON_CC_FLAGS=-O1 \\x1b[2J: added to every compile",
        "For trn2, --nki-backend=auto chooses neuron: neuron-ls shows a trn2 device.",
    ):
        assert expected in text


def test_a_device_without_its_runtime_fails_and_names_the_fix(host, sdk_options, capsys):
    host.change(missing=["libnrt"])
    status, text = doctor(capsys, "--json", *sdk_options)
    report = json.loads(text)
    (missing,) = (check for check in report["checks"] if check["state"] == "missing")
    assert (status, report["backend"], report["ready"]) == (1, "neuron", False)
    assert missing["name"] == "libnrt"
    assert "aws-neuronx-runtime-lib" in missing["fix"]


def test_a_compiler_that_states_its_version_and_cannot_compile(host, sdk_options, capsys):
    host.change(compile={"*": "exit:70:libarchive.so.13: cannot open shared object file"})
    status, text = doctor(capsys, *sdk_options)
    assert status == 1
    assert "cannot load a shared library; log: libarchive.so.13" in text


def test_a_laptop_is_healthy(host, capsys):
    host.change(missing=["device"])
    status, text = doctor(capsys, "--device=trn3.48xlarge", "--runtime-python=/no/python")
    assert status == 0
    assert "cannot start /no/python" in text
    assert text.endswith(
        "For trn3, --nki-backend=auto chooses emulator: this host has no Neuron device.\n"
    )
