"""A content-addressed store of NEFFs, shared by workers, runs and hosts.

An entry is one file: a checksum line, a line of JSON and the NEFF. It appears by rename, so readers
need no lock. The lock of a key only keeps a second process from compiling the same kernel.
"""

import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import setup_error
from pytest_nki.core.files import replacing
from pytest_nki.core.settings import Settings
from pytest_nki.core.text import byte_size

DEFAULT_FOLDER = Path(".pytest_cache", "d", "nki-neff")
SIZE_VARIABLE = "PYTEST_NKI_CACHE_SIZE"
DEFAULT_MAX_BYTES = 4 * 1024**3

# The format's version is in the folder's name, so that releases can share a cache folder.
_ENTRIES_FOLDER = "neffs-v1"
_ENTRY_SUFFIX = ".neff-entry"
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.neff-entry")
_LOCK_NAME = re.compile(r"[0-9a-f]{64}\.lock")
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_ABANDONED_AFTER_S = 3600
_QUIET_WAIT_S = 2.0


@dataclass(frozen=True)
class CachedNeff:
    neff: bytes
    metadata: Any


@dataclass(frozen=True)
class StoredEntry:
    path: Path
    size: int
    last_used: float


def cache_folder(settings: Settings) -> Path:
    return settings.cache_dir or settings.root / DEFAULT_FOLDER


def parse_size(text: str, source: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    if not found:
        raise setup_error("bad-setting", f"{source} must be a size such as 500M, not {text!r:.40}")
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))


class Entry:
    """The place of one key: a hit, or the right to fill it."""

    def __init__(self, cache: "NeffCache", key: str) -> None:
        self._cache = cache
        self._key = key
        self.hit = cache.read(key)
        self.problem = ""

    def store(self, neff: Path, metadata: Any = None) -> None:
        """Never raises OSError: a cache that cannot be written only costs time."""
        try:
            size = neff.stat().st_size
            if size > self._cache.max_bytes:
                self.problem = (
                    f"a NEFF of {byte_size(size)} was not cached: the cache's limit is "
                    f"{byte_size(self._cache.max_bytes)} ({SIZE_VARIABLE})"
                )
            elif size:
                self._cache.write(self._key, neff.read_bytes(), metadata)
        except OSError as error:
            self.note_unwritable(error)

    def note_unwritable(self, error: OSError) -> None:
        folder = display_path(self._cache.folder)
        self.problem = f"cannot write the NEFF cache in {folder}: {error.strerror or error}"


class NeffCache:
    def __init__(self, folder: Path, max_bytes: int | None = None) -> None:
        if max_bytes is None:
            given = os.environ.get(SIZE_VARIABLE)
            max_bytes = parse_size(given, SIZE_VARIABLE) if given else DEFAULT_MAX_BYTES
        self.folder = folder
        self.max_bytes = max_bytes
        self._entries = folder / _ENTRIES_FOLDER

    @contextlib.contextmanager
    def entry(self, key: str, on_wait: Callable[[str], None] | None = None) -> Iterator[Entry]:
        """On a miss, others who want this key wait until the block ends."""
        entry = Entry(self, key)
        with contextlib.ExitStack() as stack:
            if entry.hit is None:
                try:
                    stack.callback(self._lock(key, on_wait).release)
                except OSError as error:
                    entry.note_unwritable(error)
                entry.hit = self.read(key)
            yield entry

    def read(self, key: str) -> CachedNeff | None:
        """None also for a damaged entry, which the next ``write`` replaces."""
        path = self._path(key, _ENTRY_SUFFIX)
        try:
            with path.open("rb") as stream:
                checksum, header, neff = stream.readline(), stream.readline(), stream.read()
        except OSError:
            return None
        if checksum != _checksum(key, header, neff):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return CachedNeff(neff, json.loads(header))

    def write(self, key: str, neff: bytes, metadata: Any) -> None:
        header = json.dumps(metadata).encode() + b"\n"
        self._create_folder()
        with replacing(self._path(key, _ENTRY_SUFFIX)) as stream:
            stream.writelines((_checksum(key, header, neff), header, neff))
        self.prune(self.max_bytes)

    def entries(self) -> list[StoredEntry]:
        """The most recently used first."""
        return sorted(self._files(_ENTRY_NAME), key=lambda each: each.last_used, reverse=True)

    def prune(self, max_bytes: int) -> list[StoredEntry]:
        """Remove the least recently used entries until the rest fit, and return the removed."""
        removed, total = [], 0
        for entry in self.entries():
            total += entry.size
            if total > max_bytes or not max_bytes:
                entry.path.unlink(missing_ok=True)
                removed.append(entry)
        self._remove_leftovers(0 if removed or not max_bytes else _ABANDONED_AFTER_S)
        return removed

    def _remove_leftovers(self, lock_age_s: float) -> None:
        now = time.time()
        for partial in self._files(_PARTIAL_NAME):
            if now - partial.last_used > _ABANDONED_AFTER_S:
                partial.path.unlink(missing_ok=True)
        for lock in self._files(_LOCK_NAME):
            # At worst, a process that has just opened this lock compiles a kernel a second time.
            if now - lock.last_used >= lock_age_s:
                with contextlib.suppress(OSError), filelock.FileLock(lock.path, timeout=0):
                    lock.path.unlink()

    def _files(self, pattern: re.Pattern[str]) -> Iterator[StoredEntry]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for file in list(os.scandir(self._entries)):
                if pattern.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                    with contextlib.suppress(FileNotFoundError):  # another process pruned it
                        status = file.stat()
                        yield StoredEntry(Path(file.path), status.st_size, status.st_mtime)

    def _path(self, key: str, suffix: str) -> Path:
        if not _ENTRY_NAME.fullmatch(key + _ENTRY_SUFFIX):
            raise ValueError(f"a cache key is a SHA-256 in hexadecimal, not {key!r}")
        return self._entries / (key + suffix)

    def _lock(self, key: str, on_wait: Callable[[str], None] | None) -> filelock.BaseFileLock:
        self._create_folder()
        lock = filelock.FileLock(self._path(key, ".lock"))
        try:
            lock.acquire(timeout=_QUIET_WAIT_S)
        except filelock.Timeout:
            if on_wait:
                on_wait("waiting for another process that is compiling the same kernel")
            lock.acquire()
        return lock

    def _create_folder(self) -> None:
        # pytest marks its cache as ignored only if it is the one to create it.
        pytests = (each for each in self.folder.parents if each.name == DEFAULT_FOLDER.parts[0])
        for folder in (*pytests, self._entries):
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")


def _checksum(key: str, header: bytes, neff: bytes) -> bytes:
    digest = hashlib.sha256(key.encode() + header)
    digest.update(neff)
    return digest.hexdigest().encode() + b"\n"
