"""Waivers, as ``CODE[:PATH[:LINE]]``. They stay text, with absolute paths, so that they travel."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pytest_nki.core.codes import WAIVABLE_CODES
from pytest_nki.core.diagnostic import SourceLine, display_path
from pytest_nki.core.errors import setup_error
from pytest_nki.core.values import one_of

# A path may hold commas and spaces, so it ends only where the next code begins.
_NEXT_CODE = rf"[,\s]+(?=(?:{'|'.join(WAIVABLE_CODES)})(?:[:,\s]|$))"
_WAIVER = re.compile(rf"[^,\s:]*:.*?(?={_NEXT_CODE}|[,\s]*$)|[^,\s:]+", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Waived:
    """A finding that a waiver kept quiet."""

    code: str
    location: SourceLine | None = None


class _Waiver(NamedTuple):
    code: str
    path: str = ""
    line: int | None = None

    @classmethod
    def split(cls, text: str) -> "_Waiver":
        code, _, place = text.partition(":")
        path, colon, line = place.rpartition(":")
        is_line = colon and line.isdecimal() and len(line) < 10
        return cls(code, path, int(line)) if is_line else cls(code, place)

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


def parse_waivers(value: object, folders: Sequence[Path]) -> frozenset[str]:
    """Check a string of waivers, or a list of them. A relative path is tried in each folder."""
    return frozenset(str(_checked(text, folders)) for text in _texts_in(value))


@functools.lru_cache(maxsize=4096)
def waives(waivers: frozenset[str], code: str | None, location: SourceLine | None) -> bool:
    if code in waivers:
        return True
    return location is not None and any(
        waiver.code == code
        and waiver.line in (None, location.line)
        and _is_within(location.path, waiver.path)
        for waiver in map(_Waiver.split, waivers)
    )


def narrowest_waiver(code: str, location: SourceLine | None) -> str:
    """As a user would type it here."""
    if location is None or location.path.startswith("<"):  # such as <stdin>
        return code
    return str(_Waiver(code, display_path(location.path), location.line))


def moved_waivers(waivers: frozenset[str], old_root: Path, new_root: Path) -> frozenset[str]:
    """The same waivers, for a copy of the project in another folder."""
    return waivers | {
        str(waiver._replace(path=str(new_root / Path(waiver.path).relative_to(old_root))))
        for waiver in map(_Waiver.split, waivers)
        if waiver.path and Path(waiver.path).is_relative_to(old_root)
    }


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str):
        yield from _WAIVER.findall(value)
    else:
        raise setup_error("bad-setting", f"expected a code or a list of codes, not {value!r}")


def _checked(text: str, folders: Sequence[Path]) -> _Waiver:
    waiver = _Waiver.split(text)
    code = one_of(waiver.code, sorted(WAIVABLE_CODES), "code to waive")
    if ":" not in text:
        return _Waiver(code)
    given = os.path.expanduser(waiver.path.strip())
    if not given:
        raise setup_error("bad-setting", f"{text!r} has no path; write CODE[:PATH[:LINE]]")
    tried = list(dict.fromkeys(os.path.abspath(folder / given) for folder in folders))
    path = next(filter(os.path.exists, tried), None)
    if path is None:
        raise setup_error("bad-setting", f"cannot waive {code}: there is no {' or '.join(tried)}")
    if waiver.line is not None:
        try:
            lines = len(Path(path).read_bytes().splitlines())
        except OSError as error:
            message = f"cannot waive {code} at a line of {display_path(path)}: {error.strerror}"
            raise setup_error("bad-setting", message) from None
        if not 1 <= waiver.line <= lines:
            message = f"cannot waive {code}: {display_path(path)} has no line {waiver.line}"
            raise setup_error("bad-setting", message)
    return _Waiver(code, path, waiver.line)


def _is_within(file: str, place: str) -> bool:
    forms = (os.path.abspath, os.path.realpath)
    return any(Path(form(file)).is_relative_to(form(place)) for form in forms)
