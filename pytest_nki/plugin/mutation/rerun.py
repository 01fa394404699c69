"""Runs a test again on the emulator, out of sight of every reporter."""

import functools
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from pytest_nki.backends.arguments import named_inputs
from pytest_nki.core.dtypes import is_float
from pytest_nki.core.errors import NkiError, NkiWarning
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.mutants import Catcher
from pytest_nki.core.nesting import named_leaves
from pytest_nki.plugin import keys
from pytest_nki.plugin.mutation.trial import RunTrial, Trial, TrialResult, outcome_after
from pytest_nki.plugin.run_state import RunState
from pytest_nki.plugin.usage import exception_chain

# Where Hypothesis keeps a test's settings, and where its own pytest plugin changes them.
_HYPOTHESIS_SETTINGS = "_hypothesis_internal_use_settings"


class _OutOfTime(BaseException):
    """Not an Exception, so that it passes through a test's own handlers."""


@contextmanager
def rerunning(run: RunState, session: pytest.Session) -> Iterator[RunTrial]:
    """Gives a function that runs one trial in this process."""
    on_emulator = replace(
        run.settings,
        backend="emulator",
        compile=False,
        compile_only=False,
        keep_artifacts=False,
        profile=None,
        update=False,
        cost=False,
    )
    rerun = _Rerun(run, session)
    with ExitStack() as stack:
        stack.enter_context(run.running_with(on_emulator))
        stack.enter_context(_shadowed(session, "gethookproxy", rerun.quiet_hooks))
        session.config.pluginmanager.register(rerun)
        stack.callback(session.config.pluginmanager.unregister, rerun)
        stack.callback(rerun.tear_down_fixtures)
        yield rerun.run_trial


class _Rerun:
    def __init__(self, run: RunState, session: pytest.Session) -> None:
        self._run, self._session = run, session
        self._items = {item.nodeid: item for item in session.items}
        self._usual_hooks = session.gethookproxy
        self._result = TrialResult()
        self._deadline: float | None = None
        self._constant: dict[str, bool] = {}
        self.quiet_hooks = functools.cache(self._quiet_hooks)

    def run_trial(self, trial: Trial) -> TrialResult:
        item, started = self._items[trial.nodeid], time.perf_counter()
        self._result, self._constant = TrialResult(), {}
        self._deadline = (limit := trial.alteration.time_limit) and started + limit
        run = self._run
        run.settings = run.runner.settings = replace(run.settings, alteration=trial.alteration)
        self.tear_down_fixtures(unless_needed_by=None if trial.needs_fresh_fixtures else item)
        # pytest keeps what the next item needs. Naming the parent keeps all but the test's own.
        following = None if trial.needs_fresh_fixtures else item.parent
        with ExitStack() as stack:
            # Nobody reads the traceback, and rendering it would cost more than most tests do.
            stack.enter_context(_shadowed(item, "repr_failure", lambda *_, **__: "failed"))
            # A test that expects a failure may expect the smallest one.
            shrink = trial.usual_outcome != "passed"
            stack.enter_context(_restraining_hypothesis(item, shrink=shrink))
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        del item.config.stash[keys.CURRENT_ITEM]
        item._report_sections.clear()  # or each trial's captured output would pile up
        self._result.seconds = time.perf_counter() - started
        self._result.constant_inputs = [name for name, holds in self._constant.items() if holds]
        self._result.sightings = list(dict.fromkeys(self._result.sightings))
        return self._result

    def tear_down_fixtures(self, unless_needed_by: pytest.Item | None = None) -> None:
        # pytest offers no public way to do this outside a test's own teardown.
        with suppress(Exception, pytest.fail.Exception):  # it belongs to no one mutant
            self._session._setupstate.teardown_exact(unless_needed_by)

    def _quiet_hooks(self, path: Path) -> "_QuietHooks":
        return _QuietHooks(
            self._usual_hooks(path),
            pytest_runtest_logreport=self._note_report,
            pytest_nki_launch_finished=self._note_launch,
        )

    def _note_report(self, report: pytest.TestReport) -> None:
        self._result.outcome = outcome_after(report, self._result.outcome)

    def _note_launch(self, launch: Launch, result: LaunchResult) -> None:
        noted = self._result
        noted.faulted |= bool(result.errors)
        noted.sightings += result.sightings
        for cause in result.errors[:1]:
            if cause.phase == "setup" or cause.blames_host:
                noted.obstacle = cause.headline
        for name, array in named_inputs(launch):
            noted.arguments_digest = zlib.crc32(array.tobytes(), noted.arguments_digest)
            if result.sightings and array.size > 1 and is_float(array.dtype):
                is_constant = bool((array == array.flat[0]).all())
                self._constant[name] = is_constant and self._constant.get(name, True)
        for _, leaf in named_leaves(result.outputs):
            if isinstance(leaf, np.ndarray):
                noted.outputs_digest = zlib.crc32(leaf.tobytes(), noted.outputs_digest)
        # The emulator limits each launch. This ends a test that keeps making new ones.
        if self._deadline is not None and time.perf_counter() > self._deadline:
            raise _OutOfTime

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo is not None and self._result.catcher is None:
            self._result.catcher, self._result.code = _catcher_of(call.excinfo.value)
        return report


def _catcher_of(raised: BaseException) -> tuple[Catcher | None, str | None]:
    for error in exception_chain(raised):
        if isinstance(error, _OutOfTime):
            return "time limit", None
        if isinstance(error, NkiError):
            if error.code == "NRT_TIMEOUT":
                return "time limit", error.code
            return "rule" if error.phase == "compile" else "sanitizer", error.code
        if isinstance(error, NkiWarning):
            return "sanitizer", error.code
        if isinstance(error, AssertionError):
            return "comparison", None
    return None, None


class _Ignored:
    def __call__(self, **arguments: object) -> None:
        pass

    call_historic = __call__


class _QuietHooks:
    """An item's hooks, less those through which pytest and its plugins learn of results."""

    pytest_runtest_logstart = pytest_runtest_logfinish = _Ignored()
    pytest_exception_interact = pytest_warning_recorded = _Ignored()

    def __init__(self, hooks: object, **replacements: Callable[..., None]) -> None:
        self._hooks = hooks
        vars(self).update(replacements)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)


@contextmanager
def _shadowed(owner: object, method: str, replacement: object) -> Iterator[None]:
    setattr(owner, method, replacement)
    try:
        yield
    finally:
        delattr(owner, method)


@contextmanager
def _restraining_hypothesis(item: pytest.Item, *, shrink: bool) -> Iterator[None]:
    """Keep a mutant's failure out of the user's database of examples, and waste no time on it."""
    test = getattr(item, "function", None)
    if (usual := getattr(test, _HYPOTHESIS_SETTINGS, None)) is None:
        yield
        return
    changes: dict[str, object] = {"database": None}
    if not shrink:
        phases = [each for each in usual.phases if each.name not in ("shrink", "explain")]
        changes.update(phases=phases, report_multiple_bugs=False)
    setattr(test, _HYPOTHESIS_SETTINGS, type(usual)(usual, **changes))
    try:
        yield
    finally:
        setattr(test, _HYPOTHESIS_SETTINGS, usual)
