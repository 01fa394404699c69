"""A worker that says what its interpreter has of the SDK. It touches no device."""

import contextlib
import importlib
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_nki.backends.workers.serving import serve
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.plain_data import to_plain


@dataclass
class SdkFacts:
    versions: dict[str, str] = field(default_factory=dict)
    import_error: str = ""  # why the package that was asked for cannot be used
    is_placeholder: bool = False  # it is PyPI's empty package of that name
    lacks_libnrt: bool = False
    legacy_api: bool = False
    compiler: str = ""  # the path of neuronx-cc


def _import(facts: SdkFacts, package: str, attribute: str) -> None:
    # PyPI's placeholders import, and so does the nki wheel's own, different nrtpy.
    try:
        module = importlib.import_module(package)
    except Exception as error:
        facts.import_error = f"{type(error).__name__}: {error}"
        facts.lacks_libnrt = "libnrt" in str(error)
        facts.is_placeholder = _is_placeholder(package)
        return
    if not hasattr(module, attribute):
        facts.import_error = f"the {package} that it imports has no {attribute}"
        facts.is_placeholder = _is_placeholder(package)
    elif version := _installed(package) or getattr(module, "__version__", ""):
        facts.versions[package] = str(version)


def _is_placeholder(distribution: str) -> bool:
    """AWS's wheels have many modules and compiled code; those on PyPI only reserve the name."""
    try:
        files = importlib.metadata.files(distribution)
    except importlib.metadata.PackageNotFoundError:
        return False
    return files is not None and sum(file.suffix in (".py", ".so") for file in files) <= 2


def _installed(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _compiler_version(tool: str) -> str:
    # Asking takes a second, so metadata serves where it describes this very program.
    beside_python = os.path.dirname(tool) == os.path.dirname(sys.executable)
    if beside_python and (version := _installed("neuronx-cc")):
        return version
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run([tool, "--version"], capture_output=True, timeout=120)
        if found := re.search(rb"Compiler version (\S+)", said.stdout + said.stderr):
            return found[1].decode(errors="replace")
    return ""


def compiler_facts() -> SdkFacts:
    facts = SdkFacts({"python": platform.python_version(), "numpy": np.__version__})
    _import(facts, "nki", "jit")
    if facts.import_error:
        legacy = SdkFacts()
        _import(legacy, "neuronxcc.nki", "baremetal")
        facts.legacy_api = not legacy.import_error
    facts.compiler = shutil.which("neuronx-cc") or ""
    if facts.compiler and (version := _compiler_version(facts.compiler)):
        facts.versions["neuronx-cc"] = version
    return facts


def runtime_facts() -> SdkFacts:
    facts = SdkFacts({"python": platform.python_version(), "numpy": np.__version__})
    _import(facts, "nrtpy", "NrtpyModel")
    return facts


def _handle(request: Message) -> Message:
    facts: Any = compiler_facts() if request.data["role"] == "compiler" else runtime_facts()
    return Message(to_plain(facts))


def main(channel: int) -> None:
    serve(channel, _handle)
