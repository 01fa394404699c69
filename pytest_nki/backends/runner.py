"""Owns a run's back ends, and takes each launch through the right one."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from importlib import import_module

from pytest_nki.backends.protocol import Backend
from pytest_nki.backends.selection import choose_backend, host_family
from pytest_nki.core.device import DEFAULT_DEVICE, Device, device_on
from pytest_nki.core.errors import NkiError, NkiSetupError, setup_error
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.settings import Settings
from pytest_nki.core.text import did_you_mean
from pytest_nki.core.values import words

# Each loads only when a run uses it.
BUILT_IN = {
    "neuron": ("neuron.backend", "NeuronBackend"),
    "simulator": ("simulator", "SimulatorBackend"),
    "emulator": ("emulated", "EmulatorBackend"),
}


class Runner:
    def __init__(
        self, settings: Settings, more_backends: Callable[[], Iterable[Backend]] = tuple
    ) -> None:
        self.settings = settings
        self._more_backends = more_backends
        self._backends: dict[str, Backend] = {}
        self._devices: dict[str, Device] = {}
        self._unusable: dict[str, NkiSetupError] = {}

    @cached_property
    def device_names(self) -> tuple[str, ...]:
        return self.settings.devices or (host_family() or DEFAULT_DEVICE,)

    def device(self, name: str | None = None) -> Device:
        """The device with its back end chosen. If that cannot work, its launches say why."""
        name = name or self.device_names[0]
        if name not in self._devices:
            backend = self.settings.backend
            if backend == "auto":
                try:
                    backend, _ = choose_backend(name, self.settings)
                except NkiSetupError as error:
                    backend, self._unusable[name] = "neuron", error
            self._devices[name] = device_on(name, backend)
        return self._devices[name]

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            self.check_backend_name(name)
        if name not in self._backends:
            module, kind = BUILT_IN[name]
            self._backends[name] = getattr(import_module(f"pytest_nki.backends.{module}"), kind)()
        return self._backends[name]

    def check_backend_name(self, name: str, also: tuple[str, ...] = ()) -> None:
        if name not in self._backends:
            for backend in self._more_backends():
                self._backends.setdefault(backend.name, backend)
        names = list(dict.fromkeys([*also, *BUILT_IN, *self._backends]))
        if name not in names:
            raise setup_error(
                "bad-setting",
                f"unknown back end {name!r}{did_you_mean(name, names)}; "
                f"the back ends are {', '.join(names)}",
            )

    def backend_names(self, value: object) -> tuple[str, ...]:
        """The back ends that a marker lists."""
        names = tuple(word.lower() for word in words(value) or [""])
        for name in names:
            self.check_backend_name(name)
        return names

    def looks_for(self, device: Device, code: str) -> bool:
        if self.settings.compile_only:
            return self.backend("neuron").looks_for(code)
        if code == "nondeterministic" or (self.settings.compile and code.startswith("NCC_")):
            return True
        return self.backend(device.backend).looks_for(code)

    def run(self, launch: Launch) -> LaunchResult:
        """Never raises NkiError: a failure is in the result's diagnostics."""
        __tracebackhide__ = True
        from pytest_nki.backends.arguments import check_launch

        try:
            check_launch(launch)
        except NkiError as error:
            return LaunchResult(diagnostics=error.diagnostics)
        if launch.settings.cost:
            from pytest_nki.backends.costs import run_with_cost

            return run_with_cost(self._run_checked, self.backend("emulator"), launch)
        return self._run_checked(launch)

    def _run_checked(self, launch: Launch) -> LaunchResult:
        __tracebackhide__ = True
        if launch.kernel is None or launch.trace:
            return self._run_on(launch.device.backend, launch)
        if self.settings.compile_only:
            return self._run_on("neuron", replace(launch, mode="compile"))
        if self.settings.compile and launch.device.backend != "neuron":
            return self._compile_then_run(launch)
        return self._run_on(launch.device.backend, launch)

    def close(self) -> None:
        while self._backends:
            self._backends.popitem()[1].close()

    def _compile_then_run(self, launch: Launch) -> LaunchResult:
        compiled = self._run_on("neuron", replace(launch, mode="compile"))
        if compiled.errors:
            return compiled
        result = self._run_on(launch.device.backend, replace(launch, compiled=None))
        result.compiled, result.neff = compiled.compiled, compiled.neff
        result.neff_cached = compiled.neff_cached
        result.compiler_estimate_us = compiled.compiler_estimate_us
        result.diagnostics += compiled.warnings
        result.notices += compiled.notices
        result.versions = compiled.versions | result.versions
        return result

    def _run_on(self, name: str, launch: Launch) -> LaunchResult:
        __tracebackhide__ = True
        from pytest_nki.backends import nan_check, second_opinion

        executes = launch.mode != "compile"
        before = None
        if executes and name == "neuron" and launch.kernel is not None:
            before = second_opinion.with_own_inputs(launch)
        try:
            if executes and name == "neuron" and launch.device.name in self._unusable:
                # Each test adds its own trailer to the diagnostics, so it gets copies.
                known = self._unusable[launch.device.name].diagnostics
                raise NkiSetupError(*copy.deepcopy(known))
            backend = self.backend(name)
            runs_ranks = name in BUILT_IN or getattr(backend, "runs_ranks", False)
            if launch.kernel and launch.kernel.ranks and not runs_ranks:
                raise setup_error("backend-unavailable", f"the {name} back end runs only one rank")
            if executes and launch.options.repeat > 1:
                from pytest_nki.backends.repeats import run_repeatedly

                result = run_repeatedly(backend.run, launch)
            else:
                result = backend.run(launch)
        except NkiError as error:
            result = LaunchResult(diagnostics=error.diagnostics)
        if executes and launch.options.fail_on_nan and not result.errors:
            result.diagnostics[:0] = filter(None, [nan_check.nan_in(result.outputs)])
        if result.executed is None:
            result.executed = executes and not any(e.phase == "setup" for e in result.errors[:1])
        only_compiled = name == "neuron" and not (result.core or result.executed)
        for diagnostic in result.diagnostics:
            if diagnostic.phase != "setup" and not diagnostic.ran_on:
                place = "the Neuron compiler" if only_compiled else name
                diagnostic.ran_on = describe_place(place, launch, result)
        if before is not None:
            result.emulate = lambda: second_opinion.emulate(self.backend("emulator"), before)
            if result.errors and second_opinion.can_locate(result.errors[0]):
                second_opinion.locate_fault(self.backend("emulator"), before, result)
        return result


def describe_place(backend: str, launch: Launch, result: LaunchResult) -> str:
    parts = [backend, launch.device.name, f"LNC {launch.options.lnc}", result.core]
    if backend == "emulator" and launch.settings.nki_version:
        parts.append(f"NKI {launch.settings.nki_version}")
    if result.neff_cached is not None:
        parts.append("cached NEFF" if result.neff_cached else "fresh NEFF")
    return ", ".join(filter(None, parts))
