"""Shapes pytest's report of one phase of a test."""

import pytest

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiError, error_for
from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.text import printable
from pytest_nki.plugin import keys
from pytest_nki.plugin.item_state import ItemState, state_of
from pytest_nki.plugin.keeping import announce_folder, keep_or_discard
from pytest_nki.plugin.recording import junit_properties, note_phase
from pytest_nki.plugin.usage import captured_output, exception_chain
from pytest_nki.plugin.verdict import Verdict, judge


def begin_report(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Do what must precede pytest's rendering of the exception, if the test concerns us."""
    in_subtest = item.stash.get(keys.IN_CALL, False)
    swallowed = None
    if keys.TEST in item.stash and call.when != "setup" and not in_subtest:
        swallowed = _swallowed_error(state_of(item))
    if swallowed and (call.excinfo is None or call.excinfo.errisinstance(pytest.skip.Exception)):
        call.excinfo, swallowed = pytest.ExceptionInfo.from_exception(swallowed), None
    if keys.TEST in item.stash and call.when == "teardown":
        _write_updates(state_of(item), call)
    raised = call.excinfo.value if call.excinfo else None
    error = next((each for each in exception_chain(raised) if isinstance(each, NkiError)), None)
    escaped = _decode_escaped(item, raised) if error is None else None
    if keys.TEST in item.stash:
        state = state_of(item)
        if error and raised and _is_tests_own_failure(state, raised, error):
            error = None
        phase = PhaseOutcome(state, raised, error, escaped, swallowed)
        phase.judge(call.when, in_subtest)
        item.stash[keys.PHASE] = phase


class PhaseOutcome:
    def __init__(
        self,
        state: ItemState,
        raised: BaseException | None,
        own_error: NkiError | None,
        escaped: NkiError | None,
        swallowed: NkiError | None,
    ) -> None:
        self._state = state
        self._raised = raised
        self._error = own_error or escaped
        self._escaped = escaped
        self._swallowed = swallowed
        self._verdict: Verdict | None = None
        self._trailer: list[str] = []

    def judge(self, when: str, in_subtest: bool) -> None:
        if when != "teardown":
            final = when == "call" and not in_subtest
            self._verdict = judge(self._state, self._raised, self._error, final=final)
        if self._verdict is None:
            harmless = (type(None), pytest.skip.Exception, pytest.xfail.Exception)
            failing = not isinstance(self._raised, harmless)
        else:
            failing = self._verdict.outcome == "failed"
        if failing and self._state.item.get_closest_marker("xfail") is None:
            self._trailer = announce_folder(self._state, self._error)

    def finish(self, report: pytest.TestReport) -> None:
        state, error = self._state, self._error
        reason = error.diagnostics[0].headline if error else ""
        if self._verdict is not None:
            _apply(self._verdict, report, state.item)
            reason = self._verdict.reason
        if report.failed:
            self._explain(report)
        is_excused = self._verdict.outcome == "xfailed" if self._verdict else False
        stopped = self._raised is not None and not isinstance(self._raised, pytest.skip.Exception)
        state.has_failed |= report.failed or (stopped and not is_excused)
        note_phase(state.record, report, reason, self._raised)
        keep_or_discard(state, report)
        if report.when == "teardown":
            report.user_properties += junit_properties(state.record)
            del state.item.stash[keys.TEST]
        # The set-up's copy lets the controller place a test whose worker then crashes.
        if report.when != "call":
            report.nki_record = to_plain(state.record)  # type: ignore[attr-defined]

    def _explain(self, report: pytest.TestReport) -> None:
        if self._swallowed is not None:
            _add_section(report, "an earlier launch failed", str(self._swallowed))
        if self._escaped is not None:
            _add_section(report, "diagnosis", str(self._escaped))
        elif self._trailer:
            _add_section(report, "nki", "\n".join(self._trailer))
        if self._error is not None and self._error.code == "backend-unavailable":
            problem = self._error.diagnostics[0].message
            report.nki_host_problem = problem  # type: ignore[attr-defined]


def _write_updates(state: ItemState, teardown: pytest.CallInfo[None]) -> None:
    """Store goldens and baselines only now, when nothing can fail the test any more."""
    updates, state.updates = state.updates, []
    if updates and (state.has_failed or teardown.excinfo):
        state.notice("--nki-update stored nothing for the tests that failed")
        return
    try:
        for write in updates:
            write()
    except NkiError as error:
        teardown.excinfo = pytest.ExceptionInfo.from_exception(error)


def _swallowed_error(state: ItemState) -> NkiError | None:
    if state.record.outcome != "passed":
        return None
    for raised in state.raised:
        if catcher := raised.swallowed_in():
            place = f"{display_path(catcher.f_code.co_filename)} in {catcher.f_code.co_name}"
            raised.error.diagnostics[0].notes.append(
                f"{place} swallowed this error, so what the test saw did not come from the kernel"
            )
            return raised.error
    return None


def _is_tests_own_failure(state: ItemState, raised: BaseException, error: NkiError) -> bool:
    """Whether the test caught the launch error, and then failed in a way of its own."""
    if isinstance(raised, AssertionError):
        return True
    if raised is error or raised.__cause__ is not None or error.__traceback__ is None:
        return False
    return error.__traceback__.tb_frame.f_code.co_filename in state.test_files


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
    if "holds the NeuronCores" in diagnostic.message:
        from pytest_nki.backends.neuron.leases import is_holding_a_core

        if is_holding_a_core():
            diagnostic.notes.append("the worker of an earlier nki_run holds a core of this host")
            diagnostic.help = ["call this kernel through nki_run too, or in a pytest of its own"]
    state = state_of(item)
    state.add_advice(diagnostic, None)
    state.remember(diagnostic)
    return error_for([diagnostic])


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
