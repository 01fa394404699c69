"""Writes how a test ended into its record, and the record into JUnit's properties."""

import pytest

from pytest_nki.core.records import Outcome, TestRecord


def note_phase(
    record: TestRecord, report: pytest.TestReport, reason: str, raised: BaseException | None
) -> None:
    """``reason`` is ours; without one, the exception or the report gives it."""
    record.duration_s += report.duration
    outcome = _outcome_of(report)
    if outcome == "passed" or record.outcome in ("failed", "error"):
        return
    text = reason or getattr(report, "wasxfail", "") or str(raised or report.longreprtext)
    record.outcome = outcome
    record.reason = text.strip().partition("\n")[0][:500] or type(raised).__name__


def _outcome_of(report: pytest.TestReport) -> Outcome:
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "error" if report.failed and report.when != "call" else report.outcome


def junit_properties(record: TestRecord) -> list[tuple[str, object]]:
    errors = [each.code for each in record.diagnostics if each.severity == "error"]
    latencies = [each.latency_ms for each in record.launches if each.latency_ms is not None]
    properties = {
        "nki_device": record.device,
        "nki_backend": record.backend,
        "nki_launches": sum(each.executed for each in record.launches),
        "nki_code": errors[-1] if errors and record.outcome != "passed" else None,
        "nki_latency_ms": latencies[-1] if latencies else None,
        "nki_artifacts": record.artifacts or None,
    }
    return [(name, value) for name, value in properties.items() if value is not None]
