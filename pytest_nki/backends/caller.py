"""Turns ``kernel(*args)`` into a launch, and its result into outputs or an exception."""

import sys
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_nki.backends import frameworks
from pytest_nki.backends.lnc import UNCHOSEN_LNC, with_lnc
from pytest_nki.backends.runner import Runner
from pytest_nki.core.device import Device
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError, NkiWarning, error_for
from pytest_nki.core.kernel import Kernel, resolve_kernel
from pytest_nki.core.launch import Launch, LaunchResult, Mode
from pytest_nki.core.launcher import Mismatch
from pytest_nki.core.nesting import named_leaves
from pytest_nki.core.settings import LaunchOptions

if TYPE_CHECKING:
    from pytest_nki.core.dtypes import Array

_REMEMBERED_HARDWARE_LAUNCHES = 4


class Caller:
    """A ``Launcher`` for one device. Subclasses watch launches by overriding ``perform``."""

    def __init__(self, runner: Runner, device: Device, folder_for: Callable[[], Path]) -> None:
        self.runner = runner
        self.settings = runner.settings
        self.device = device
        self.options = LaunchOptions(UNCHOSEN_LNC, self.settings.timeout, allow=self.settings.allow)
        self.last_lnc: int | None = None
        self._folder_for = folder_for
        self._on_hardware: deque[tuple[Launch, LaunchResult]] = deque(
            maxlen=_REMEMBERED_HARDWARE_LAUNCHES
        )

    def call(
        self, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], *, on_cpu: bool = False
    ) -> Any:
        __tracebackhide__ = True
        if on_cpu and self.device.backend == "neuron":
            device = replace(self.device, backend="emulator")
            return self.launch(kernel, args, kwargs, device=device).outputs
        return self.launch(kernel, args, kwargs).outputs

    def launch(
        self,
        kernel: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        mode: Mode = "run",
        **changes: Any,
    ) -> LaunchResult:
        """Run a kernel, or raise NkiError. ``changes`` set other fields of the Launch."""
        __tracebackhide__ = True
        if mode == "run" and kernel is not None and frameworks.is_traced_by_jax((args, kwargs)):
            from pytest_nki.backends.frameworks.jax_graphs import add_node

            on_cpu = "device" in changes
            return LaunchResult(add_node(self, resolve_kernel(kernel), args, kwargs, on_cpu))
        exchange = frameworks.new_exchange()
        try:
            resolved = None if kernel is None and "neff" in changes else resolve_kernel(kernel)
            if exchange is not None:
                args, kwargs = exchange.to_arrays((args, kwargs))
            options = with_lnc(self.options, resolved, self.device)
        except NkiError as error:
            result = LaunchResult(diagnostics=error.diagnostics)
        else:
            fields: dict[str, Any] = {
                "device": self.device,
                "options": options,
                "folder": self._folder_for,
            }
            launch = Launch(
                resolved, args, kwargs, settings=self.settings, mode=mode, **fields | changes
            )
            self.last_lnc = launch.options.lnc
            result = self.perform(launch)
            if result.emulate is not None:
                self._on_hardware.append((launch, result))
        if result.errors:
            raise self.failure(result)
        for warning in result.warnings:
            self.warn(warning)
        if exchange is not None:
            return replace(result, outputs=exchange.from_arrays(result.outputs))
        return result

    def perform(self, launch: Launch) -> LaunchResult:
        return self.runner.run(launch)

    def failure(self, result: LaunchResult) -> NkiError:
        return error_for(result.errors + result.warnings)

    def warn(self, diagnostic: Diagnostic) -> None:
        __tracebackhide__ = True
        if diagnostic.code in self.options.allow:
            return
        if where := diagnostic.location:
            warnings.warn_explicit(NkiWarning(diagnostic), NkiWarning, where.path, where.line)
        else:
            warnings.warn(NkiWarning(diagnostic), stacklevel=_depth_of_user_frame())

    def note_mismatch(self, mismatch: Mismatch) -> None:
        """Only a test has somewhere to keep one."""

    def emulated_twin(self, output: "Array") -> "Callable[[], Array] | None":
        for launch, result in reversed(self._on_hardware):
            for name, leaf in _tensors_of(launch, result).items():
                if result.emulate is not None and _same_memory(leaf, output):
                    return _twin_of(name, result.emulate)
        return None


def _twin_of(
    name: str, emulate: Callable[[], tuple[Launch, LaunchResult]]
) -> "Callable[[], Array]":
    def compute() -> "Array":
        twin, result = emulate()
        if result.errors:
            raise error_for(result.errors)
        tensor: Array = _tensors_of(twin, result)[name]
        return tensor

    return compute


def _tensors_of(launch: Launch, result: LaunchResult) -> dict[str, Any]:
    return dict(named_leaves((result.outputs, launch.args, launch.kwargs)))


def _same_memory(leaf: Any, array: "Array") -> bool:
    return bool(getattr(leaf, "__array_interface__", None) == array.__array_interface__)


def _depth_of_user_frame() -> int:
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pytest_nki."):
        depth, frame = depth + 1, frame.f_back
    return depth
