"""The files of a kept test folder, and the records in its ``test.json``."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.settings import LaunchOptions

FORMAT = "pytest-nki artifacts"
VERSION = 1

TEST_FILE = "test.json"
REPORT_FILE = "report.txt"
SOURCE_FOLDER = "source"
# Under their own names, pytest would collect kept test modules and load kept conftest files.
SOURCE_SUFFIX = ".src"

CALL_FILE = "call.json"
INPUTS_FILE = "inputs.npz"
OUTPUTS_FILE = "outputs.npz"
OPERANDS_FILE = "operands.npz"
INSTRUCTIONS_FILE = "instructions.txt"
NEFF_FILE = "kernel.neff"
LOADED_NEFF_FILE = "loaded.neff"
LAUNCH_FILES = (CALL_FILE, INPUTS_FILE, OUTPUTS_FILE, OPERANDS_FILE, INSTRUCTIONS_FILE)


def source_checksum(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()


def launch_folder_name(number: int) -> str:
    return f"launch-{number}"


def mismatch_file_name(number: int) -> str:
    return f"mismatch-{number}.npz"


@dataclass
class KeptLaunch:
    number: int
    kernel: str
    device: str
    backend: str
    mode: str
    options: LaunchOptions
    finished: bool = False  # False: the launch was interrupted
    diagnostics: list[Diagnostic] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    not_replayable: str = ""  # why there is no call.json


@dataclass(frozen=True)
class Origin:
    """Where in a launch's outputs a compared array came from: a view, counted in elements."""

    launch: int
    output: str
    offset: int
    strides: tuple[int, ...]


@dataclass
class KeptMismatch:
    number: int
    label: str
    rtol: float
    atol: float | None  # None: the default
    equal_nan: bool
    origin: Origin | None  # None: the test computed what it compared
    has_arrays: bool = True  # False: the run's folder had no room for them


@dataclass
class KeptTest:
    test_id: str
    failed: bool
    versions: dict[str, str]
    launches: list[KeptLaunch]
    mismatches: list[KeptMismatch]
    settings: dict[str, Any] = field(default_factory=dict)
    dropped_launches: int = 0
    dropped_mismatches: int = 0
    # None: a folder from before this was recorded.
    failed_in_own_code: bool | None = None  # not only in a launch or a comparison that is kept

    @property
    def used_compiler(self) -> bool:
        """Whether the run asked for the real compiler, whatever its back end."""
        return bool(self.settings.get("compile") or self.settings.get("compile_only"))
