"""Checks the options that were given, and turns them into Settings."""

import os
import shutil
from pathlib import Path
from typing import Any

import pytest

from pytest_nki.backends.installed_release import with_default_release
from pytest_nki.core import values
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.releases import parse_release
from pytest_nki.core.revision import Revision
from pytest_nki.core.settings import Settings
from pytest_nki.core.waivers import parse_waivers
from pytest_nki.plugin.options import flag_of, ini_value

_FIELDS = {"device": "devices", "version": "nki_version"}
_PROFILES = ("system", "device", "session", "full")


def resolve_settings(config: pytest.Config, given: dict[str, tuple[Any, bool]]) -> Settings:
    fields: dict[str, Any] = {
        "root": config.rootpath,
        "artifacts_dir": config.rootpath / "nki-artifacts",
    }
    for name, (value, on_command_line) in given.items():
        fields[_FIELDS.get(name, name)] = resolve_option(config, name, value, on_command_line)
    if "allow" in given and given["allow"][1]:  # the command line adds to the ini file's
        fields["allow"] |= resolve_option(config, "allow", ini_value(config, "allow") or [], False)
    for name in ("provide_modules", "xla_on_cpu"):  # about imports, so no launch needs them
        fields.pop(name, None)
    if fields.get("profile") or fields.get("compile_only") or fields.get("cost"):
        fields["keep_artifacts"] = True
    return with_default_release(Settings(**fields))


def resolve_option(config: pytest.Config, name: str, value: Any, on_command_line: bool) -> Any:
    ini_folder = config.inipath.parent if config.inipath else config.rootpath
    try:
        if name == "against":
            return Revision.find(value.strip(), config.rootpath)
        return _parse(name, value, config.invocation_params.dir if on_command_line else ini_folder)
    except NkiSetupError as error:
        raise usage_error(flag_of(name) if on_command_line else f"nki_{name}", error) from None


def usage_error(source: str, error: NkiSetupError) -> pytest.UsageError:
    return pytest.UsageError(f"{source}: {error.diagnostics[0].message}")


def _parse(name: str, value: Any, base: Path) -> Any:
    if isinstance(value, str) and not value.strip():
        raise setup_error("bad-setting", "the value is empty")
    match name:
        case "device":
            return values.devices(value)
        case "version":
            return parse_release(value)
        case "backend" | "require":
            return value.strip().lower()
        case "timeout" | "compile_timeout":
            return values.seconds(value)
        case "allow":
            return parse_waivers(value, [base])
        case "profile":
            return values.one_of(value, _PROFILES, "profile")
        case "artifacts_dir" | "cache_dir" | "json" | "html":
            return _absolute(value, base)
        case "compiler_python" | "runtime_python":
            return _interpreter(value, base)
    return value


def _absolute(text: str, base: Path) -> Path:
    # Links stay unresolved: a virtual environment's Python is one.
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def _interpreter(text: str, base: Path) -> str:
    found = shutil.which(str(_absolute(text, base)) if os.sep in text else text)
    if found is None:
        raise setup_error("bad-setting", f"{text!r} is not a program that can be run")
    return os.path.abspath(found)
