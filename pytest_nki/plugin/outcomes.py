"""Shapes pytest's report of each phase: expectations, decoded errors, kept folders, the record."""

import shlex
from collections.abc import Generator

import pytest

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiError, error_for
from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.records import Outcome
from pytest_nki.core.text import plural, printable
from pytest_nki.plugin import keys
from pytest_nki.plugin.test_state import TestState, state_of
from pytest_nki.plugin.usage import captured_output, exception_chain
from pytest_nki.plugin.verdict import Verdict, judge


def make_report(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """The body of the ``pytest_runtest_makereport`` wrapper."""
    in_subtest = item.stash.get(keys.IN_CALL, False)
    if call.excinfo is None and call.when != "setup" and not in_subtest:
        _fail_on_swallowed_error(state_of(item), call)
    raised = call.excinfo.value if call.excinfo else None
    error = next((each for each in exception_chain(raised) if isinstance(each, NkiError)), None)
    if error is not None and isinstance(raised, AssertionError):
        error = None  # the test caught it, and then an assertion of its own failed
    escaped = _decode_escaped(item, raised) if error is None else None
    if keys.TEST not in item.stash:
        return (yield)
    state = state_of(item)
    verdict = None
    if call.when != "teardown":
        verdict = judge(
            state, raised, error or escaped, final=call.when == "call" and not in_subtest
        )

    if verdict is None:
        failing = raised is not None and not isinstance(raised, _NOT_FAILURES)
    else:
        failing = verdict.outcome == "failed"
    # pytest renders the exception next, so its report must name the folder already.
    trailer = _announce_folder(state, error or escaped) if failing else []

    report = yield

    if verdict is not None:
        _apply(verdict, report, item)
    if report.failed:
        if escaped is not None:
            _add_section(report, "diagnosis", str(escaped))
        elif trailer:
            _add_section(report, "nki", "\n".join(trailer))
        if error is not None and error.code == "backend-unavailable":
            report.nki_host_problem = error.diagnostics[0].message  # type: ignore[attr-defined]
    _update_record(state, report, verdict, error or escaped, raised)
    _keep(state, report)
    if call.when == "teardown":
        report.user_properties += _junit_properties(state)
        del item.stash[keys.TEST]
    if call.when != "call":
        report.nki_record = to_plain(state.record)  # type: ignore[attr-defined]
    report.nki_used = True  # type: ignore[attr-defined]
    return report


_NOT_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception)


def _fail_on_swallowed_error(state: TestState, call: pytest.CallInfo[None]) -> None:
    if state.record.outcome != "passed":
        return
    for raised in state.raised:
        if catcher := raised.swallowed_in():
            place = f"{display_path(catcher.f_code.co_filename)} in {catcher.f_code.co_name}"
            raised.error.diagnostics[0].notes.append(
                f"{place} swallowed this error, so what the test saw did not come from the kernel"
            )
            call.excinfo = pytest.ExceptionInfo.from_exception(raised.error)
            return


def _decode_escaped(item: pytest.Item, raised: BaseException | None) -> NkiError | None:
    if not isinstance(raised, Exception):
        return None
    state = item.stash.get(keys.TEST, None)
    if state is not None and state.record.mismatches and isinstance(raised, AssertionError):
        return None
    from pytest_nki.plugin.escaped_errors import decode_escaped

    diagnostic = decode_escaped(raised, captured_output(item))
    if diagnostic is None:
        return None
    state = state_of(item)
    state.add_advice(diagnostic, None)
    state.remember(diagnostic)
    return error_for([diagnostic])


def _announce_folder(state: TestState, error: NkiError | None) -> list[str]:
    """Write the folder into the error's report; or, if there is none, return the lines."""
    if not _worth_keeping(state):
        return []
    places = dict.fromkeys(
        f"{each.backend}, {each.device}, LNC {each.lnc}" for each in state.launches
    )
    lines = [f"ran on: {'; '.join(places)} ({plural(len(state.launches), 'launch', 'launches')})"]
    try:
        folder = display_path(state.recorder.folder)
    except NkiError:
        return [] if error else lines
    contents = state.recorder.contents()
    kept = f"{folder}/" + (f" ({contents})" if contents else "")
    replay = f"pytest-nki replay {shlex.quote(folder)}"
    if error is None:
        replayable = [f"replay: {replay}"] if state.record.mismatches else []
        return [*lines, f"kept:   {kept}", *replayable]
    error.diagnostics[0].kept = kept
    if error.phase != "setup":
        error.diagnostics[0].replay = replay
    return []


def _worth_keeping(state: TestState) -> bool:
    """A call that was refused before any back end tried it leaves nothing to debug."""
    refused = [each for each in state.record.diagnostics if each.phase == "setup"]
    return len(state.launches) > sum(each.code != "not-emulated" for each in refused)


def _apply(verdict: Verdict, report: pytest.TestReport, item: pytest.Item) -> None:
    reason = printable(verdict.reason)
    if hasattr(report, "wasxfail"):
        return  # pytest's own xfail marker has spoken
    if verdict.outcome == "xfailed":
        report.outcome, report.wasxfail = "skipped", reason
    elif verdict.outcome == "skipped":
        path, line, _ = item.reportinfo()
        report.outcome, report.longrepr = "skipped", (str(path), (line or 0) + 1, reason)
    elif report.failed:
        _add_section(report, "nki expectation", reason)
    else:
        report.outcome, report.longrepr = "failed", reason


def _add_section(report: pytest.TestReport, title: str, text: str) -> None:
    # Unlike report.sections, these show under --show-capture=no and reach JUnit.
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection(title, text)  # type: ignore[union-attr]
    else:
        report.longrepr = f"{report.longreprtext}\n{text}"


def _update_record(
    state: TestState,
    report: pytest.TestReport,
    verdict: Verdict | None,
    error: NkiError | None,
    raised: BaseException | None,
) -> None:
    record = state.record
    record.duration_s += report.duration
    outcome = _outcome_of(report)
    if outcome == "passed" or record.outcome in ("failed", "error"):
        return
    record.outcome = outcome
    if verdict is not None:
        record.reason = verdict.reason
    elif error is not None:
        record.reason = error.diagnostics[0].headline
    else:
        text = getattr(report, "wasxfail", "") or str(raised or report.longreprtext)
        record.reason = text.strip().partition("\n")[0][:300] or type(raised).__name__


def _outcome_of(report: pytest.TestReport) -> Outcome:
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "error" if report.failed and report.when != "call" else report.outcome


def _keep(state: TestState, report: pytest.TestReport) -> None:
    record = state.record
    on_request = report.when == "teardown" and state.settings.keep_artifacts and state.launches
    if (report.failed and _worth_keeping(state)) or (on_request and not record.artifacts):
        text = report.longreprtext if report.failed else f"{record.outcome} {record.reason}"
        try:
            record.artifacts = display_path(state.recorder.keep(text, failed=report.failed))
        except NkiError as error:
            state.notice(error.diagnostics[0].headline)
    elif report.when == "teardown" and not record.artifacts:
        state.recorder.discard()


def _junit_properties(state: TestState) -> list[tuple[str, object]]:
    record = state.record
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
