"""What one pytest run holds: its settings, its back ends and the test now running."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.backends.protocol import Backend
from pytest_nki.backends.runner import Runner
from pytest_nki.core.device import Device
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launcher import Mismatch, launching_with
from pytest_nki.core.records import LaunchRecord
from pytest_nki.core.text import printable
from pytest_nki.plugin import goldens, keys, options, reports
from pytest_nki.plugin.resolve_settings import resolve_settings, usage_error
from pytest_nki.plugin.run_checks import RunChecks
from pytest_nki.plugin.xla_on_cpu import XlaOnCpu

if TYPE_CHECKING:
    from pytest_nki.artifacts.run_folder import RunFolder
    from pytest_nki.core.dtypes import Array
    from pytest_nki.plugin.watched_caller import CallerOutsideTests, WatchedCaller


def run_of(config: pytest.Config, given: dict[str, tuple[Any, bool]] | None = None) -> "RunState":
    """The run's state, made on first use. ``given`` is for the time before pytest_configure."""
    if keys.RUN not in config.stash:
        run = RunState(config, given or options.given_options(config, config.option))
        config.stash[keys.RUN] = run
        if given is None:
            run.configure()
    return config.stash[keys.RUN]


class RunState:
    """Also the run's ``Launcher``, which hands direct kernel calls to the test now running."""

    def __init__(self, config: pytest.Config, given: dict[str, tuple[Any, bool]]) -> None:
        self.config = config
        self.opted_in = bool(given)
        self.settings = resolve_settings(config, given)
        self.runner = Runner(self.settings, self._backends_from_plugins)
        self._outside_tests: CallerOutsideTests | None = None
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        if self.opted_in and given.get("provide_modules", (True,))[0]:
            self._cleanup.enter_context(provided_modules())
        self.xla = XlaOnCpu(wanted=given.get("xla_on_cpu", (False,))[0])
        self._cleanup.enter_context(self.xla.applied())
        self._cleanup.enter_context(launching_with(self))
        self._cleanup.callback(self._close)

    def configure(self) -> None:
        if self.config.pluginmanager.is_registered(self):
            return
        try:
            self.runner.check_backend_name(self.settings.backend, also=("auto",))
        except NkiSetupError as error:
            raise usage_error("--nki-backend", error) from None
        try:
            self.runner.check_backend_name(self.settings.require or "emulator")
        except NkiSetupError as error:
            raise usage_error("--nki-require", error) from None
        if self.settings.keep_artifacts or self.settings.artifacts_dir.name != "nki-artifacts":
            try:
                self.artifacts.check_writable()
            except NkiSetupError as error:
                raise usage_error("--nki-artifacts-dir", error) from None
        if self.opted_in:
            self.config.pluginmanager.register(self.xla)
        self.config.pluginmanager.register(self)
        self.config.pluginmanager.register(RunChecks(self))
        reports.register(self.config, self.settings)
        goldens.register(self.config)

    @property
    def device_names(self) -> tuple[str, ...]:
        return self.runner.device_names

    @cached_property
    def artifacts(self) -> "RunFolder":
        from pytest_nki.artifacts.run_folder import RunFolder

        worker = getattr(self.config, "workerinput", {})
        run_id = worker.get("testrunuid") or os.urandom(16).hex()
        return RunFolder(
            self.settings.artifacts_dir, run_id, on_request=self.settings.keep_artifacts
        )

    @property
    def launches_outside_tests(self) -> list[LaunchRecord]:
        return self._outside_tests.launches if self._outside_tests else []

    @property
    def notices_outside_tests(self) -> list[str]:
        return self._outside_tests.notices if self._outside_tests else []

    def progress(self, message: str) -> None:
        capture = self.config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            print(f"\nnki: {printable(message)}", file=sys.stderr, flush=True)

    def pytest_report_header(self) -> str:
        devices_by_backend: dict[str, list[str]] = {}
        for name in self.device_names:
            devices_by_backend.setdefault(self.runner.device(name).backend, []).append(name)
        return "nki: " + "; ".join(
            f"{', '.join(names)} {self._describe(backend)}"
            for backend, names in devices_by_backend.items()
        )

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
        if keys.CURRENT_ITEM in self.config.stash:
            del self.config.stash[keys.CURRENT_ITEM]

    @property
    def device(self) -> Device:
        return self._caller().device

    @property
    def last_lnc(self) -> int | None:
        return self._caller().last_lnc

    def call(
        self, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], *, on_cpu: bool = False
    ) -> Any:
        __tracebackhide__ = True
        return self._caller().call(kernel, args, kwargs, on_cpu=on_cpu)

    def warn(self, diagnostic: Diagnostic) -> None:
        self._caller().warn(diagnostic)

    def note_mismatch(self, mismatch: Mismatch) -> None:
        self._caller().note_mismatch(mismatch)

    def emulated_twin(self, output: "Array") -> "Callable[[], Array] | None":
        return self._caller().emulated_twin(output)

    def _caller(self) -> "WatchedCaller":
        from pytest_nki.plugin.item_state import state_of
        from pytest_nki.plugin.watched_caller import CallerOutsideTests

        if (item := self.config.stash.get(keys.CURRENT_ITEM, None)) is not None:
            return state_of(item)
        if self._outside_tests is None:
            self._outside_tests = CallerOutsideTests(self)
        return self._outside_tests

    def _describe(self, backend: str) -> str:
        if self.settings.compile_only:
            return "compiled only, not run"
        place = f"on {backend}"
        if backend in ("emulator", "simulator"):
            place = f"on the {backend} (not hardware)"
        if backend == "emulator":
            place += f", NKI {self.runner.backend(backend).nki_version(self.settings)}"
        return place + (", also compiled" if self.settings.compile and backend != "neuron" else "")

    def _backends_from_plugins(self) -> Iterator[Backend]:
        for answer in self.config.hook.pytest_nki_backends():
            yield from answer if isinstance(answer, Iterable) else [answer]

    def _close(self) -> None:
        self.runner.close()
        if self._outside_tests is not None:
            self._outside_tests.recorder.discard()
        if "artifacts" in vars(self):
            self.artifacts.close()
