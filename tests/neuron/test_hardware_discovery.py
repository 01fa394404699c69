"""Finding devices, choosing a back end, and numbering cores."""

import json
import shlex

import pytest

from pytest_nki import NkiSetupError
from pytest_nki.backends import selection
from pytest_nki.backends.neuron import hardware
from pytest_nki.backends.neuron.cores import Slot, slots_for
from pytest_nki.backends.neuron.hardware import Chip, Hardware, Holder, find_hardware
from pytest_nki.core.settings import Settings

GIB = 1024**3
TWO_TRN2 = Hardware("trn2", (Chip(2, 0, 8), Chip(3, 8, 8)), "sysfs")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(hardware, "NEURON_HOME", tmp_path / "opt")
    return tmp_path


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def neuron_ls(root, as_json, table="", status=0):
    say = f'if [ "$1" ]; then echo {shlex.quote(as_json)}; else echo {shlex.quote(table)}; fi'
    write(root / "opt/bin/neuron-ls", f"#!/bin/sh\n{say}\nexit {status}\n")
    (root / "opt/bin/neuron-ls").chmod(0o755)


def sysfs(root, number, kind, node=True):
    device = root / f"sys/devices/virtual/neuron_device/neuron{number}"
    write(device / "info/architecture/instance_type", kind + "\n")
    if node:
        write(root / f"dev/neuron{number}")


def test_neuron_ls_counts_logical_cores(root):
    entry = {"instance_type": "trn2.48xlarge", "nc_count": 4, "logical_neuroncore_config": 2}
    user = {"pid": 7, "command": "vllm"}
    second = entry | {
        "neuron_device": 1,
        "neuroncore_ids": [4, 5, 6, 7],
        "neuron_processes": [user],
    }
    neuron_ls(root, json.dumps([second, entry | {"neuron_device": 0}]))
    chips = (Chip(0, 0, 8), Chip(1, 8, 8, (Holder(7, "vllm"),)))
    assert find_hardware(root) == Hardware("trn2", chips, "neuron-ls")


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"neuroncore_ids": [0, 1, 2, 3], "neuron_processes": [{"command": "vllm"}]},
        {"nc_count": 8, "logical_neuroncore_config": 2},
    ],
)
def test_a_listed_device_counts_whichever_keys_it_has(root, keys):
    neuron_ls(root, json.dumps([{"instance_type": "trn2.3xlarge"} | keys]))
    assert find_hardware(root) == Hardware("trn2", (Chip(0, 0, 8),), "neuron-ls")


def test_an_older_neuron_ls_names_no_family(root):
    old = {"neuron_device": 0, "nc_count": 2, "memory_size": 32 * GIB, "connected_to": None}
    neuron_ls(root, json.dumps([old]))
    assert "does not name" in find_hardware(root).problem  # Inf2 and Trn1 look alike
    neuron_ls(root, json.dumps([old]), "instance-type: trn1n.32xlarge")
    assert find_hardware(root).family == "trn1"
    sysfs(root, 0, "Inf2")
    assert find_hardware(root) == Hardware("inf2", (Chip(0, 0, 2),), "neuron-ls")


@pytest.mark.parametrize("said", ["", "[]", "not json", '{"a": 1}', "[1]", '[{"nc_count": "x"}]'])
def test_sysfs_answers_when_neuron_ls_does_not(root, said):
    neuron_ls(root, said)
    sysfs(root, 0, "Trn2", node=False)  # not given to this container
    sysfs(root, 2, "Trn2")
    sysfs(root, 3, "Trn2")
    assert find_hardware(root) == TWO_TRN2


def test_hardware_that_cannot_be_used_is_told_from_none(root, monkeypatch):
    def choice(device="trn2", **settings):
        monkeypatch.setattr(selection, "host_hardware", lambda: find_hardware(root))
        return selection.choose_backend(device, Settings(**settings))[0]

    neuron_ls(root, "", status=1)
    assert choice() == "emulator"
    write(root / "sys/bus/pci/devices/0000:00:1e.0/vendor", "0x1d0f\n")
    write(root / "sys/bus/pci/devices/0000:00:1e.0/device", "0x7364\n")
    with pytest.raises(NkiSetupError, match="modprobe neuron"):
        choice()
    assert choice(backend="emulator") == choice("trn3") == "emulator"
    assert choice(compile_only=True) == "neuron"
    sysfs(root, 0, "Trn2", node=False)
    with pytest.raises(NkiSetupError, match="--device=/dev/neuron0"):
        choice()
    sysfs(root, 0, "Trn2")
    assert (choice(), choice("inf2")) == ("neuron", "emulator")
    sysfs(root, 0, "Trn9")
    with pytest.raises(NkiSetupError, match="of type 'Trn9'"):
        choice()


def test_visible_cores_are_read_under_the_users_lnc_and_renumbered_for_the_kernels():
    visible = {"NEURON_RT_VISIBLE_CORES": "3-4"}
    assert slots_for(TWO_TRN2, 2, visible) == [
        Slot("nd2:nc6", 3, ("nd2:nc6", "nd2:nc7")),
        Slot("nd3:nc0", 4, ("nd3:nc0", "nd3:nc1")),
    ]
    assert [slot.runtime_id for slot in slots_for(TWO_TRN2, 1, visible)] == [6, 7, 8, 9]
    physical = {"NEURON_RT_VISIBLE_CORES": "1, 2-4", "NEURON_LOGICAL_NC_CONFIG": "1"}
    assert slots_for(TWO_TRN2, 2, physical) == [Slot("nd2:nc2", 1, ("nd2:nc2", "nd2:nc3"))]
    assert len(slots_for(TWO_TRN2, 1, physical, whole_device=True)[0].cores) == 4


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("all", "cannot read"), ("3-1", "cannot read"), ("8-999999999", "no core")],
)
def test_bad_visible_cores_are_named(text, complaint):
    with pytest.raises(NkiSetupError, match=complaint):
        slots_for(TWO_TRN2, 2, {"NEURON_RT_VISIBLE_CORES": text})
