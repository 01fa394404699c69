"""Explains the output of NKI, neuronx-cc and the Neuron runtime."""

from collections.abc import Iterable
from itertools import chain
from typing import BinaryIO

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import setup_error
from pytest_nki.diagnostics.explanation import Explanation, explain_failures
from pytest_nki.diagnostics.logs.decoding import LogStream, in_pieces, plain
from pytest_nki.diagnostics.logs.findings import Fact, Finding, probes
from pytest_nki.diagnostics.logs.root_cause import failures_behind, failures_in
from pytest_nki.diagnostics.logs.scanner import scan


def _read(pieces: Iterable[str]) -> tuple[list[Finding], list[Fact]]:
    seen = list(scan(plain(pieces), probes()))
    return (
        [each for each in seen if isinstance(each, Finding)],
        [each for each in seen if isinstance(each, Fact)],
    )


def _explain(pieces: Iterable[str]) -> Explanation:
    findings, facts = _read(pieces)
    return explain_failures(failures_in(findings), facts)


def explain_text(text: str) -> Explanation:
    return _explain(in_pieces(text))


def explain_stream(stream: BinaryIO, name: str) -> Explanation:
    """Raises NkiSetupError (``bad-stored-file``) if the bytes are no log at all."""
    log = LogStream(stream, name)
    explanation = _explain(log)
    if log.is_blank:
        raise setup_error("bad-stored-file", f"{name} is empty, so there is nothing to explain")
    if log.looks_binary and explanation.diagnostic is None:
        raise setup_error("bad-stored-file", f"{name} is binary data, not a log")
    return explanation


def shows_failure(text: str) -> bool:
    """Whether the text reports a Neuron failure, rather than only naming a code."""
    failures = failures_in(_read(in_pieces(text))[0])
    return any(not each.is_bare_name for failure in failures for each in failure.findings)


def diagnose_failure(error_text: str, output: str) -> Diagnostic | None:
    """Explain one error. The output may add its cause, but cannot replace it with another."""
    own = failures_in(_read(in_pieces(error_text))[0])
    findings, facts = _read(chain(in_pieces(error_text), "\n\n", in_pieces(output)))
    failures = failures_behind(own[0], findings) if own else failures_in(findings)
    return explain_failures(failures, facts).diagnostic
