"""Watches the ordinary run, and starts the mutation run if that was green."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import pytest

from pytest_nki.core.text import plural
from pytest_nki.plugin.mutation.campaign import Campaign
from pytest_nki.plugin.mutation.progress import Progress
from pytest_nki.plugin.mutation.remote import CHANNEL, RemoteWorker, Share, serve_trials
from pytest_nki.plugin.mutation.rerun import rerunning
from pytest_nki.plugin.mutation.trial import RunTrial, Trial, WorkerLostError, outcome_after
from pytest_nki.plugin.reports import collector_of
from pytest_nki.plugin.run_state import RunState

_POLL_S = 0.01
_NO_TEST_BODIES = ("collectonly", "setuponly")


class MutationRun:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._outcomes: dict[str, str] = {}
        self._tests_run = self._launches = 0
        self._launching_tests: set[str] = set()
        self._launching_fixtures: set[str] = set()
        self._remote_workers: list[RemoteWorker] = []
        self._loop_began = self._ran_to_the_end = False
        self._loop_ended = threading.Event()
        self._campaign: Campaign | None = None

    def pytest_nki_launch_finished(self) -> None:
        self._launches += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        before = self._launches
        result = yield
        if self._launches > before:
            self._launching_tests.add(item.nodeid)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        before = self._launches
        value = yield
        if self._launches > before and fixturedef.scope != "function":
            self._launching_fixtures.add(fixturedef.argname)
        return value

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        so_far = "passed" if report.when == "setup" else self._outcomes.get(report.nodeid, "passed")
        self._outcomes[report.nodeid] = outcome_after(report, so_far)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        self._tests_run += 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A later worker replaces one that crashed, and has no share of the run to report.
        if not self._loop_began:
            self._remote_workers.append(RemoteWorker(node))

    # Outermost, so that coverage has stopped before any mutant runs.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config, self._loop_began = session.config, True
        if hasattr(config, "workerinput"):
            return (yield from self._as_worker(session, config.workerinput.get(CHANNEL)))
        try:
            if self._remote_workers:
                return (yield from self._as_controller(session))
            result = yield
            with rerunning(self._run, session) as run_trial:
                self._mutate(session, [self._share(session)], [run_trial])
            return result
        finally:
            if not any(config.getoption(name, False) for name in _NO_TEST_BODIES):
                self._report(session)

    def _as_worker(self, session: pytest.Session, channel: Any) -> Generator[None, object, object]:
        result = yield
        if channel is not None:
            with rerunning(self._run, session) as run_trial:
                serve_trials(channel, self._share(session), run_trial)
        return result

    def _as_controller(self, session: pytest.Session) -> Generator[None, object, object]:
        """xdist's loop lasts until its workers end, so they are directed from another thread."""
        with ThreadPoolExecutor(1) as thread:
            direction = thread.submit(self._direct_workers, session)
            try:
                result = yield
            finally:
                self._loop_ended.set()
                if self._campaign is not None:
                    self._campaign.stop()
                self._dismiss_workers()
        direction.result()
        return result

    def _direct_workers(self, session: pytest.Session) -> None:
        try:
            with suppress(WorkerLostError):
                shares = [worker.wait_for_share() for worker in self._remote_workers]
                # The last reports may still be in xdist's queue.
                while self._tests_run < sum(share.tests_run for share in shares):
                    if self._loop_ended.wait(_POLL_S):
                        return
                self._mutate(session, shares, [each.run_trial for each in self._remote_workers])
        finally:
            self._dismiss_workers()

    def _dismiss_workers(self) -> None:
        for worker in self._remote_workers:
            worker.dismiss()

    def _share(self, session: pytest.Session) -> Share:
        launching = {}
        for item in session.items:
            shares_a_launch = not self._launching_fixtures.isdisjoint(
                getattr(item, "fixturenames", ())
            )
            if shares_a_launch or item.nodeid in self._launching_tests:
                launching[item.nodeid] = shares_a_launch
        return Share(self._tests_run, launching)

    def _mutate(
        self, session: pytest.Session, shares: Sequence[Share], workers: Sequence[RunTrial]
    ) -> None:
        self._ran_to_the_end = True
        tests = [
            Trial(nodeid, outcome, any(share.launching.get(nodeid) for share in shares))
            for nodeid, outcome in self._outcomes.items()
            if outcome != "skipped" and any(nodeid in share.launching for share in shares)
        ]
        if tests and not session.testsfailed and not session.config.getoption("setuponly", False):
            self._campaign = Campaign(Progress(session.config))
            self._campaign.run(tests, workers)

    def _report(self, session: pytest.Session) -> None:
        collector = collector_of(session.config)
        if self._campaign is not None:
            self._campaign.stop()
            collector.mutants += self._campaign.records()
            collector.notices += self._campaign.notices()
            return
        if session.testsfailed:
            reason = (
                f"the run has {plural(session.testsfailed, 'failure')}, and only a test that "
                "passes on the real kernel can tell it from a broken one"
            )
        elif self._ran_to_the_end:
            reason = "no test ran a kernel"
        else:
            reason = "the run was cut short"
        collector.notices.append(f"--nki-mutate tried no mutants: {reason}")
