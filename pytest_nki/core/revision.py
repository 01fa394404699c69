"""Reads a git revision. Nothing here writes to the repository, its index or its work tree."""

import functools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import setup_error


@dataclass(frozen=True)
class Revision:
    name: str  # as the user wrote it
    commit: str
    repository: str  # the top of its work tree

    @classmethod
    def find(cls, name: str, folder: Path) -> "Revision":
        """The commit that ``name`` means in the repository around ``folder``."""
        top = _git(folder, "rev-parse", "--show-toplevel")
        if top.returncode:
            complaint = top.stderr.decode(errors="replace").strip().partition("\n")[0]
            if "not a git repository" in complaint:
                raise setup_error("bad-setting", f"{folder} is not in a git repository")
            raise setup_error("bad-setting", f"git cannot read {folder}: {complaint}")
        repository = os.fsdecode(top.stdout).removesuffix("\n")
        # In two steps, since a name such as ":/words" would swallow the suffix.
        commit = _resolved(repository, name)
        commit = commit and _resolved(repository, commit + "^{commit}")
        if not commit:
            shallow = _git(repository, "rev-parse", "--is-shallow-repository").stdout
            hint = (
                "; the clone is shallow, so fetch it first" if shallow.startswith(b"true") else ""
            )
            message = f"the git repository at {repository} has no revision {name!r}{hint}"
            raise setup_error("bad-setting", message)
        return cls(name, commit, repository)

    def __str__(self) -> str:
        return self.name if self.commit.startswith(self.name) else f"{self.name} ({self.short})"

    @property
    def short(self) -> str:
        return self.commit[:7]

    def inner_path(self, path: str) -> str | None:
        """What git calls the path, or None if it lies outside the repository."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.repository):
            return None
        return real.relative_to(self.repository).as_posix()

    def has_file(self, path: str) -> bool:
        return self.inner_path(path) in _listing(self.repository, self.commit)[0]

    def has_folder(self, path: str) -> bool:
        return self.inner_path(path) in _listing(self.repository, self.commit)[1]

    def read(self, path: str) -> bytes:
        blob = _git(self.repository, "cat-file", "blob", f"{self.commit}:{self.inner_path(path)}")
        if blob.returncode:
            raise setup_error("bad-setting", f"git cannot read {display_path(path)} at {self}")
        return blob.stdout


def _resolved(repository: str, name: str) -> str:
    answer = _git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", name)
    commit = "" if answer.returncode else answer.stdout.decode().strip()
    return commit if commit.isalnum() else ""


@functools.lru_cache(maxsize=4)
def _listing(repository: str, commit: str) -> tuple[frozenset[str], frozenset[str]]:
    """The Python files of a commit, and the folders that hold any."""
    names = os.fsdecode(_git(repository, "ls-tree", "-r", "-z", "--name-only", commit).stdout)
    files = frozenset(name for name in names.split("\0") if name.endswith(".py"))
    return files, frozenset(each.as_posix() for name in files for each in Path(name).parents)


def _git(folder: str | Path, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(
            ["git", "-C", str(folder), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"LC_ALL": "C"},
            check=False,
        )
    except (OSError, ValueError) as error:
        raise setup_error("bad-setting", f"git cannot be run: {error}") from None
