"""Paths in flags and variables. The SDK's processes work in a folder of their own."""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping

from pytest_nki.core.directives import LEGACY_FLAGS

_PATH_VARIABLE = re.compile(r".*_(DIR|DIRECTORY|FOLDER|FILE|URL)|NEURON_RT_LOG_LOCATION_.*")
_WORD = re.compile(r"[^\s=,@'\"]+")
_FLAGS = ("NEURON_CC_FLAGS", LEGACY_FLAGS)


def anchored(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables, with each relative path made to mean what it means to the test."""
    return {
        name: _anchored_flags(text) if name in _FLAGS else _anchored_value(name, text)
        for name, text in variables.items()
    }


def checksums(variables: Mapping[str, str]) -> dict[str, str | None]:
    """Of each file that the variables name. None stands for what cannot be summed: a folder."""
    paths = [
        text for name, text in variables.items() if name not in _FLAGS and os.path.isfile(text)
    ]
    for flag in (flag for name in _FLAGS for flag in _split(variables.get(name, ""))):
        paths += [path for path in _paths_in(flag) if os.path.exists(path)]
    return {path: _checksum(path) for path in paths}


def _split(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError:  # for the compiler to refuse
        return []


def _checksum(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return None


def _anchored_value(name: str, text: str) -> str:
    if text in ("", "console", "syslog") or "://" in text:
        return text
    if name.endswith("PATH"):
        return os.pathsep.join(os.path.join(os.getcwd(), each) for each in text.split(os.pathsep))
    # Other values, such as "trn2", may be a file's name by chance.
    if _PATH_VARIABLE.fullmatch(name) or (not {".", "/"}.isdisjoint(text) and _is_path(text)):
        return os.path.join(os.getcwd(), text)
    return text


def _is_path(word: str) -> bool:
    """A bare word counts only if it is a file, since a flag's value may be a folder's name too."""
    parent = os.path.dirname(word)
    return (os.path.isfile(word) and not word.isdigit()) or (bool(parent) and os.path.isdir(parent))


def _paths_in(flag: str) -> list[str]:
    """The flag's whole value if that is a path, which may hold spaces; else any of its words."""
    value = flag.partition("=")[2] if flag.startswith("-") else flag.removeprefix("@")
    return [value] if _is_path(value) else list(filter(_is_path, _WORD.findall(flag)))


def _anchored_flags(text: str) -> str:
    flags = _split(text)
    changed = [_anchored_flag(flag) for flag in flags]
    return text if changed == flags else shlex.join(changed)


def _anchored_flag(flag: str) -> str:
    for path in dict.fromkeys(_paths_in(flag)):
        whole_word = rf"(?<![^\s=,@'\"]){re.escape(path)}(?![^\s=,@'\"])"
        flag = re.sub(whole_word, lambda found: os.path.join(os.getcwd(), found[0]), flag)
    return flag
