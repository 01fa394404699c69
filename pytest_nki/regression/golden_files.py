"""One golden on disk: its arrays, and what made them."""

from dataclasses import dataclass, field
from pathlib import Path

from pytest_nki.core.array_files import load_arrays, save_arrays
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.core.text import other_version, printable

FORMAT = "pytest-nki golden"
VERSION = 1

_RECOVERY = "--nki-update never overwrites a file that it cannot read; to start afresh, delete it"


@dataclass(frozen=True)
class Origin:
    test: str
    device: str
    backend: str
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def is_hardware(self) -> bool:
        return self.backend == "neuron"

    def __str__(self) -> str:
        if self.is_hardware:
            return printable(f"{self.device} hardware")
        return printable(f"the {self.backend}, as {self.device}")


@dataclass(frozen=True)
class Golden:
    arrays: dict[str, Array]
    origin: Origin


def read_golden(path: Path) -> Golden:
    __tracebackhide__ = True
    try:
        stored = load_arrays(path)
    except NkiSetupError as error:
        error.diagnostics[0].notes.append(_RECOVERY)
        raise
    metadata = stored.metadata if isinstance(stored.metadata, dict) else {}
    if metadata.get("format") != FORMAT:
        cause = "it holds arrays, but is not a golden"
    elif metadata.get("version") != VERSION:
        cause = other_version(metadata.get("version"), VERSION)
    else:
        try:
            return Golden(stored.arrays, from_plain(Origin, metadata))
        except ValueError as error:
            cause = f"it is damaged ({error})"
    raise setup_error("bad-stored-file", f"cannot read {display_path(path)}: {cause}", _RECOVERY)


def write_golden(path: Path, golden: Golden) -> None:
    __tracebackhide__ = True
    metadata = {"format": FORMAT, "version": VERSION, **to_plain(golden.origin)}
    try:
        save_arrays(path, golden.arrays, metadata)
    except OSError as error:
        message = f"cannot write {display_path(path)}: {error.strerror or error}"
        raise setup_error("bad-stored-file", message) from None
