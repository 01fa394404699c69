"""Finds what a code means, however it is spelled."""

import re

from pytest_nki.core.codes import OWN_CODES
from pytest_nki.core.status import NrtStatus
from pytest_nki.diagnostics.entries.compiler import DOCUMENTED_ENTRIES
from pytest_nki.diagnostics.entries.compiler_reported import REPORTED_ENTRIES
from pytest_nki.diagnostics.entries.own import OWN_ENTRIES
from pytest_nki.diagnostics.entries.runtime import RUNTIME_ENTRIES
from pytest_nki.diagnostics.entry import Entry

COMPILER_ENTRIES = [*DOCUMENTED_ENTRIES, *REPORTED_ENTRIES]

_ENTRIES = {entry.code: entry for entry in (*OWN_ENTRIES, *RUNTIME_ENTRIES, *COMPILER_ENTRIES)}
_STATUS_NAMES = {str(status.value): status.name for status in NrtStatus}
# AWS's developer guide spells one status differently from the header.
_ALIASES = {"NRT_OOB": "NRT_EXEC_OOB"}

_COMPILER_CODE = re.compile(r"(?:NCC_(?=[A-Z]{3})|(?=[EI][A-Z]{3}))([A-Z]{3,6}[0-9]{3})")
_OLD_COMPILER_CODE = re.compile(r"(?:F|[A-Z]{3})[0-9]{3}")
_NAME_WITH_NUMBER = re.compile(r"(\w+) ?\([0-9]+\)")


def known_codes() -> list[str]:
    return list(_ENTRIES)


def canonical_code(text_or_number: object) -> str | None:
    """The code as reports spell it, or None if this is not one.

    Takes a status number, or a name in any case, with or without its prefix or brackets.
    A well-formed compiler code counts even if the catalogue lacks it: AWS lists only some.
    """
    if isinstance(text_or_number, int) and not isinstance(text_or_number, bool):
        return next((status.name for status in NrtStatus if status == text_or_number), None)
    if not isinstance(text_or_number, str):
        return None
    name = text_or_number.strip().strip("[]:`'\"").upper().replace("-", "_")
    if found := _NAME_WITH_NUMBER.fullmatch(name):
        name = found[1]
    if name in _STATUS_NAMES:
        return _STATUS_NAMES[name]
    if (own := name.lower().replace("_", "-")) in OWN_CODES:
        return own
    status = "NRT_" + name.removeprefix("NRT_")
    if (status := _ALIASES.get(status, status)) in _ENTRIES:
        return status
    if found := _COMPILER_CODE.fullmatch(name):
        return f"NCC_{found[1]}"
    return name if _OLD_COMPILER_CODE.fullmatch(name) else None


def lookup(code_or_number: object) -> Entry | None:
    code = canonical_code(code_or_number) or ""
    # Older compilers printed GCA035 for what newer ones call NCC_IGCA035.
    for spelling in (code, f"NCC_I{code}", f"NCC_E{code}"):
        if entry := _ENTRIES.get(spelling):
            return entry.for_code(code)
    return None
