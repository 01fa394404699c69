"""The NKI release of an installed SDK, to which the emulator is held unless told otherwise."""

import subprocess
import sys
from dataclasses import replace

from pytest_nki.backends.import_hook import sdk_installed
from pytest_nki.core.releases import nearest_release
from pytest_nki.core.settings import Settings

# Importing the SDK takes seconds. A copy that pip did not install has no metadata, only its source.
_PRINT_VERSION = r"""
import importlib.metadata, importlib.util, re
try:
    print(importlib.metadata.version("nki"))
except importlib.metadata.PackageNotFoundError:
    source = open(importlib.util.find_spec("nki").origin).read()
    print(re.search(r"__version__ = .(\d[\w.+]*)", source)[1])
"""
_TIMEOUT_S = 60


def with_default_release(settings: Settings) -> Settings:
    python = settings.compiler_python
    if settings.nki_version or (python == sys.executable and not sdk_installed()):
        return settings
    from pytest_nki.backends.workers.process import inherited_environment  # loads NumPy

    try:
        said = subprocess.run(
            [python, "-c", _PRINT_VERSION],
            env=inherited_environment(python),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return settings  # the first launch that needs this interpreter says what is wrong with it
    last_line = said.stdout.decode(errors="replace").strip().rpartition("\n")[2]
    return replace(settings, nki_version=nearest_release(last_line))
