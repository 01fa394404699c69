"""The ``nki_options`` marker."""

import shlex
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pytest

from pytest_nki.core import values
from pytest_nki.core.errors import setup_error
from pytest_nki.core.settings import LaunchOptions
from pytest_nki.core.waivers import parse_waivers

_KEYWORDS = tuple(field.name for field in fields(LaunchOptions))


def overlay(options: LaunchOptions, mark: pytest.Mark, folders: list[Path]) -> LaunchOptions:
    """Codes, flags and variables add to those already set; the rest replace them.

    A waiver's path is looked for in ``folders``.
    """
    values.check_keywords(mark.kwargs, _KEYWORDS)
    if mark.args:
        raise setup_error("bad-setting", f"it takes only keywords: {', '.join(_KEYWORDS)}")
    changes = {name: _parse(name, value, options, folders) for name, value in mark.kwargs.items()}
    return replace(options, **changes)


def _parse(name: str, value: Any, before: LaunchOptions, folders: list[Path]) -> Any:
    match name:
        case "lnc" if value not in (1, 2) or not hasattr(value, "__index__") or value is True:
            raise setup_error("bad-setting", f"lnc must be 1 or 2, not {value!r}")
        case "lnc":
            return int(value)
        case "timeout":
            return None if value is None else values.seconds(value)
        case "fail_on_nan" if not isinstance(value, bool):
            raise setup_error("bad-setting", f"fail_on_nan must be True or False, not {value!r}")
        case "repeat" if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
            raise setup_error("bad-setting", f"repeat must be a whole number from 1, not {value!r}")
        case "repeat":
            return int(value)
        case "allow":
            return before.allow | parse_waivers(value, folders)
        case "cc_flags":
            return before.cc_flags + _flags(value)
        case "env":
            return before.env | _variables(value)
    return value


def _flags(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        try:
            return tuple(shlex.split(value))
        except ValueError as error:
            raise setup_error("bad-setting", f"cc_flags={value!r}: {error}") from None
    if isinstance(value, list | tuple) and all(isinstance(flag, str) for flag in value):
        return tuple(value)
    raise setup_error("bad-setting", f"cc_flags must be a string or a list of them, not {value!r}")


def _variables(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise setup_error("bad-setting", f"env must map names to values, not be {value!r}")
    for name, setting in value.items():
        usable_name = isinstance(name, str) and name and "=" not in name
        if not usable_name or setting is None or "\0" in f"{name}{setting}":
            raise setup_error("bad-setting", f"env cannot set {name!r} to {setting!r}")
    return {name: str(setting) for name, setting in value.items()}
