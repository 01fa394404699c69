"""Finds this host's Neuron devices: by neuron-ls, then sysfs, then the PCI bus."""

import functools
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nki.core.device import DEVICES, HBM_BYTES, family_of

NEURON_HOME = Path("/opt/aws/neuron")

_PHYSICAL_CORES = {"inf2": 2, "trn1": 2, "trn2": 8, "trn3": 8}
_AMAZON_PCI_VENDOR = "0x1d0f"
_FAMILY_OF_PCI_ID = {"0x7264": "inf2", "0x7164": "trn1", "0x7364": "trn2"}
_TOOL_TIMEOUT_S = 60
_OR_EMULATE = "or pass --nki-backend=emulator to test without the device"


@dataclass(frozen=True)
class Holder:
    pid: int
    command: str


@dataclass(frozen=True)
class Chip:
    """One Neuron device. Cores are counted as physical ones, whatever the LNC."""

    index: int
    first_core: int
    core_count: int
    holders: tuple[Holder, ...] = ()


@dataclass(frozen=True)
class Hardware:
    """What the host shows. With a ``problem``, there is hardware that cannot be used."""

    family: str | None = None
    chips: tuple[Chip, ...] = ()
    found_by: str = ""
    problem: str = ""
    fix: str = ""


def find_tool(name: str) -> str | None:
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), str(NEURON_HOME / "bin")])
    return shutil.which(name, path=search)


def host_hardware() -> Hardware:
    """As ``find_hardware``, asking the tool once."""
    return _remembered(os.environ.get("PATH", ""))


@functools.lru_cache(maxsize=1)
def _remembered(search_path: str) -> Hardware:
    return find_hardware()


def find_hardware(root: Path = Path("/")) -> Hardware:
    return _ask_neuron_ls(root) or _read_sysfs(root) or _read_pci(root) or Hardware()


def _ask_neuron_ls(root: Path) -> Hardware | None:
    tool = find_tool("neuron-ls")
    if tool is None:
        return None
    try:
        # Which release of the tool has which key is not known, so each is optional.
        entries = enumerate(json.loads(_output_of(tool, "--json-output")))
        listed = sorted(({"neuron_device": n} | each for n, each in entries), key=_device_number)
        if not listed:
            return None
        family = _family_listed(listed[0], tool, root)
        if family is None:
            return _unknown_family("neuron-ls", listed[0].get("instance_type"))
        chips: list[Chip] = []
        for entry in listed:
            chips.append(_chip_listed(entry, family, sum(chip.core_count for chip in chips)))
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return Hardware(family, tuple(chips), "neuron-ls")


def _output_of(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TOOL_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace") if done.returncode == 0 else ""


def _device_number(entry: dict[str, Any]) -> int:
    return int(entry["neuron_device"])


def _family_listed(entry: dict[str, Any], tool: str, root: Path) -> str | None:
    if named := entry.get("instance_type") or _sysfs_type(root, _device_number(entry)):
        return family_of(named)
    # Older tools print the instance type only above their table.
    if heading := re.search(r"instance-type:\s*(\S+)", _output_of(tool)):
        return family_of(heading.group(1))
    by_memory = [name for name, size in HBM_BYTES.items() if size == entry.get("memory_size")]
    return by_memory[0] if len(by_memory) == 1 else None


def _chip_listed(entry: dict[str, Any], family: str, cores_before: int) -> Chip:
    identifiers, physical = entry.get("neuroncore_ids") or (), _PHYSICAL_CORES[family]
    logical = int(entry.get("nc_count") or len(identifiers) or physical)
    paired = DEVICES[family].max_lnc == 2 and logical < physical
    lnc = int(entry.get("logical_neuroncore_config") or 2) if paired else 1
    holders = tuple(
        Holder(int(process["pid"]), str(process.get("command", "")))
        for process in entry.get("neuron_processes") or ()
        if "pid" in process
    )
    first = int(min(identifiers)) * lnc if identifiers else cores_before
    return Chip(_device_number(entry), first, logical * lnc, holders)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _numbered(folder: Path) -> list[int]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return sorted(int(name[6:]) for name in names if re.fullmatch(r"neuron[0-9]+", name))


def _sysfs_type(root: Path, number: int) -> str:
    # Not arch_type, which is the same on Inf2 and Trn2.
    device = root / f"sys/devices/virtual/neuron_device/neuron{number}"
    return _read(device / "info/architecture/instance_type")


def _read_sysfs(root: Path) -> Hardware | None:
    nodes = _numbered(root / "dev")
    known = nodes or _numbered(root / "sys/devices/virtual/neuron_device")
    if not known:
        return None
    named = _sysfs_type(root, known[0])
    family = family_of(named)
    if family is None:
        return _unknown_family("sysfs", named)
    if not nodes:
        return Hardware(
            family,
            found_by="sysfs",
            problem=f"the driver lists {family} devices, but there is no /dev/neuron0",
            fix=f"start the container with --device=/dev/neuron0, {_OR_EMULATE}",
        )
    cores = _PHYSICAL_CORES[family]
    chips = tuple(Chip(number, place * cores, cores) for place, number in enumerate(nodes))
    return Hardware(family, chips, "sysfs")


def _read_pci(root: Path) -> Hardware | None:
    for function in sorted((root / "sys/bus/pci/devices").glob("*")):
        family = _FAMILY_OF_PCI_ID.get(_read(function / "device"))
        if family and _read(function / "vendor") == _AMAZON_PCI_VENDOR:
            return Hardware(
                family,
                found_by="the PCI bus",
                problem=f"this host has a {family} device, but the Neuron driver is not loaded",
                fix=f"install aws-neuronx-dkms and run `sudo modprobe neuron`, {_OR_EMULATE}",
            )
    return None


def _unknown_family(found_by: str, named: object) -> Hardware:
    kind = f"of type {named!r}" if named else "of a type that it does not name"
    return Hardware(
        found_by=found_by,
        problem=f"{found_by} shows a Neuron device {kind}; the supported ones are "
        + ", ".join(DEVICES),
        fix=f"update aws-neuronx-tools and aws-neuronx-dkms, {_OR_EMULATE}",
    )
