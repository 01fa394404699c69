"""Expected-failure markers: what each asks for, and whether an error is that."""

import re
from dataclasses import dataclass
from typing import Any

import pytest
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pytest_nki.backends.runner import Runner
from pytest_nki.core import values
from pytest_nki.core.codes import WARNING_CODES
from pytest_nki.core.device import Device
from pytest_nki.core.diagnostic import phase_of
from pytest_nki.core.errors import NkiError, setup_error
from pytest_nki.core.status import NrtStatus
from pytest_nki.core.text import did_you_mean
from pytest_nki.diagnostics.catalogue import canonical_code, known_codes
from pytest_nki.plugin.caught_errors import is_host_fault

NAN = NrtStatus.NRT_EXEC_COMPLETED_WITH_NUM_ERR.name
TIMEOUT = NrtStatus.NRT_TIMEOUT.name
_FIXED_CODES = {
    "nki_expect_oob": NrtStatus.NRT_EXEC_OOB.name,
    "nki_expect_nan": NAN,
    "nki_expect_timeout": TIMEOUT,
}
_KEYWORDS = ("match", "devices", "backends", "nki_version", "reason")


@dataclass(frozen=True)
class Expectation:
    code: str | int | None  # None: any refusal by the compiler. A number: a status we don't know
    match: re.Pattern[str] | None
    devices: tuple[str, ...] | None
    backends: tuple[str, ...] | None
    nki_version: SpecifierSet | None
    reason: str

    def applies_to(self, runner: Runner, device: Device) -> bool:
        if self.devices is not None and device.name not in self.devices:
            return False
        if self.backends is not None and device.backend not in self.backends:
            return False
        if self.nki_version is None:
            return True
        version = runner.backend(device.backend).nki_version(runner.settings)
        return version is not None and self.nki_version.contains(version, prereleases=True)

    def is_looked_for(self, runner: Runner, device: Device) -> bool:
        if isinstance(self.code, int):
            return device.backend == "neuron"
        return self.code is None or runner.looks_for(device, self.code)

    def names(self, error: NkiError) -> bool:
        if self.code is None:
            is_refusal = error.phase == "compile" and not is_host_fault(error)
            return is_refusal and error.code != "kernel-exception"
        if self.code == "swallowed-error":
            return any(each.code == self.code for each in error.diagnostics)
        cause = error.diagnostics[0]
        if self.code == TIMEOUT and (cause.fault == "hardware" or cause.underlying):
            return False  # a broken device and an aborted DMA also end in this status
        return self.code in (error.code, error.number)

    def is_met_by(self, error: NkiError) -> bool:
        return self.names(error) and (self.match is None or bool(self.match.search(str(error))))

    def __str__(self) -> str:
        text = "a compile error" if self.code is None else str(self.code)
        return text + (f" matching {self.match.pattern!r}" if self.match else "")


def parse_expectation(mark: pytest.Mark, runner: Runner) -> Expectation:
    takes_code = mark.name not in _FIXED_CODES
    given = dict(mark.kwargs)
    values.check_keywords(given, (*_KEYWORDS, "code") if takes_code else _KEYWORDS)
    if len(mark.args) + ("code" in given) > takes_code:
        allowed = "one code" if takes_code else "no code"
        raise setup_error("bad-setting", f"it takes {allowed}, and keywords such as match=")
    code = _FIXED_CODES.get(mark.name) or _code(mark.args[0] if mark.args else given.get("code"))
    if mark.name == "nki_expect_error" and code is None:
        raise setup_error("bad-setting", 'it needs a code, such as "NRT_EXEC_OOB" or 1006')
    if mark.name == "nki_expect_compile_error" and code and not _is_from_compiling(code):
        raise setup_error("bad-setting", f"{code} is no compile error; use nki_expect_error")
    devices, backends = given.get("devices"), given.get("backends")
    return Expectation(
        code,
        _pattern(given.get("match")),
        None if devices is None else values.devices(devices),
        None if backends is None else runner.backend_names(backends),
        _specifier(given.get("nki_version")),
        str(given.get("reason") or ""),
    )


def _is_from_compiling(code: str | int) -> bool:
    # Older compilers print codes such as F134, with no prefix.
    return isinstance(code, str) and (
        phase_of(code) == "compile" or re.fullmatch(r"[A-Z]+\d+", code) is not None
    )


def _code(given: Any) -> str | int | None:
    if given is None:
        return None
    code = (
        canonical_code(given) if type(given) is not bool and isinstance(given, str | int) else None
    )
    if code in WARNING_CODES:
        raise setup_error(
            "bad-setting", f"{code} is a warning; use pytest.warns(NkiWarning, match={code!r})"
        )
    if code == NrtStatus.NRT_SUCCESS.name:
        raise setup_error("bad-setting", f"{code} is no failure")
    if code is not None:
        return code
    # A newer runtime may have statuses that we have never seen.
    if type(given) is int and given > max(NrtStatus):
        return given
    raise setup_error("bad-setting", f"unknown code {given!r}{did_you_mean(given, known_codes())}")


def _pattern(given: Any) -> re.Pattern[str] | None:
    try:
        return None if given is None else re.compile(given)
    except (re.error, TypeError) as error:
        raise setup_error("bad-setting", f"match={given!r} is no pattern: {error}") from None


def _specifier(given: Any) -> SpecifierSet | None:
    try:
        return None if given is None else SpecifierSet(str(given))
    except InvalidSpecifier:
        raise setup_error(
            "bad-setting", f'nki_version={given!r} is no specifier; write one such as ">=0.6"'
        ) from None
