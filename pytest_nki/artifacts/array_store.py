"""The arrays of a run's kept folders: each large one is stored once, and all within a limit."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np

from pytest_nki.core.array_files import load_arrays, save_arrays
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.dtypes import Array, dtype_name
from pytest_nki.core.errors import setup_error
from pytest_nki.core.files import safe_name
from pytest_nki.core.text import byte_size

MAX_RUN_BYTES = 1024**3
SMALLEST_SHARED = 4 * 1024**2

_POOL = ".arrays"  # in the run's folder, while the run lasts
_BYTES_USED = "bytes-used"
_WRITER = "writer"
_SHARED_ARRAY = "array"


class ArrayStore:
    """A large array gets a file of its own, to which each test's folder has a hard link."""

    def __init__(self, run_folder: Path, limit: int | None) -> None:
        self._pool = run_folder / _POOL
        self._limit = limit

    def save(self, files: Mapping[Path, Mapping[str, Array]]) -> list[Path] | None:
        """Write all the files and return them; or write none, if the limit leaves no room."""
        pooled = {
            (path, name): self._pool / f"{_digest(array)}.npz"
            for path, arrays in files.items()
            for name, array in arrays.items()
            if array.nbytes >= SMALLEST_SHARED
        }
        # Without the lock, two workers that fail at once would each store the array.
        with self._locked(_WRITER) if pooled else contextlib.nullcontext():
            return self._save(files, pooled)

    def _save(
        self, files: Mapping[Path, Mapping[str, Array]], pooled: dict[tuple[Path, str], Path]
    ) -> list[Path] | None:
        sizes = {
            pooled.get((path, name), (path, name)): array.nbytes
            for path, arrays in files.items()
            for name, array in arrays.items()
            if (path, name) not in pooled or not pooled[path, name].exists()
        }
        if not self.take_room(sum(sizes.values())):
            return None
        written = []
        for path, arrays in files.items():
            beside = {}
            for name in arrays:
                if (path, name) in pooled:
                    written.append(path.with_name(f"{path.stem}.{safe_name(name)}.npz"))
                    beside[name] = written[-1].name
                    _link_or_write(pooled[path, name], written[-1], arrays[name])
            inside = {name: array for name, array in arrays.items() if name not in beside}
            save_arrays(path, inside, {"beside": beside} if beside else None)
            written.append(path)
        return written

    def take_room(self, size: int, *, regardless: bool = False) -> bool:
        """Count bytes against the limit, which all the processes of the run share."""
        if self._limit is None:
            return True
        with self._locked(_BYTES_USED) as ledger:
            ledger.seek(0)
            used = int(ledger.read() or 0) + size
            if used > self._limit and not regardless:
                return False
            ledger.truncate(0)
            ledger.write(str(used))
        return True

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[TextIO]:
        self._pool.mkdir(exist_ok=True)
        with (self._pool / name).open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file


def load_kept_arrays(path: Path) -> dict[str, Array]:
    """The arrays in the file, and those that it names in files beside it."""
    stored = load_arrays(path)
    beside = stored.metadata.get("beside") if isinstance(stored.metadata, dict) else None
    for name, file_name in beside.items() if isinstance(beside, dict) else ():
        file = path.parent / os.path.basename(str(file_name))
        if (array := load_arrays(file).arrays.get(_SHARED_ARRAY)) is None:
            message = f"cannot read {display_path(file)}: it does not hold {name!r}"
            raise setup_error("bad-stored-file", message)
        stored.arrays[name] = array
    return stored.arrays


def no_room() -> str:
    return (
        f"the run's folder reached its limit of {byte_size(MAX_RUN_BYTES)}; "
        "--nki-keep-artifacts lifts the limit"
    )


def remove_pool(run_folder: Path) -> None:
    """Drop the run's own links, so that deleting its tests' folders frees the space."""
    shutil.rmtree(run_folder / _POOL, ignore_errors=True)


def _link_or_write(pooled: Path, path: Path, array: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(pooled, path)
    except OSError:  # it is the first, or this file system has no hard links
        save_arrays(path, {_SHARED_ARRAY: array})
        with contextlib.suppress(OSError):
            os.link(path, pooled)


def _digest(array: Array) -> str:
    digest = hashlib.sha256(f"{dtype_name(array.dtype)}{array.dtype.str}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
