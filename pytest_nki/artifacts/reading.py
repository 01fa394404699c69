"""Opens a kept test folder. Whatever is wrong with it is a ``bad-stored-file`` error."""

import json
import shlex
from pathlib import Path
from typing import Any

from pytest_nki.artifacts import kept_format
from pytest_nki.artifacts.array_store import load_kept_arrays
from pytest_nki.artifacts.kept_format import KeptLaunch, KeptMismatch, KeptTest
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.plain_data import from_plain
from pytest_nki.core.text import byte_size, other_version
from pytest_nki.transport.packed import PackedCall

_MAX_TEXT_BYTES = 256 * 1024**2
_SUGGESTED_FOLDERS = 5


class KeptFolder:
    def __init__(self, path: Path) -> None:
        self.path = _test_folder(path)
        file = self.path / kept_format.TEST_FILE
        record = _read_json(file)
        if record.get("format") != kept_format.FORMAT:
            raise _unreadable(file, "pytest-nki did not write it")
        if record.get("version") != kept_format.VERSION:
            raise _unreadable(file, other_version(record.get("version"), kept_format.VERSION))
        try:
            self.test = from_plain(KeptTest, record)
        except ValueError as error:
            raise _unreadable(file, f"it is damaged ({error})") from None

    def launch_file(self, launch: KeptLaunch, name: str) -> Path:
        return self.path / kept_format.launch_folder_name(launch.number) / name

    def call(self, launch: KeptLaunch) -> PackedCall:
        file = self.launch_file(launch, kept_format.CALL_FILE)
        manifest = _read_json(file)
        try:
            manifest["files"] = [self._source(each) for each in manifest["files"]]
        except (KeyError, TypeError, ValueError) as error:
            raise _unreadable(file, f"it is damaged ({error})") from None
        inputs = load_kept_arrays(self.launch_file(launch, kept_format.INPUTS_FILE))
        return PackedCall(manifest, inputs)

    def outputs(self, launch: KeptLaunch) -> dict[str, Array]:
        return load_kept_arrays(self.launch_file(launch, kept_format.OUTPUTS_FILE))

    def compared(self, mismatch: KeptMismatch) -> tuple[Array, Array]:
        """What the test got, and what it expected."""
        file = self.path / kept_format.mismatch_file_name(mismatch.number)
        arrays = load_kept_arrays(file)
        if arrays.keys() != {"actual", "expected"}:
            raise _unreadable(file, "it does not hold both of the arrays that were compared")
        return arrays["actual"], arrays["expected"]

    def _source(self, entry: dict[str, str]) -> dict[str, str]:
        name = Path(entry["kept_as"])
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"{name} is outside the folder")
        text = _read_text(self.path / name)
        if kept_format.source_checksum(text) != entry["sha256"]:
            cause = "it has changed; to try a fix, edit the project and use --source=current"
            raise _unreadable(self.path / name, cause)
        return {"path": entry["path"], "text": text}


def _test_folder(path: Path) -> Path:
    """The test's folder, given that, or a file or a launch folder in it."""
    path = path.absolute()
    if not path.exists():
        raise _unreadable(path, "there is no such folder")
    for folder in (path, path.parent):
        if (folder / kept_format.TEST_FILE).is_file():
            return folder
    below = sorted(
        file.parent
        for depth in ("*", "run-*/*")
        for file in path.glob(f"{depth}/{kept_format.TEST_FILE}")
    )
    commands = [f"pytest-nki replay {shlex.quote(display_path(each))}" for each in below]
    raise setup_error(
        "bad-stored-file",
        f"{display_path(path)} is not the kept folder of a test: it has no {kept_format.TEST_FILE}",
        "\n".join(["name one test's folder:", *commands[-_SUGGESTED_FOLDERS:]]) if below else "",
    )


def _read_text(file: Path) -> str:
    try:
        if file.stat().st_size > _MAX_TEXT_BYTES:
            raise _unreadable(file, f"it is larger than {byte_size(_MAX_TEXT_BYTES)}")
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise _unreadable(file, (error.strerror or "it cannot be opened").lower()) from None
    except ValueError:
        raise _unreadable(file, "it is not UTF-8 text") from None


def _read_json(file: Path) -> dict[str, Any]:
    try:
        record = json.loads(_read_text(file))
    except (ValueError, RecursionError) as error:
        raise _unreadable(file, f"it is damaged ({error})") from None
    if not isinstance(record, dict):
        raise _unreadable(file, "pytest-nki did not write it")
    return record


def _unreadable(path: Path, cause: str) -> NkiSetupError:
    return setup_error("bad-stored-file", f"cannot read {display_path(path)}: {cause}")
