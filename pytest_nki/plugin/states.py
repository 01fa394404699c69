"""Finds the state of the run and of a test, and makes each on first use."""

import gc
from collections.abc import Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import pytest

from pytest_nki.core.launcher import Launcher, launching_with
from pytest_nki.plugin import golden_ledger, keys, options, reports
from pytest_nki.plugin.run_checks import RunChecks
from pytest_nki.plugin.run_state import RunState

if TYPE_CHECKING:
    from pytest_nki.plugin.item_state import ItemState

_MOST_GARBAGE = 64 * 1024**2


def run_of(config: pytest.Config) -> RunState:
    """The run's state, with its settings checked and its plugins registered."""
    if keys.RUN not in config.stash:
        start_run(config, options.given_options(config, config.option))
        configure_run(config.stash[keys.RUN])
    return config.stash[keys.RUN]


def start_run(config: pytest.Config, given: dict[str, tuple[Any, bool]]) -> None:
    """The part that must precede the first conftest file, which may import and launch kernels."""
    run = config.stash[keys.RUN] = RunState(config, given)
    run.cleanup.enter_context(launching_with(cast(Launcher, _CurrentCaller(run))))


def configure_run(run: RunState) -> None:
    config, plugins = run.config, run.config.pluginmanager
    if plugins.is_registered(run):
        return
    run.check_settings()
    if run.opted_in:
        plugins.register(run.xla)
    for plugin in (run, _TestPhases(run), RunChecks(run)):
        plugins.register(plugin)
    reports.register(config, run.settings)
    golden_ledger.register(run)
    if run.settings.mutate:
        from pytest_nki.plugin.mutation.hooks import MutationRun

        plugins.register(MutationRun(run))


def state_of(item: pytest.Item) -> "ItemState":
    if keys.TEST not in item.stash:
        # This loads NumPy, which a run that launches nothing does without.
        from pytest_nki.plugin.item_state import ItemState

        item.stash[keys.TEST] = ItemState(run_of(item.config), item)
    return item.stash[keys.TEST]


class _CurrentCaller:
    """Stands for the caller of whichever test is running, as the run's ``Launcher``."""

    def __init__(self, run: RunState) -> None:
        self._run = run

    def __getattr__(self, name: str) -> Any:
        item = self._run.config.stash.get(keys.CURRENT_ITEM, None)
        return getattr(self._outside_tests if item is None else state_of(item).caller, name)

    @cached_property
    def _outside_tests(self) -> Launcher:
        from pytest_nki.plugin.launch_log import OutsideTests

        return OutsideTests(self._run).caller


class _TestPhases:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._config = run.config

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        # Reports that are made in between belong to subtests.
        item.stash[keys.IN_CALL] = True
        try:
            yield
        finally:
            item.stash[keys.IN_CALL] = False

    def pytest_runtest_logfinish(self) -> None:
        if keys.CURRENT_ITEM in self._config.stash:
            del self._config.stash[keys.CURRENT_ITEM]
        # A traceback and its frames form a cycle, and the collector counts objects, not bytes.
        if self._run.garbage_bytes > _MOST_GARBAGE:
            self._run.garbage_bytes = 0
            gc.collect()
