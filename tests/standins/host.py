"""Sets up an imagined Neuron host in a folder: interpreters, tools, devices and their faults."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
SITE = HERE / "site"
OTHER_PYTHON_VARIABLE = "PYTEST_NKI_OTHER_PYTHON"

DEFAULTS = {
    "family": "trn2",
    "cores": 2,  # physical
    "missing": [],  # of "libnrt", "driver", "device"
    "nki_version": "0.6.0",
    "compiler_version": "2.27.0.0+standin",
    "legacy_api": True,
    "private_interface": "present",  # or "absent", "changed", "forgets the LNC"
    "runtime_before_compiling": False,
    "takes_outputs": True,
    "lists_processes": True,
    "room_for_models": 100,
    "dump": "whole",  # or "late", "empty", "cut", "none"
    "latencies_ms": [0.25, 0.5, 0.75],  # of successive executions
    "second_core_ms": 0.02,
    "can_trace": True,
    # By kernel name: "crash", "hang", "deaf" (hangs and ignores SIGTERM), "sleep:S", and more.
    "trace": {},
    "compile": {},
    "execute": {},
    "repository": str(HERE.parent.parent),
    "python": sys.executable,
}
WHERE_PACKAGES_ARE = """
import importlib.util, json, os, sys
specs = [importlib.util.find_spec(name) for name in ("numpy", "ml_dtypes")]
print(json.dumps([sys.version_info[:2], [os.path.dirname(spec.origin) for spec in specs]]))
"""


@dataclass(frozen=True)
class Interpreters:
    """As AWS asks, nki and nrtpy are apart. Neither has pytest, and the runtime's no ml_dtypes."""

    compiler: str
    runtime: str


def _packages_of(python):
    done = subprocess.run([python, "-c", WHERE_PACKAGES_ARE], capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else None


def other_python():
    """A Python of another minor version that has NumPy and ml_dtypes, or None."""
    named = [os.environ.get(OTHER_PYTHON_VARIABLE)]
    for python in filter(None, named + [shutil.which(f"python3.{n}") for n in range(10, 16)]):
        found = _packages_of(python)
        if found and tuple(found[0]) != sys.version_info[:2]:
            return python
    return None


def write_tool(folder, name):
    script = HERE / "bin" / f"{name.replace('-', '_')}.py"
    command = shlex.join([sys.executable, "-S", str(script)]) if script.exists() else "true"
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(
        f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(SITE))} exec {command} "$@"\n'
    )
    (folder / name).chmod(0o755)


def make_interpreter(folder, standins, libraries=("numpy",), python=sys.executable):
    (major, minor), places = _packages_of(python)
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    site = folder / "lib" / f"python{major}.{minor}" / "site-packages"
    sources = [SITE / name for name in ("standin", *standins)]
    for place in map(Path, places):
        if place.name in libraries:
            sources += [place, *place.parent.glob(f"{place.name}.libs")]
    for source in sources:
        (site / source.name).symlink_to(source)
    return str(folder / "bin" / "python")


def make_interpreters(folder, python=sys.executable):
    compiler = make_interpreter(
        folder / "nki", ["nki", "neuronxcc"], ["numpy", "ml_dtypes"], python
    )
    write_tool(folder / "nki" / "bin", "neuronx-cc")
    return Interpreters(compiler, make_interpreter(folder / "nrtpy", ["nrtpy"], python=python))


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.settings = dict(DEFAULTS)
        folder.mkdir()
        for tool in ("neuron-ls", "neuron-dump"):
            write_tool(folder / "bin", tool)
        (folder / "journal.jsonl").touch()
        self.change()

    @property
    def environment(self):
        return {
            "STANDIN_STATE": str(self.folder),
            "PYTEST_NKI_LOCK_DIR": str(self.folder / "leases"),
            "OPENBLAS_NUM_THREADS": "1",
            "PATH": os.pathsep.join([str(self.folder / "bin"), os.defpath]),
        }

    def with_sdk_in_own_interpreter(self):
        """The variables that put nki and nrtpy into whichever Python starts next."""
        write_tool(self.folder / "bin", "neuronx-cc")
        return {"PYTHONPATH": str(SITE)}

    def change(self, **settings):
        assert settings.keys() <= DEFAULTS.keys()
        self.settings |= settings
        aside = self.folder / "host.new"
        aside.write_text(json.dumps(self.settings))
        aside.replace(self.folder / "host.json")

    def events(self, kind):
        lines = (self.folder / "journal.jsonl").read_text().splitlines(keepends=True)
        entries = [json.loads(line) for line in lines if line.endswith("\n")]
        return [entry for entry in entries if entry["event"] == kind]

    def compiled(self):
        return [entry["kernel"] for entry in self.events("compile")]
