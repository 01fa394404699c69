"""The hooks that pytest calls in every run. Until a run uses us, they import and do nothing."""

import re
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_nki.plugin import hookspecs, keys, options, usage
from pytest_nki.plugin.fixtures import Fixtures

_MISSING_NKI = r"No module named '(nki|neuronxcc)[.']|cannot import name .* from '(nki|neuronxcc)'"
_REPORTS = ("json", "html")
_HINT = "pytest-nki: with no Neuron SDK installed, pass --nki-device=trn2 to run on the emulator"


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    flags = early_config.known_args_namespace
    if any(
        getattr(flags, f"nki_{n}", None) or options.ini_value(early_config, n) for n in _REPORTS
    ):
        from pytest_nki.plugin.reports import outdate_reports

        outdate_reports(early_config, flags)
    if given := options.given_options(early_config, flags):
        from pytest_nki.plugin.states import start_run

        start_run(early_config, given)
    try:
        return (yield)
    except Exception as failure:
        cause = getattr(failure, "cause", None)
        if isinstance(cause, ImportError):
            if not given and re.search(_MISSING_NKI, str(cause)):
                cause.msg += f"\n{_HINT}"
            elif given and (hint := early_config.stash[keys.RUN].xla.hint_for(str(cause))):
                cause.msg += f"\n{hint}"
        raise


def pytest_configure(config: pytest.Config) -> None:
    for name, description in usage.MARKERS.items():
        config.addinivalue_line("markers", name + description)
    config.pluginmanager.register(Fixtures(config), "nki-fixtures")
    # A plugin that a conftest file names is loaded too late for the hook above.
    if keys.RUN in config.stash or options.given_options(config, config.option):
        from pytest_nki.plugin.states import configure_run, run_of

        configure_run(run_of(config))
    else:
        config.pluginmanager.register(_RecordWatcher(config))


class _RecordWatcher:
    """An xdist controller collects nothing, so only a report tells it that we are in use."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if keys.RUN not in self._config.stash and hasattr(report, "nki_record"):
            from pytest_nki.plugin.states import run_of

            run_of(self._config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith((".nki.yaml", ".nki.yml")):
        return None
    from pytest_nki.plugin.yaml_cases.collect import collect_file

    return collect_file(parent, file_path)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if report.failed and re.search(_MISSING_NKI, text := report.longreprtext):
        run = collector.config.stash.get(keys.RUN, None)
        if run is None or not run.opted_in:
            report.longrepr = f"{text}\n{_HINT}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, None, None]:
    has_own_devices = usage.parametrizes_device(metafunc)
    if has_own_devices:
        usage.accept_device_parameter(metafunc)
    yield
    # Last, so that the device ends the test's id.
    run = metafunc.config.stash.get(keys.RUN, None)
    if run is not None and len(run.settings.devices) > 1 and not has_own_devices:
        from pytest_nki.plugin.device_matrix import run_once_per_device

        run_once_per_device(metafunc, run.device_names)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    __tracebackhide__ = True
    item.config.stash[keys.CURRENT_ITEM] = item
    if _concerns_us(item):
        from pytest_nki.plugin.states import state_of

        state_of(item).obey_markers()


# Not part of the wrapper below, which starts before unittest's failures reach `call`.
@pytest.hookimpl(specname="pytest_runtest_makereport")
def pytest_runtest_makereport_begin(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if keys.TEST in item.stash or _concerns_us(item) or usage.is_neuron_error(item, call):
        from pytest_nki.plugin.outcomes import PhaseOutcome
        from pytest_nki.plugin.states import state_of

        in_subtest = item.stash.get(keys.IN_CALL, False)
        item.stash[keys.PHASE] = PhaseOutcome(state_of(item), call, in_subtest)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (phase := item.stash.get(keys.PHASE, None)) is not None:
        del item.stash[keys.PHASE]
        phase.finish(report)
        if report.when == "teardown":
            item.stash[keys.TEST].end()
            del item.stash[keys.TEST]
    return report


def _concerns_us(item: pytest.Item) -> bool:
    run = item.config.stash.get(keys.RUN, None)
    return usage.concerns_us(item, opted_in=run is not None and run.opted_in)
