"""What one pytest run holds: its settings, its back ends and its folder."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from pytest_nki.backends.import_hook import held_to, provided_modules
from pytest_nki.backends.protocol import Backend
from pytest_nki.backends.runner import Runner
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.records import LaunchRecord
from pytest_nki.core.settings import Settings
from pytest_nki.core.text import printable
from pytest_nki.core.user_code import NKI_PACKAGES
from pytest_nki.plugin.resolve_settings import resolve_settings, usage_error
from pytest_nki.plugin.xla_on_cpu import XlaOnCpu

if TYPE_CHECKING:
    from pytest_nki.artifacts.run_folder import RunFolder

_NKI_MODULES = ("nki", "neuronxcc.nki")


class RunState:
    def __init__(self, config: pytest.Config, given: dict[str, tuple[Any, bool]]) -> None:
        self.config = config
        self.opted_in = bool(given)
        self.settings = resolve_settings(config, given)
        self.runner = Runner(self.settings, self._backends_from_plugins)
        self.launches_outside_tests: list[LaunchRecord] = []
        self.notices_outside_tests: list[str] = []
        self.late_failures: list[str] = []  # of launches that threads made after their test ended
        self.garbage_bytes = 0  # of arrays that ended tests' tracebacks may still hold
        self.cleanup = ExitStack()
        config.add_cleanup(self.cleanup.close)
        if self.opted_in and given.get("provide_modules", (True,))[0]:
            self.cleanup.enter_context(provided_modules())
        self.cleanup.enter_context(held_to(self.settings.nki_version))
        self.xla = XlaOnCpu(wanted=given.get("xla_on_cpu", (False,))[0])
        self.cleanup.enter_context(self.xla.applied())
        self.cleanup.callback(self._close)
        self._loaded_before = frozenset(sys.modules)

    def check_settings(self) -> None:
        """Check the settings that must wait until every plugin has offered its back ends."""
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

    @contextmanager
    def running_with(self, settings: Settings) -> Iterator[None]:
        """Tests that start inside the block get these settings, and back ends of their own."""
        usual = self.settings, self.runner
        self.settings, self.runner = settings, Runner(settings, self._backends_from_plugins)
        try:
            yield
        finally:
            self.runner.close()
            self.settings, self.runner = usual

    @property
    def has_imported_nki(self) -> bool:
        if self._loaded_before.isdisjoint(_NKI_MODULES):
            return any(name in sys.modules for name in _NKI_MODULES)
        # An earlier run in this process loaded it, so look at what this run's modules hold.
        return any(
            type(value) is ModuleType and value.__name__.partition(".")[0] in NKI_PACKAGES
            for name, module in list(sys.modules.items())
            if name not in self._loaded_before
            for value in list(getattr(module, "__dict__", {}).values())
        )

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
        if "artifacts" in vars(self):
            self.artifacts.close()
