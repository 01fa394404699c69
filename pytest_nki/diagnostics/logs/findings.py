"""What to look for in a log: statuses, compiler codes, known wording and versions."""

import re
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from pytest_nki.core.codes import OWN_CODES, WARNING_CODES
from pytest_nki.core.status import NrtStatus
from pytest_nki.diagnostics.catalogue import canonical_code, lookup
from pytest_nki.diagnostics.cause import Cause, Rank
from pytest_nki.diagnostics.entries.compiler_causes import COMPILER_CAUSES
from pytest_nki.diagnostics.entries.front_end_causes import CARET_MESSAGE, TRACING_EXCEPTION
from pytest_nki.diagnostics.entries.runtime_causes import RUNTIME_CAUSES, UNKNOWN_RUNTIME_ERROR
from pytest_nki.diagnostics.logs.lines import Line, without_prefix
from pytest_nki.diagnostics.logs.locations import EXCEPTION, caret_location
from pytest_nki.diagnostics.logs.scanner import Probe

Tool = Literal["compiler", "runtime", "pytest-nki"]

_MOST_CODES = 32
# These follow from other failures, or say too little to outrank a message.
_SYMPTOMS = {
    "NRT_FAILURE",
    "NRT_INVALID",
    "NRT_INVALID_HANDLE",
    "NRT_TIMEOUT",
    "NRT_HW_ERROR",
    "NRT_UNINITIALIZED",
    "NRT_CLOSED",
    "NRT_EXEC_UNIT_UNRECOVERABLE",
    "NRT_EXEC_COMPLETED_WITH_ERR",
    "NRT_EXEC_HW_ERR_COLLECTIVES",
    "F134",
    "F139",
}
_NOT_FAILURES = {"NRT_SUCCESS", "NRT_COLL_PENDING"}

# Another thread's timestamp may follow the digits directly.
_NUMBER = r"([1-9]\d{0,4}?)(?=20\d\d-[a-z]{3}-\d|(?!\d|\.\d))"
_IS = r"\s{0,9}[=:]?\s{0,9}"
_STATUS_NUMBER_PHRASES = (
    f"completed with err…{_IS}{_NUMBER}",
    rf"NRT Error UNKNOWN STATUS…\({_NUMBER}",  # from a binding that is older than the status
    f"Exec State, error…{_IS}{_NUMBER}",
    f"initialize devices, error…{_IS}{_NUMBER}",
    rf"nrt status…(?:\s{{1,9}}code)?{_IS}{_NUMBER}",
    rf"the model status…{_IS}{_NUMBER}(?=,?\s{{1,9}}(?:error\s)?message)",
    rf"nrt_…(?<!\wnrt_)[a-z_]{{3,40}}[():,]{{0,3}}\s{{1,80}}(?:(?:failed|returned|with)[:,]?\s{{1,9}}){{0,2}}"
    rf"(?:status|error)(?:.code)?{_IS}{_NUMBER}",
)
# A model's path stands between these words and the status.
_STATUS_AFTER_PATH = {"Failed to load NN": ", err", "Failed to execute model": "with status"}
_NAMES = "|".join(
    status.name[4:].lower() for status in NrtStatus if status.name not in _NOT_FAILURES
)
_STATUS_NAME = (
    rf"nrt_…(?<!\wnrt_)((?:{_NAMES}|oob)\b(?: ?\(\d{{1,9}}\))?|(?!success)\w{{2,60}}\(\d{{1,9}}\))"
)
_NEW_STATUS_NAME = rf"Failure: NRT_…(?!(?:{_NAMES})\b)(\w{{2,60}})(?=\s{{1,9}}in\s)"
_FAILURE_WORDS = re.compile(r"error|fail|exception|fatal|(?:status|returned)\W{0,3}\0", re.I)
_HYPOTHETICAL = re.compile(r"\b(?:expect\w*|should|without|no|not|if)\b[^:.]{0,30}:? ?$", re.I)
_NOT_FROM_TRACING = re.compile(r"[\w.]{0,200}(?:Nrt|Import|ModuleNotFound|Keyboard)\w*(?::|$)")
# As `pytest-nki run`, `replay` and YAML cases print one, with no exception's name before it.
_BARE_OWN_REPORT = (
    rf"…(?<![\w-])({'|'.join(sorted(OWN_CODES - WARNING_CODES))}):"
    r"(?=\s[^\n]{0,400}\s{1,9}[^\n]{0,80}-->\s)"
)
_UNPREFIXED_CODE = r"[…(f\d{3}|[a-z]{3,5}\d{3})\]"
_COMPILER_WORDS = re.compile(r"neuronx-?cc|Please open a support ticket|tensorizer error")
_NKI_WORDS = re.compile(r"- \[x\d|\bNKI\b|during tracing|-packages/nki/|neuronxcc/")
_NEARBY = 2000


@dataclass(frozen=True, eq=False)
class Finding:
    """A line that shows a failure, by a code or by its wording."""

    tool: Tool
    rank: Rank
    line: Line
    offset: int
    cause: Cause | None = None
    code: str | None = None
    number: int | None = None
    is_bare_name: bool = False


@dataclass(frozen=True)
class Fact:
    name: str
    value: str


def _rank_of(code: str | None) -> Rank:
    if code in _SYMPTOMS:
        return Rank.SYMPTOM
    entry = lookup(code)
    return Rank.HARDWARE if entry and entry.fault == "hardware" else Rank.CAUSE


def _names_a_failure(line: Line) -> bool:
    """Whether a code outside the tools' own formats is reported, rather than talked about."""
    head, rest = without_prefix(line.head), line.tail[len(line.matched) :]
    if not head and rest.strip()[:1] in ("", ":"):
        return True
    return bool(_FAILURE_WORDS.search(f"{head}\0{rest}")) and not _HYPOTHETICAL.search(head[-60:])


def _read_wording(tool: Tool, cause: Cause, line: Line, offset: int) -> Finding | None:
    if not line.reports_failure:
        return None
    if cause.needs_nki and not (
        _NKI_WORDS.search(line.before[-_NEARBY:] + line.tail) or caret_location(line)
    ):
        return None
    return Finding(tool, cause.rank, line, offset, cause)


def _read_caret(line: Line, offset: int) -> Finding | None:
    """NKI's parser prints a file and line, the source, and its message behind a caret."""
    if caret_location(line) or "during tracing" in line.before[-_NEARBY:]:
        return _read_wording("compiler", CARET_MESSAGE, line, offset)
    return None


def _read_status_number(line: Line, offset: int) -> Finding | None:
    number = int(re.findall(r"\d+", line.matched)[-1])
    code = canonical_code(number)
    if code in _NOT_FAILURES or not line.reports_failure:
        return None
    # An unknown number needs words that only the runtime uses, or it may be HTTP's.
    own_words = line.matched.lower().startswith("nrt") or "nference" in line.head[-12:]
    if line.matched.lower().startswith("nrt") and line.head[-1:].isalpha():
        return None  # the end of another name, such as WinRT
    if not (line.runtime_function or own_words or (code and "completed" not in line.matched)):
        return None
    return Finding("runtime", _rank_of(code), line, offset, code=code, number=number)


def _read_status_after(words: str, line: Line, offset: int) -> Finding | None:
    return _read_status_number(line, offset) if words in line.head else None


def _read_status_name(line: Line, offset: int) -> Finding | None:
    found = re.fullmatch(r"(NRT_[A-Z0-9_]+)(?: ?\((\d+)\))?", line.matched)
    if not found or line.after.lstrip(" ").startswith("="):
        return None
    code = canonical_code(found[1]) or found[1]
    if code in _NOT_FAILURES or not line.reports_failure:
        return None
    entry = lookup(code)
    number = int(found[2]) if found[2] else entry.number if entry else None
    lead_ins = ("Failure: ", "NRT Error ", "Error: ") if found[2] else ("Failure: ",)
    is_bare = not (line.runtime_function or line.head.endswith(lead_ins))
    if is_bare and not _names_a_failure(line):
        return None
    return Finding("runtime", _rank_of(code), line, offset, None, code, number, is_bare)


def _read_new_status_name(line: Line, offset: int) -> Finding | None:
    code = line.matched.split()[-1].upper()
    if canonical_code(code) or not line.reports_failure:
        return None
    return Finding("runtime", Rank.CAUSE, line, offset, code=code)


def _read_compiler_code(line: Line, offset: int) -> Finding | None:
    code = line.matched
    is_bare = not line.head.endswith("[")
    if not code.isupper() or re.search(r"\w$", line.head) or not line.reports_failure:
        return None
    if is_bare and not _names_a_failure(line):
        return None
    return Finding("compiler", Rank.CAUSE, line, offset, code=code, is_bare_name=is_bare)


def _read_unprefixed_code(line: Line, offset: int) -> Finding | None:
    """Linters and issue trackers have codes of this form too, so an unknown one needs context."""
    written = line.matched.strip("[]")
    code = canonical_code(written)
    if not (code and written.isupper() and line.reports_failure):
        return None
    opens_message = re.search(r"(?:^|ERROR\]?:?|Error:) ?$", without_prefix(line.head))
    context = line.head + line.tail
    if opens_message and not written.startswith("F"):
        context += line.before[-_NEARBY:] + line.after[:_NEARBY]
    if not (lookup(code) or _COMPILER_WORDS.search(context)):
        return None
    return Finding("compiler", _rank_of(code), line, offset, code=code)


def _read_own_code(line: Line, offset: int) -> Finding | None:
    code = line.matched.split()[-1].rstrip(":")
    if code not in OWN_CODES - WARNING_CODES or not line.reports_failure:
        return None
    return Finding("pytest-nki", Rank.CAUSE, line, offset, code=code)


def _read_sdk_traceback(line: Line, offset: int) -> Finding | None:
    """Moves from a frame inside NKI to the exception that ends its traceback."""
    rows = line.after.split("\n")
    for index, row in enumerate(line.following, start=1):
        if _NOT_FROM_TRACING.match(row):
            return None
        if EXCEPTION.match(row):
            skipped = "\n".join(rows[:index]) + "\n"
            before = line.before + line.matched + skipped
            exception = Line(before, rows[index][:2000], "\n".join(["", *rows[index + 1 :]]))
            return Finding("compiler", Rank.WRAPPER, exception, offset, TRACING_EXCEPTION)
    return None


def _read_version(name: str, line: Line, offset: int) -> Fact | None:
    found = re.match(r"[\w.+]{1,60}", line.after)
    return Fact(name, found[0].rstrip(".")) if found else None


def _read_remark(remark: str, line: Line, offset: int) -> Fact:
    return Fact("remark", remark)


_VERSIONS = {
    "NRT version:": "runtime",
    "Driver version:": "driver",
    "Found neuron driver:": "driver",
    "CCOM version:": "collectives",
    "NeuronX Compiler version": "neuronx-cc",
    "/neuronxcc-": "neuronx-cc",
}
_HARMLESS = {
    "OFI plugin initNet() failed": "the OFI and EFA warnings matter only across instances",
    "Unexpected runtime state: NRT_STATE_START": "nrt_close's error means only that the runtime "
    "had never started",
    "Timeout waiting for RX": "ranks were waiting for each other, often for a compile",
}


@cache
def probes() -> list[Probe[Finding | Fact]]:
    wordings: list[tuple[Tool, list[Cause]]] = [
        ("runtime", RUNTIME_CAUSES),
        ("compiler", COMPILER_CAUSES),
    ]
    return [
        *(
            Probe(phrase, partial(_read_wording, tool, cause))
            for tool, causes in wordings
            for cause in causes
            for phrase in cause.phrases
        ),
        *(Probe(phrase, _read_status_number, _MOST_CODES) for phrase in _STATUS_NUMBER_PHRASES),
        *(
            Probe(f"{label}…{_IS}{_NUMBER}", partial(_read_status_after, words), _MOST_CODES, words)
            for words, label in _STATUS_AFTER_PATH.items()
        ),
        Probe(_STATUS_NAME, _read_status_name, _MOST_CODES),
        Probe(_NEW_STATUS_NAME, _read_new_status_name, _MOST_CODES),
        Probe(r"NCC_…([a-z]{3,6}\d{3})\b", _read_compiler_code, _MOST_CODES),
        Probe(_UNPREFIXED_CODE, _read_unprefixed_code, _MOST_CODES),
        Probe(r"^--…\s{1,9}(?=\S)", _read_caret),
        Probe(
            r"pytest_nki.Nki…[a-z]{0,12}error:\s{1,9}([a-z-]{3,40}):", _read_own_code, _MOST_CODES
        ),
        Probe(_BARE_OWN_REPORT, _read_own_code, _MOST_CODES, "ran on: emulator,"),
        Probe(r'-packages/nki/…[\w/]{1,200}\.py",\s', _read_sdk_traceback),
        Probe(r'neuronxcc/…(?:nki|starfish)/[\w/]{1,200}\.py",\s', _read_sdk_traceback),
        Probe(
            r"ERROR…\s{1,9}(?:tdrv|nmgr|nrt|enc|hal|neff):(?!nrt_infodump|nrt_close)\w{2,80}"
            r"(?=[ \t]{1,160}(?!\s|\(non-fatal|20\d\d-|\d+:\d+\s))",
            partial(_read_wording, "runtime", UNKNOWN_RUNTIME_ERROR),
        ),
        *(
            Probe(phrase + r"…\s{0,9}(?=\d\.\w)", partial(_read_version, name))
            for phrase, name in _VERSIONS.items()
        ),
        *(Probe(phrase, partial(_read_remark, remark)) for phrase, remark in _HARMLESS.items()),
    ]
