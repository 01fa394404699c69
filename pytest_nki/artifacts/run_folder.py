"""Numbered run folders, shared by the processes of one run, and the pruning of old ones."""

import contextlib
import fcntl
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pytest_nki.artifacts import array_store
from pytest_nki.artifacts.inventory import remove_inventoried
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.files import safe_name, write_text

EARLIER_RUNS_KEPT = 5

_FORMAT = "pytest-nki run"
_VERSION = 1
_RUN_FILE = "run.json"
_IGNORE_FILE = ".gitignore"
_LOCK_FILE = ".pytest-nki.lock"
_RUN_NAME = re.compile(r"run-([1-9][0-9]{0,17})")


class RunFolder:
    """One run's place under the artifacts folder. Nothing is written until ``path`` is read."""

    def __init__(self, root: Path, run_id: str, *, on_request: bool = False) -> None:
        self.root = root
        self._run_id = run_id
        self._on_request = on_request
        self._path: Path | None = None
        self._presence: BinaryIO | None = None

    @property
    def path(self) -> Path:
        __tracebackhide__ = True
        if self._path is None or not self._path.is_dir():
            with self.writing():
                self._path = self._join_or_create()
        return self._path

    @property
    def arrays(self) -> array_store.ArrayStore:
        """The store has no size limit if the user asked to keep artifacts."""
        limit = None if self._on_request else array_store.MAX_RUN_BYTES
        return array_store.ArrayStore(self.path, limit)

    def new_test_folder(self, name: str, test_id: str) -> Path:
        """A folder that no other test has, named after the test."""
        __tracebackhide__ = True
        with_id = safe_name(f"{name} {test_id}")
        numbered = (f"{with_id}-{number}" for number in itertools.count(2))
        names = itertools.chain([safe_name(name), with_id], numbered)
        with self.writing():
            while True:
                with contextlib.suppress(FileExistsError):
                    folder = self.path / next(names)
                    folder.mkdir()
                    return folder

    def check_writable(self) -> None:
        __tracebackhide__ = True
        existing = next(each for each in (self.root, *self.root.parents) if os.path.lexists(each))
        if not os.path.isdir(existing):
            raise self._unwritable(f"{display_path(existing)} is not a folder")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise self._unwritable(f"no permission to write in {display_path(existing)}")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failed write into an ``artifacts-unwritable`` error."""
        __tracebackhide__ = True
        try:
            yield
        except OSError as error:
            raise self._unwritable((error.strerror or str(error)).lower()) from None

    def close(self) -> None:
        """Leave the run. The last process to leave removes the folder if it holds nothing."""
        path, self._path = self._path, None
        self._leave()
        if path is not None:
            with contextlib.suppress(OSError), self._root_lock():
                if not _is_running(path):
                    _remove_if_empty(path)

    def _join_or_create(self) -> Path:
        self.check_writable()
        self.root.mkdir(parents=True, exist_ok=True)
        with self._root_lock():
            names = os.listdir(self.root)
            # The user's own folder must not vanish from git.
            if names == [_LOCK_FILE]:
                write_text(self.root / _IGNORE_FILE, "*\n")
            numbers = sorted(int(found[1]) for found in map(_RUN_NAME.fullmatch, names) if found)
            runs = {path: _read_run(path) for path in (self.root / f"run-{n}" for n in numbers)}
            path = next((path for path, run in runs.items() if run.get("id") == self._run_id), None)
            if path is None:
                path = self.root / f"run-{max(numbers, default=0) + 1}"
                self._create(path)
                _prune([path for path, run in runs.items() if run.get("on_request") is False])
            self._leave()
            # A shared lock, which dies with its process, tells other runs that this one is alive.
            self._presence = (path / _RUN_FILE).open("rb")
            fcntl.flock(self._presence, fcntl.LOCK_SH)
        return path

    def _create(self, path: Path) -> None:
        path.mkdir()
        run = {
            "format": _FORMAT,
            "version": _VERSION,
            "id": self._run_id,
            "on_request": self._on_request,
        }
        (path / _IGNORE_FILE).write_text("*\n")
        (path / _RUN_FILE).write_text(json.dumps(run, indent=1))

    def _leave(self) -> None:
        if self._presence is not None:
            self._presence.close()
            self._presence = None

    @contextlib.contextmanager
    def _root_lock(self) -> Iterator[None]:
        # filelock has no shared locks, which presence needs, and is slow to import.
        with (self.root / _LOCK_FILE).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _unwritable(self, cause: str) -> NkiSetupError:
        return setup_error(
            "artifacts-unwritable",
            f"cannot write artifacts in {display_path(self.root)}: {cause}",
            "choose another folder with --nki-artifacts-dir=DIR",
        )


def _read_run(path: Path) -> dict[str, Any]:
    """Empty for a folder that is not one of our runs."""
    try:
        run = json.loads((path / _RUN_FILE).read_bytes())
    except (OSError, ValueError):
        return {}
    is_ours = isinstance(run, dict) and run.get("format") == _FORMAT and not path.is_symlink()
    return run if is_ours and run.get("version") == _VERSION else {}


def _is_running(path: Path) -> bool:
    with (path / _RUN_FILE).open("r+b") as presence:
        try:
            fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _prune(oldest_first: list[Path]) -> None:
    for path in oldest_first[:-EARLIER_RUNS_KEPT]:
        with contextlib.suppress(OSError):
            if not _is_running(path):
                for folder in list(path.iterdir()):
                    if not folder.is_symlink():
                        remove_inventoried(folder)
                _remove_if_empty(path)


def _remove_if_empty(path: Path) -> None:
    array_store.remove_pool(path)
    if set(os.listdir(path)) <= {_RUN_FILE, _IGNORE_FILE}:
        (path / _RUN_FILE).unlink()
        (path / _IGNORE_FILE).unlink(missing_ok=True)
        path.rmdir()
