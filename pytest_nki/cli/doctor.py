"""Check this host: the SDK, the driver, the devices, and which back end would run kernels."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_nki import __version__
from pytest_nki.backends.neuron import leases
from pytest_nki.backends.neuron.backend import NeuronBackend
from pytest_nki.backends.neuron.cores import slots_for
from pytest_nki.backends.neuron.hardware import NEURON_HOME, Hardware, find_tool, host_hardware
from pytest_nki.backends.neuron.sdk import Sdk, no_compiler
from pytest_nki.backends.selection import choose_backend
from pytest_nki.core.device import DEFAULT_DEVICE, device_on, parse_device
from pytest_nki.core.errors import NkiError
from pytest_nki.core.launch import Launch
from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.settings import Settings
from pytest_nki.core.text import plural, printable

FORMAT_VERSION = 1

_PROBE_TIMEOUT_S = 300.0
_DRIVER_VERSION = Path("/sys/module/neuron/version")
_VARIABLES = {
    "NKI_SIMULATOR": "direct kernel calls are simulated, not compiled; our launches ignore it",
    "NKI_ARTIFACTS_DIR": "a second direct call fails with NCC_IDRV077; our launches ignore it",
    "NKI_PRECISE_FP": "at 0, AWS's simulator computes narrow floats in float32",
    "NEURON_PLATFORM_TARGET_OVERRIDE": "--nki-device overrides it",
    "NEURON_LOGICAL_NC_CONFIG": "the LNC of kernels that choose none, where the device has it",
    "NEURON_CC_FLAGS": "added to every compile, and part of the cache key",
    "NEURON_RT_VISIBLE_CORES": "tests share only these cores",
    "NEURON_RT_NUM_CORES": "ignored: each worker leases one core",
    "NEURON_RT_EXEC_TIMEOUT": "the limit on each execution, unless --nki-timeout is given",
    "NEURON_RT_INSPECT_ENABLE": "at 1, every launch is profiled and slower; use --nki-profile",
    "NEURON_RT_ENABLE_DGE_NOTIFICATIONS": "at 1, large kernels can time out or fail with 1204",
    "NEURON_RT_LOG_LEVEL": "at QUIET, reports lose the runtime's account of a fault",
    "NEURON_RT_LOG_LOCATION": "at syslog, reports lose the runtime's account of a fault",
    "NEURON_RT_RESET_CORES": "ignored: a core is always reset after a fault",
    "NEURON_RT_LOCAL_CORE_DUMP_DIRECTORY": "ignored: a dump goes to its test's folder",
    "NEURON_RT_S3_CORE_DUMP_PREFIX": "ignored unless a test's env= sets it: no dump is uploaded",
    "NEURON_FAIL_ON_NAN": "at 1, any NaN fails a launch; on Trn1 and Inf2 also a later one",
}


@dataclass(frozen=True)
class Check:
    """``missing`` is what the neuron back end needs and lacks."""

    name: str
    state: Literal["ok", "note", "missing"]
    detail: str
    fix: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="the family to check for (default: this host's, or trn2)")
    for role, package in (("compiler", "nki"), ("runtime", "nrtpy")):
        parser.add_argument(
            f"--{role}-python",
            f"--nki-{role}-python",
            default=sys.executable,
            metavar="EXE",
            help=f"the interpreter that has {package} (default: this one)",
        )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    """Exits with 1 if a run with the default back end would meet a set-up error."""
    hardware = host_hardware()
    device = parse_device(arguments.device or hardware.family or DEFAULT_DEVICE)
    checks = [
        Check("pytest-nki", "ok", f"{__version__} on Python {platform.python_version()}"),
        *_compiler_checks(arguments.compiler_python, device),
        *_runtime_checks(arguments.runtime_python),
        *_hardware_checks(hardware),
        *_tool_checks(),
        *_variable_checks(),
    ]
    try:
        backend, why = choose_backend(device, Settings())
    except NkiError as error:
        backend, why = "neuron", error.diagnostics[0].message
    missing = [check.name for check in checks if check.state == "missing"]
    ready = backend != "neuron" or not missing
    if arguments.json:
        verdict = {"device": device, "backend": backend, "why": why, "ready": ready}
        report = {"format_version": FORMAT_VERSION, **verdict, "checks": to_plain(checks)}
        print(json.dumps(report, indent=2))
    else:
        lines = [line for check in checks for line in _lines(check)]
        lines += ["", f"For {device}, --nki-backend=auto chooses {backend}: {why}."]
        if not ready:
            lines.append(f"It cannot run kernels until these are fixed: {', '.join(missing)}.")
        print(printable("\n".join(lines)))
    return 0 if ready else 1


def _lines(check: Check) -> Iterator[str]:
    yield f"{check.state:<8}{check.name:<13} {check.detail}"
    if check.fix:
        yield f"{'':<22}fix: {check.fix}"


def _missing(name: str, error: NkiError) -> Check:
    cause = error.diagnostics[0]
    return Check(name, "missing", cause.message, "; ".join(cause.help))


def _found_in(python: str, package: str, versions: dict[str, str]) -> Check:
    version = versions.get(package, "of unknown version")
    return Check(package, "ok", f"{version} in {python} (Python {versions['python']})")


def _compiler_checks(python: str, device: str) -> Iterator[Check]:
    sdk = Sdk()
    try:
        yield _found_in(python, "nki", sdk.require_nki(python).versions)
    except NkiError as error:
        yield _missing("nki", error)
    try:
        facts = sdk.facts("compiler", python)
    except NkiError:
        return
    if facts.compiler:
        version = facts.versions.get("neuronx-cc", "of unknown version, so nothing is cached,")
        yield Check("neuronx-cc", "ok", f"{version} at {facts.compiler}")
    else:
        yield _missing("neuronx-cc", no_compiler(python))
    if facts.compiler and not facts.import_error:
        yield _probe_check(sdk, python, device)


def _probe_check(sdk: Sdk, python: str, device: str) -> Check:
    """A compiler that states its version may still lack a library, a disk or the right flags."""
    settings = Settings(compiler_python=python, compile_timeout=_PROBE_TIMEOUT_S)
    launch = Launch(None, (), {}, device_on(device, "neuron"), Path.cwd, settings=settings)
    with closing(NeuronBackend(sdk)) as backend:
        try:
            backend.compile_probe(launch)
        except NkiError as error:
            cause = error.diagnostics[0]
            detail = "; ".join([f"a probe kernel fails: {cause.message}", *cause.evidence[:1]])
            return Check("compile", "missing", detail, "; ".join(cause.help))
    return Check("compile", "ok", f"a probe kernel compiles for {device}")


def _runtime_checks(python: str) -> Iterator[Check]:
    sdk, name = Sdk(), "nrtpy"
    try:
        if sdk.facts("runtime", python).lacks_libnrt:
            name = "libnrt"
        facts = sdk.require_runtime(python)
    except NkiError as error:
        yield _missing(name, error)
        return
    yield _found_in(python, "nrtpy", facts.versions)
    files = sorted((NEURON_HOME / "lib").glob("libnrt.so*"))
    yield Check("libnrt", "ok", "nrtpy loads it" + (f"; {files[-1]}" if files else ""))


def _hardware_checks(hardware: Hardware) -> Iterator[Check]:
    if _DRIVER_VERSION.exists():
        yield Check("driver", "ok", _DRIVER_VERSION.read_text().strip())
    elif hardware.chips:
        yield Check("driver", "ok", f"{hardware.found_by} reaches it; its version is not shown")
    else:
        fix = "on a Neuron instance, install aws-neuronx-dkms and run `sudo modprobe neuron`"
        yield Check("driver", "missing", "the neuron kernel module is not loaded", fix)
    if not hardware.chips:
        yield Check("devices", "missing", hardware.problem or "none found", hardware.fix)
        return
    cores = plural(sum(chip.core_count for chip in hardware.chips), "physical core")
    count = plural(len(hardware.chips), f"{hardware.family} device")
    yield Check("devices", "ok", f"{count} with {cores}, by {hardware.found_by}")
    for chip in hardware.chips:
        for holder in chip.holders:
            yield Check(f"nd{chip.index}", "note", f"in use by pid {holder.pid}: {holder.command}")
        for core in (f"nd{chip.index}:nc{number}" for number in range(chip.core_count)):
            if (note := leases.holder_of(core)) is not None:
                what = "found dead" if note.get("dead") else "leased"
                yield Check(core, "note", f"{what} by {leases.describe_holder(note)}")
    try:
        slots_for(hardware, 1, os.environ)
    except NkiError as error:
        yield _missing("cores", error)


def _tool_checks() -> Iterator[Check]:
    fix = "install aws-neuronx-tools"
    for name, loss in (
        ("neuron-ls", "devices are found through sysfs, and their users cannot be named"),
        ("neuron-dump", "faults leave no core dump"),
    ):
        path = find_tool(name)
        yield Check(name, "ok", path) if path else Check(name, "note", f"not found: {loss}", fix)


def _variable_checks() -> Iterator[Check]:
    for name, effect in _VARIABLES.items():
        if name in os.environ:
            yield Check("variable", "note", f"{name}={os.environ[name]}: {effect}")
