"""Groups a log's findings into failures, and picks the one that the others follow from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_nki.diagnostics.cause import ANY_COMPILER_CODE, Cause, Rank
from pytest_nki.diagnostics.entries.compiler_causes import COMPILER_CAUSES
from pytest_nki.diagnostics.entries.runtime_causes import RUNTIME_CAUSES
from pytest_nki.diagnostics.logs.findings import Finding, Tool

NEAR = 16_384
_SAME_MESSAGE = 1000
_ORDER: dict[Cause | None, int] = {
    cause: order for order, cause in enumerate((*RUNTIME_CAUSES, *COMPILER_CAUSES))
}


@dataclass(frozen=True)
class Failure:
    """Wording, a code, or wording with the code that was reported for it."""

    wording: Finding | None
    coded: Finding | None
    echoes: tuple[Finding, ...] = ()  # the same code again, as from the exception it became

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding in (self.wording, self.coded) if finding]

    @property
    def tool(self) -> Tool:
        return self.findings[0].tool

    @property
    def rank(self) -> Rank:
        return min(finding.rank for finding in self.findings)

    @property
    def offset(self) -> int:
        return min(finding.offset for finding in self.findings)

    @property
    def cause(self) -> Cause | None:
        """The wording's meaning, unless the code says more."""
        if self.wording is None or self.wording.rank > self.rank:
            return None
        return self.wording.cause


def failures_in(findings: Sequence[Finding]) -> list[Failure]:
    """The root cause first, then the rest."""
    ordered = sorted(findings, key=lambda finding: finding.offset)
    coded = [finding for finding in ordered if finding.cause is None]
    worded = _most_specific([finding for finding in ordered if finding.cause])
    worded = [
        each
        for each in worded
        if not (each.cause and each.cause.is_generic and _code_on_line(each, coded))
    ]
    claimed = {code for finding in worded if finding.cause for code in finding.cause.codes}
    failures = []
    for wording in worded:
        assert wording.cause is not None
        code = _code_for(wording, wording.cause, coded, claimed)
        if code or not wording.cause.needs_code:
            failures.append(Failure(wording, code, _echoes(code, coded)))
    explained = {_identity(failure.coded) for failure in failures if failure.coded}
    failures += [
        Failure(None, each, _echoes(each, coded))
        for each in coded
        if _identity(each) not in explained
    ]
    failures.sort(key=_explanatory_order)
    if not failures:
        return []
    root = _root_of(failures)
    return [root, *(failure for failure in failures if failure is not root)]


def failures_behind(error: Failure, findings: Sequence[Finding]) -> list[Failure]:
    """Like ``failures_in``, without the failures that cannot have led to ``error``."""
    reported = error.coded and (error.coded.code, error.coded.number)
    if reported and error.tool == "runtime":
        findings = [each for each in findings if each.cause or (each.code, each.number) == reported]
    failures = failures_in([each for each in findings if each.tool == error.tool])
    if reported and (error.tool == "runtime" or error.rank < Rank.SYMPTOM):
        causes = [each for each in failures if each.coded and each.coded.code == reported[0]]
    elif error.rank < Rank.SYMPTOM:
        causes = [each for each in failures if each.cause is error.cause]
    else:
        return failures or [error]
    return (causes or [error]) + [each for each in failures if each.rank == Rank.WRAPPER]


def _identity(coded: Finding) -> object:
    # One status is logged at every layer, but one compiler code may stand for unrelated errors.
    return coded.code or coded.number if coded.tool == "runtime" else coded.line.tail[:80]


def _echoes(first: Finding | None, coded: list[Finding]) -> tuple[Finding, ...]:
    return tuple(
        each
        for each in coded
        if first and _identity(each) == _identity(first) and abs(each.offset - first.offset) < NEAR
    )


def _code_on_line(wording: Finding, coded: list[Finding]) -> Finding | None:
    line = wording.line
    start = wording.offset - len(line.before.rpartition("\n")[2])
    stop = wording.offset + len(line.matched) + len(line.after.partition("\n")[0])
    return next(
        (each for each in coded if each.tool == wording.tool and start <= each.offset < stop), None
    )


def _specificity(cause: Cause | None) -> int:
    return _ORDER.get(cause, len(_ORDER))


def _explanatory_order(failure: Failure) -> tuple[int, bool, int, int]:
    first = failure.findings[0]
    if failure.rank >= Rank.SYMPTOM:
        # Consequences come in any order, so the most telling wording wins.
        return failure.rank, first.is_bare_name, _specificity(failure.cause), failure.offset
    return failure.rank, first.is_bare_name, first.rank, first.offset


def _most_specific(worded: list[Finding]) -> list[Finding]:
    """Where several phrases match one message, the catalogue lists the most telling first."""
    by_line: dict[tuple[int, str], Finding] = {}
    for finding in sorted(worded, key=lambda each: _specificity(each.cause)):
        by_line.setdefault((finding.rank, finding.line.head + finding.line.tail), finding)
    return list(by_line.values())


def _code_for(
    wording: Finding, cause: Cause, coded: list[Finding], claimed: set[str]
) -> Finding | None:
    candidates = [finding for finding in coded if finding.tool == wording.tool]
    if cause.phase == "setup":
        candidates = [each for each in candidates if not _is_from_execution(each)]
    if cause.codes == ANY_COMPILER_CODE:
        # A code opens its message; in the compiler's own log it comes again at the end.
        opening = [each for each in candidates if 0 <= wording.offset - each.offset < _SAME_MESSAGE]
        later = [each for each in candidates if 0 < each.offset - wording.offset < NEAR]
        return next(iter(opening[::-1] + later), None)
    expected = [each for each in candidates if each.code in cause.codes]
    if expected:
        return min(
            expected,
            key=lambda each: (
                abs(each.offset - wording.offset) > NEAR,
                cause.codes.index(each.code or ""),
                abs(each.offset - wording.offset),
            ),
        )
    if wording.tool != "runtime":
        return _code_on_line(wording, coded) if cause.rank == Rank.CAUSE else None
    if not cause.codes:
        return None
    # Releases differ in the status that they return, so take one that nothing else explains.
    return next(
        (
            each
            for each in candidates
            if each.code not in claimed
            and abs(each.offset - wording.offset) < NEAR
            and (each.rank == Rank.SYMPTOM or each.code is None or wording.rank != Rank.CAUSE)
        ),
        None,
    )


def _is_from_execution(status: Finding) -> bool:
    text = status.line.head + status.line.tail
    return re.search(r"[Ee]xecute|Inference completed|Exec State", text) is not None


def _root_of(ranked: list[Failure]) -> Failure:
    """One tool's failure does not explain another's, so between tools the earlier one wins."""
    best_of_tool: dict[Tool, Failure] = {}
    for failure in ranked:
        best_of_tool.setdefault(failure.tool, failure)
    return min(
        best_of_tool.values(),
        key=lambda failure: (
            failure.rank != Rank.HARDWARE,
            failure.rank == Rank.WRAPPER,
            failure.findings[0].is_bare_name,
            failure.offset,
        ),
    )
