"""How a test ends: what its markers, and the errors that were caught in it, make of each phase."""

import contextlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

import pytest

from pytest_nki.backends.runner import BUILT_IN
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError, error_for
from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.records import Outcome, TestRecord
from pytest_nki.core.text import printable
from pytest_nki.plugin.caught_errors import Swallowed, is_host_fault
from pytest_nki.plugin.escaped_errors import decode_escaped, is_exception_group, mention_own_lease
from pytest_nki.plugin.item_state import ItemState
from pytest_nki.plugin.keeping import announce_folder, keep_or_discard
from pytest_nki.plugin.usage import captured_output, exception_chain

_SKIPS = pytest.skip.Exception
_GIVES_UP = pytest.xfail.Exception


class _Verdict(NamedTuple):
    outcome: Literal["xfailed", "skipped", "failed"]
    reason: str
    beats_xfail: bool = False  # the failure is not the kernel's, so no xfail can excuse it


class PhaseOutcome:
    """Made before pytest renders the phase's exception, and finished on the report."""

    def __init__(self, state: ItemState, call: pytest.CallInfo[None], in_subtest: bool) -> None:
        self._state = state
        self._call = call
        self._ends_body = call.when == "call" and not in_subtest
        self._hidden: BaseException | None = None  # a swallowed failure, beside the phase's own
        self._host_fault: NkiError | None = None
        if not in_subtest:
            self._raise_what_was_missed()
        self._raised = raised = call.excinfo.value if call.excinfo else None
        state.errors.link_to_cause(raised)
        self._error = self._launch_error_in(raised)
        self._escaped = None if self._error else self._decode_escaped(raised)
        self._error = self._error or self._escaped
        self._verdict = self._judge()
        self._trailer = announce_folder(state, self._error) if self._will_fail() else []

    def finish(self, report: pytest.TestReport) -> None:
        state, error, verdict = self._state, self._error, self._verdict
        reason = error.diagnostics[0].headline if error else ""
        if verdict is not None:
            _apply(verdict, report, state.item)
            reason = verdict.reason
        if report.failed:
            self._explain(report)
            state.log.recorder.failed_in_own_code |= not self._can_be_replayed()
        is_excused = isinstance(self._raised, _SKIPS) or (verdict and verdict.outcome == "xfailed")
        state.has_failed |= report.failed or not (self._raised is None or is_excused)
        if _note_phase(state.record, report, reason, self._raised):
            state.cause = error.diagnostics[0] if error else None
        keep_or_discard(state, report)
        if report.when == "teardown":
            _note_cause(state.record, state.cause)
            report.user_properties += _junit_properties(state.record)
        # The set-up's copy lets the controller place a test whose worker then crashes.
        if report.when != "call":
            report.nki_record = _as_sent(state.record)  # type: ignore[attr-defined]

    def _raise_what_was_missed(self) -> None:
        """Give the phase the exception that it would have had, if nothing had hidden it."""
        state, call = self._state, self._call
        raised = call.excinfo.value if call.excinfo else None
        missed: BaseException | None = None
        # Fixtures and the test itself may have added markers since the set-up began.
        is_due = call.when == "setup" or state.markers.mistake
        if is_due and raised is None and not state.has_failed:
            try:
                state.obey_markers()
            except (pytest.fail.Exception, _SKIPS) as outcome:
                missed = outcome
        if call.when != "setup" or raised is not None:
            missed = missed or self._caught_failure(raised)
        if call.when == "teardown" and missed is None:
            missed = self._unfinished_launch() or self._write_updates(raised)
        if missed is not None:
            call.excinfo = _info_on(missed)

    def _caught_failure(self, raised: BaseException | None) -> BaseException | None:
        state = self._state
        if state.record.outcome in ("failed", "error"):
            return None
        swallowed = next(filter(None, map(self._unless_waived, state.errors.swallowed())), None)
        # A test may skip after a host fault, since a skip does not claim that anything passed.
        if state.device.backend in BUILT_IN and not isinstance(raised, _SKIPS):
            self._host_fault = state.errors.host_fault()
        state.errors.forget()
        if self._host_fault and (raised is None or state.item.get_closest_marker("xfail")):
            self._host_fault.diagnostics[0].notes.append(
                "the host failed, not the kernel, so only a test that names this code may expect it"
            )
        if raised is None or isinstance(raised, _SKIPS):
            return swallowed or self._host_fault
        self._hidden = swallowed
        return None

    def _unless_waived(self, swallowed: Swallowed) -> BaseException | None:
        finding = Diagnostic.of(
            "swallowed-error",
            f"{swallowed.by} swallowed this error, so the test never heard of it",
            location=swallowed.location,
            help='let it reach the test; if it is meant, add nki_options(allow="swallowed-error")',
        )
        if self._state.caller.is_waived(finding):
            return None
        self._state.remember(finding)
        if isinstance(swallowed.error, NkiError):
            swallowed.error.diagnostics.append(finding)
            return swallowed.error
        error = error_for([finding])
        error.__cause__ = swallowed.error
        return error

    def _unfinished_launch(self) -> NkiError | None:
        if not (kernels := self._state.log.under_way):
            return None
        finding = Diagnostic.of(
            "swallowed-error",
            f"the test ended while another thread was still running {kernels[0]}",
            help="join the thread, or wait for its future, before the test ends",
        )
        return None if self._state.caller.is_waived(finding) else error_for([finding])

    def _write_updates(self, raised: BaseException | None) -> NkiError | None:
        """Store goldens and baselines only now, when nothing can fail the test any more."""
        state = self._state
        if state.updates and (state.has_failed or raised):
            state.notice("--nki-update stored nothing for the tests that failed")
            return None
        required = state.settings.require
        ran_on = {each.backend for each in state.record.launches if each.executed}
        if state.updates and required and ran_on - {required}:
            state.notice(f"--nki-update stored nothing that did not run on {required}")
            return None
        try:
            for write in state.updates:
                write()
        except NkiError as error:
            return error
        return None

    def _launch_error_in(self, raised: BaseException | None) -> NkiError | None:
        """The launch error behind the exception, unless the test caught it and failed anew."""
        error = next((each for each in exception_chain(raised) if isinstance(each, NkiError)), None)
        if error is None or raised is None or raised is error:
            return error
        if isinstance(raised, AssertionError):
            return None
        handler = error.__traceback__ if raised.__cause__ is None else None
        return None if handler and self._state.errors.is_tests(handler.tb_frame) else error

    def _decode_escaped(self, raised: BaseException | None) -> NkiError | None:
        """An error of the SDK's own, from code that called it directly."""
        state = self._state
        if not isinstance(raised, Exception):
            return None
        if state.record.mismatches and isinstance(raised, AssertionError):
            return None
        if any(isinstance(each, NkiError) for each in exception_chain(raised)):
            return None
        if (diagnostic := decode_escaped(raised, captured_output(state.item))) is None:
            return None
        mention_own_lease(diagnostic)
        state.log.add_advice(diagnostic, None)
        state.remember(diagnostic)
        return error_for([diagnostic])

    def _judge(self) -> _Verdict | None:
        """The verdict of our markers and of any host fault. None leaves pytest's own outcome."""
        state, raised, error = self._state, self._raised, self._error
        markers = state.markers
        if markers.mistake and isinstance(raised, pytest.fail.Exception):
            return _Verdict("failed", markers.mistake, beats_xfail=True)
        if not (expectations := markers.expectations) and self._host_fault is None:
            return None
        if self._call.when == "teardown" or state.item.config.getoption("runxfail", False):
            expectations = []
        failures = [error, *filter(None, (self._hidden, self._host_fault))]
        failures += _failures_grouped_in(raised)
        meeting = [
            next(
                (e for e in expectations if isinstance(each, NkiError) and e.is_met_by(each)), None
            )
            for each in failures
        ]
        if error and meeting[0] and all(meeting) and not isinstance(raised, _SKIPS | _GIVES_UP):
            state.expectation_met = True
            return _Verdict("xfailed", meeting[0].reason or error.diagnostics[0].headline)
        if self._host_fault is not None and not expectations:
            return _Verdict("failed", self._host_fault.diagnostics[0].headline, beats_xfail=True)
        if not expectations or isinstance(raised, _SKIPS | _GIVES_UP):
            return None
        if raised is None and (state.expectation_met or not self._ends_body):
            return None
        expected = " or ".join(map(str, expectations))
        runner, device = state.run.runner, state.device
        if self._may_stem_from_the_fault() and not any(
            each.is_looked_for(runner, device) or (error is not None and each.names(error))
            for each in expectations
        ):
            reason = f"the {device.backend} back end does not look for {expected}"
            return _Verdict("skipped", reason)
        reason = f"expected {expected}, but {self._what_happened()}"
        return _Verdict("failed", reason, beats_xfail=self._host_fault is not None)

    def _may_stem_from_the_fault(self) -> bool:
        """Whether an undetected fault could end so: in a pass, wrong outputs or another fault."""
        raised, error = self._raised, self._error
        if self._host_fault or self._hidden:
            return False
        if error is not None:
            is_kernels = error.phase != "setup" and not is_host_fault(error)
            return is_kernels and error.code != "kernel-exception"
        launches = self._state.record.launches
        return raised is None or (isinstance(raised, AssertionError) and bool(launches))

    def _what_happened(self) -> str:
        expected = self._state.markers.expectations
        unexpected = (
            failure
            for failure in _failures_grouped_in(self._raised)
            if not (isinstance(failure, NkiError) and any(e.is_met_by(failure) for e in expected))
        )
        for failure in (self._host_fault, self._hidden, *unexpected, self._error, self._raised):
            if isinstance(failure, NkiError):
                return f"got {failure.diagnostics[0].headline}"
            if failure is not None:
                return f"got {type(failure).__name__}"
        if caught := self._state.errors.last:
            return f"the test itself caught {caught.code}"
        return "nothing failed" if self._state.record.launches else "no kernel was launched"

    def _will_fail(self) -> bool:
        if self._verdict is None:
            fails = not isinstance(self._raised, type(None) | _SKIPS | _GIVES_UP)
        else:
            fails = self._verdict.outcome == "failed"
        is_certain = self._verdict is not None and self._verdict.beats_xfail
        return fails and (is_certain or self._state.item.get_closest_marker("xfail") is None)

    def _can_be_replayed(self) -> bool:
        """Whether all that failed the phase is a launch or a comparison that its folder keeps."""
        from pytest_nki.regression.assertion import is_mismatch_of_values

        if self._state.markers.expectations:
            return False
        if self._error is not None:
            return self._state.log.recorder.has_launch_with(self._error.diagnostics[0])
        return is_mismatch_of_values(self._raised)

    def _explain(self, report: pytest.TestReport) -> None:
        for earlier in dict.fromkeys([self._hidden, self._host_fault]):
            if earlier is not None and earlier is not self._error:
                _add_section(report, "an earlier launch failed", str(earlier))
        if self._escaped is not None:
            _add_section(report, "diagnosis", str(self._escaped))
        elif self._trailer:
            _add_section(report, "nki", "\n".join(self._trailer))
        if self._error is not None and self._error.code == "backend-unavailable":
            problem = self._error.diagnostics[0].message
            report.nki_host_problem = problem  # type: ignore[attr-defined]


def _as_sent(record: TestRecord) -> dict[str, object]:
    """pytest keeps every report, so lists that are empty are left to their defaults."""
    return {name: to_plain(value) for name, value in vars(record).items() if value != []}


def _failures_grouped_in(error: BaseException | None) -> Iterator[BaseException]:
    """Hypothesis reports several at once, and an expected one must not excuse the rest."""
    for each in getattr(error, "exceptions", ()) if is_exception_group(error) else ():
        if isinstance(each, NkiError | AssertionError):
            yield each
        yield from _failures_grouped_in(each)


def _info_on(error: BaseException) -> pytest.ExceptionInfo[BaseException]:
    __tracebackhide__ = True
    if error.__traceback__ is None:  # pytest needs one
        with contextlib.suppress(BaseException):
            raise error
    return pytest.ExceptionInfo.from_exception(error)


def _apply(verdict: _Verdict, report: pytest.TestReport, item: pytest.Item) -> None:
    reason = printable(verdict.reason)
    if hasattr(report, "wasxfail"):
        if not verdict.beats_xfail:
            return  # pytest's own xfail marker has spoken
        del report.wasxfail
        report.outcome = "failed"
    if verdict.outcome == "xfailed":
        report.outcome, report.wasxfail = "skipped", reason
    elif verdict.outcome == "skipped":
        path, line, _ = item.reportinfo()
        report.outcome, report.longrepr = "skipped", (str(path), (line or 0) + 1, reason)
    elif not report.failed:
        report.outcome, report.longrepr = "failed", reason
    elif reason not in report.longreprtext:
        _add_section(report, "nki expectation", reason)


def _add_section(report: pytest.TestReport, title: str, text: str) -> None:
    # Unlike report.sections, these show under --show-capture=no and reach JUnit.
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection(title, text)  # type: ignore[union-attr]
    else:
        report.longrepr = f"{report.longreprtext}\n{text}"


def _note_phase(
    record: TestRecord, report: pytest.TestReport, reason: str, raised: BaseException | None
) -> bool:
    """Whether this phase gives the test its outcome. ``reason`` is ours, if we have one."""
    record.duration_s += report.duration
    outcome = _outcome_of(report)
    if outcome == "passed" or record.outcome in ("failed", "error"):
        return False
    text = reason or getattr(report, "wasxfail", "") or str(raised or report.longreprtext)
    record.outcome = outcome
    record.reason = text.strip().partition("\n")[0][:500] or type(raised).__name__
    return True


def _note_cause(record: TestRecord, cause: Diagnostic | None) -> None:
    if cause is not None:
        if all(each is not cause for each in record.diagnostics):
            record.diagnostics.append(cause)
        record.cause = [each is cause for each in record.diagnostics].index(True)


def _outcome_of(report: pytest.TestReport) -> Outcome:
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "error" if report.failed and report.when != "call" else report.outcome


def _junit_properties(record: TestRecord) -> list[tuple[str, object]]:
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
