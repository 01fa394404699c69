"""Parses the values that options, markers and commands share. Each raises NkiSetupError."""

import math
import re
from collections.abc import Iterable

from pytest_nki.core.device import DEVICES, parse_device
from pytest_nki.core.errors import setup_error
from pytest_nki.core.text import did_you_mean


def words(value: object) -> list[str]:
    """The words of a string, or of a list of strings, split at commas and spaces."""
    if isinstance(value, str):
        return re.findall(r"[^,\s]+", value)
    if isinstance(value, list | tuple | set | frozenset):
        return [word for item in value for word in words(item)]
    raise setup_error("bad-setting", f"expected a name or a list of names, not {value!r}")


def one_of(value: str, choices: Iterable[str], kind: str) -> str:
    names = list(choices)
    if value.lower() not in names:
        raise setup_error(
            "bad-setting",
            f"unknown {kind} {value!r}{did_you_mean(value, names)}; choose from {', '.join(names)}",
        )
    return value.lower()


def devices(value: object) -> tuple[str, ...]:
    names: list[str] = []
    for word in words(value) or [""]:
        names += DEVICES if word.lower() == "all" else [parse_device(word)]
    return tuple(dict.fromkeys(names))


def seconds(value: object) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise setup_error("bad-setting", f"expected a positive number of seconds, not {value!r}")
    return number


def check_keywords(given: Iterable[str], known: tuple[str, ...]) -> None:
    for keyword in given:
        if keyword not in known:
            raise setup_error(
                "bad-setting",
                f"unknown argument {keyword!r}{did_you_mean(keyword, known)}; "
                f"it takes {', '.join(known) or 'only names'}",
            )
