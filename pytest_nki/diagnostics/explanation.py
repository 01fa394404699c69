"""Words a code, or the failures found in a log, as a cause, a culprit and a next step."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pytest_nki.core.diagnostic import Diagnostic, Phase, SourceLine
from pytest_nki.core.text import printable
from pytest_nki.diagnostics.catalogue import lookup
from pytest_nki.diagnostics.cause import Rank
from pytest_nki.diagnostics.entries.compiler_causes import CACHED_FAILURE
from pytest_nki.diagnostics.entries.compiler_reported import ISOLATE, PASSES
from pytest_nki.diagnostics.entry import Entry, Fault
from pytest_nki.diagnostics.logs.findings import Fact, Finding
from pytest_nki.diagnostics.logs.lines import quotable, tidy
from pytest_nki.diagnostics.logs.locations import (
    caret_location,
    continuation,
    named_location,
    pytest_location,
    reported_location,
    traceback_location,
)
from pytest_nki.diagnostics.logs.root_cause import NEAR, Failure

_MOST_QUOTES = 4
_MOST_OTHER_FAILURES = 5
_CORE = re.compile(r"\b(?:nd|mla|neuron device) ?(\d{1,3})[\]\[: ]{1,3}nc ?(\d{1,3})", re.I)
_NEFF = re.compile(r"""(?<![^\s'"=(,])[^\s'"=(,]{1,600}\.neff\b""")
_LEAD_IN = re.compile(
    r".*?(?:\^-- |Kernel validation exception: |during tracing(?:0:0)?:(?= ?\w))"
    r"|.*?(?:\berror: |Error: )+(?:assertion failed: )?"
)
_REASON = re.compile(r"Reason:|Opcode:|note:")


@dataclass
class Explanation:
    """``diagnostic`` is None if nothing failed; ``remarks`` then covers lines that look bad."""

    diagnostic: Diagnostic | None = None
    fault: Fault = "none"
    url: str | None = None
    core: str | None = None
    neff: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def explain_code(code: str | None, number: int | None = None) -> Explanation:
    """A code that the catalogue lacks is reported as it came."""
    entry = lookup(code) or _unknown_entry(code, number)
    diagnostic = Diagnostic(code, entry.meaning, entry.phase, number=entry.number)
    _advise(diagnostic, entry)
    return Explanation(diagnostic, entry.fault, entry.url)


def _unknown_entry(code: str | None, number: int | None) -> Entry:
    if code is None or code.startswith("NRT_"):
        meaning = "a runtime status that this version of pytest-nki does not know"
        advice = "look it up in nrt_status.h, under /opt/aws/neuron/include"
        return Entry(code or "", "unknown", meaning, advice, number=number)
    if of_pass := _meaning_of_pass(code):
        meaning = f"{of_pass}; this version of pytest-nki does not know the code itself"
        return Entry(code, "kernel or compiler", meaning, ISOLATE, "compile")
    meaning = "a compiler error that this version of pytest-nki does not know"
    return Entry(code, "unknown", meaning, ISOLATE, "compile")


def _meaning_of_pass(code: str | None) -> str | None:
    letters = (code or "").rstrip("0123456789")
    return next((meaning for name, meaning in PASSES.items() if letters.endswith(name)), None)


def _advise(diagnostic: Diagnostic, entry: Entry) -> None:
    if entry.fault not in ("unknown", "none"):
        diagnostic.fault = entry.fault
        culprit = entry.fault.replace(" or ", " or the ")
        diagnostic.notes.insert(0, f"likely at fault: the {culprit}")
    diagnostic.help.insert(0, entry.advice)
    if entry.rule:
        diagnostic.help.append(
            f"the emulator (--nki-backend=emulator) reports this as {entry.rule}, at its line"
        )
    if entry.url:
        diagnostic.help.append(f"see {entry.url}")


def explain_failures(failures: Sequence[Failure], facts: Iterable[Fact]) -> Explanation:
    """The first failure is the root cause."""
    explanation = Explanation()
    for fact in facts:
        if fact.name != "remark":
            explanation.versions.setdefault(fact.name, fact.value)
        elif fact.value not in explanation.remarks:
            explanation.remarks.append(fact.value)
    if not failures:
        return explanation

    root = failures[0]
    related = [failure for failure in failures if _follows_from(failure, root)]
    findings = [finding for failure in related for finding in failure.findings]
    diagnostic, entry = _summarise(root)
    explanation.diagnostic, explanation.fault, explanation.url = diagnostic, entry.fault, entry.url
    explanation.core = _core_in([*findings, *root.echoes])
    explanation.neff = _neff_in([*findings, *root.echoes])
    diagnostic.location = _locate(root, [*findings, *root.echoes])
    diagnostic.evidence = [*_details(root), *_quotes(related, diagnostic), *_context(explanation)]
    if any(finding.cause is CACHED_FAILURE for finding in findings[1:]):
        diagnostic.notes.append(CACHED_FAILURE.meaning)
        diagnostic.help.append(f"then {CACHED_FAILURE.advice}")
    diagnostic.notes += _other_failures(failures, related, diagnostic)
    _advise(diagnostic, entry)
    return explanation


def _follows_from(failure: Failure, root: Failure) -> bool:
    if failure is root or failure.coded in root.echoes:
        return True
    is_near = any(
        abs(one.offset - other.offset) < NEAR for one in failure.findings for other in root.findings
    )
    if failure.rank == Rank.WRAPPER:
        return is_near
    same_cause = failure.cause is not None and failure.cause is root.cause
    return is_near and failure.tool == root.tool and (failure.rank == Rank.SYMPTOM or same_cause)


def _summarise(failure: Failure) -> tuple[Diagnostic, Entry]:
    cause, coded = failure.cause, failure.coded
    code, number = (coded.code, coded.number) if coded else (None, None)
    notes = []
    if coded is None and cause and (implied := lookup(cause.implies)):
        code, number = implied.code, implied.number
        notes.append("the log gives no status; this is the one that goes with its message")
    entry = lookup(code) or _unknown_entry(code, number)
    line = failure.findings[0].line
    if cause:
        meaning = cause.meaning
        if cause.quotes_log and (words := _LEAD_IN.sub("", line.message, count=1).strip(" :")):
            meaning = line.message if cause.rank == Rank.WRAPPER else words
            notes.append(cause.meaning)
        is_same = cause.meaning == entry.meaning
        url = entry.url if is_same or code is None else None
        entry = Entry(
            code or "", cause.fault, meaning, cause.advice, cause.phase, url=url, rule=cause.rule
        )
    message = entry.meaning
    if not cause and failure.tool != "runtime" and (not lookup(code) or failure.tool != "compiler"):
        message = quotable(line.tail[len(line.matched) :].lstrip("]: ")) or message
        if message != entry.meaning and (of_pass := _meaning_of_pass(code)):
            notes.append(of_pass)
    phase = entry.phase if failure.tool != "runtime" else _runtime_phase(failure, entry.phase)
    diagnostic = Diagnostic(code, message, phase, number=number, notes=notes)
    if cause and cause.implies and cause.implies != code and cause.rank < Rank.SYMPTOM:
        diagnostic.underlying = cause.implies
    return diagnostic, entry


def _runtime_phase(failure: Failure, usual: Phase) -> Phase:
    """Whatever stops the runtime from starting is a set-up error, under any status."""
    for finding in failure.findings:
        line = finding.line
        if finding.cause and finding.cause.phase == "setup":
            return "setup"
        if re.search(r"\b(?:nrt|tdrv)_init", line.runtime_function or "") or re.search(
            r"\bnrt_init\b", line.head + line.tail
        ):
            return "setup"
    return usual


def _details(root: Failure) -> list[str]:
    if not (root.wording and root.wording.cause):
        return []
    line = root.wording.line
    text = line.head + line.tail + tidy(line.after[:1500])
    sentences = [
        printable(sentence.format(*found.groups()))
        for pattern, sentence in root.wording.cause.details
        if (found := re.search(pattern, text))
    ]
    return ["; ".join(sentences)] if sentences else []


def _quotes(related: list[Failure], diagnostic: Diagnostic) -> list[str]:
    root = related[0]
    telling = [failure for failure in related if failure is root or failure.rank < Rank.WRAPPER]
    findings = [finding for failure in telling for finding in failure.findings]
    if root.tool == "runtime" and root.cause is None:
        # The first error line often says what a bare status does not.
        findings += [each.findings[0] for each in related if each.findings[0].line.runtime_function]
    quotes = [finding.line.message for finding in findings]
    if root.tool == "compiler":
        reasons = [row for row in continuation(findings[0].line) if _REASON.match(row)]
        where = diagnostic.location
        quotes[1:1] = [quotable(row) for row in reasons if not (where and where.path in row)]
    distinct: list[str] = []
    for quote in quotes:
        shown = (diagnostic.message, *distinct)
        if quote and not any(quote.endswith(other) or quote in other for other in shown):
            distinct.append(quote)
    return [f"log: {quote}" for quote in distinct[:_MOST_QUOTES]]


def _core_in(findings: list[Finding]) -> str | None:
    for finding in findings:
        line = finding.line
        # The line that names the core may be the next one, as when memory runs out.
        nearby = "\n".join(line.following[:3]) if line.runtime_function else ""
        if found := _CORE.search(line.message) or _CORE.search(nearby):
            return f"nd{found[1]}:nc{found[2]}"
    return None


def _neff_in(findings: list[Finding]) -> str | None:
    for finding in findings:
        if finding.tool == "runtime" and (found := _NEFF.search(finding.line.tail)):
            return printable(found[0])
    return None


def _context(explanation: Explanation) -> list[str]:
    place = {"core": explanation.core, "NEFF": explanation.neff}
    rows = [
        ", ".join(f"{name} {value}" for name, value in facts.items() if value)
        for facts in (place, explanation.versions)
    ]
    return [row for row in rows if row]


def _locate(root: Failure, findings: list[Finding]) -> SourceLine | None:
    for finding in findings:
        if location := reported_location(finding.line):
            return location
    if root.tool != "runtime" and root.rank != Rank.WRAPPER:
        for finding in root.findings:
            if location := caret_location(finding.line) or named_location(finding.line):
                return location
    for finding in findings:
        if location := pytest_location(finding.line) or traceback_location(finding.line):
            return location
    return None


def _other_failures(
    failures: Sequence[Failure], related: list[Failure], root: Diagnostic
) -> list[str]:
    headlines = [root.headline]
    for failure in failures:
        if failure.rank < Rank.WRAPPER and not any(failure is each for each in related):
            headline = _summarise(failure)[0].headline
            # pytest's summary repeats each failure, cut to the terminal's width.
            if not any(seen.startswith(headline.removesuffix("...")) for seen in headlines):
                headlines.append(headline)
    notes = [f"the log also shows {headline}" for headline in headlines[1:]]
    if len(notes) > _MOST_OTHER_FAILURES:
        notes[_MOST_OTHER_FAILURES:] = ["and more failures; explain one test's output at a time"]
    return notes
