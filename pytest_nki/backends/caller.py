"""Turns ``kernel(*args)`` into a launch, and its result into outputs or an exception."""

import sys
import traceback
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
from pytest_nki.core.torch_compile import untraced
from pytest_nki.core.user_code import is_users_frame, last_line_of_user
from pytest_nki.core.waivers import Waived, waives

if TYPE_CHECKING:
    from pytest_nki.backends.producer import Producer
    from pytest_nki.core.dtypes import Array

_REMEMBERED_HARDWARE_LAUNCHES = 4


class Watcher:
    """Hooks through which a subclass follows a caller's launches. The defaults change nothing."""

    def options(self, defaults: LaunchOptions) -> LaunchOptions:
        return defaults

    def perform(self, launch: Launch, run: Callable[[Launch], LaunchResult]) -> LaunchResult:
        __tracebackhide__ = True
        return run(launch)

    def note_error(self, error: NkiError, result: LaunchResult) -> None:
        """Called just before the error is raised."""

    def note_warning(self, diagnostic: Diagnostic) -> None:
        """Called for each warning that is not waived."""

    def note_failure(self, failure: NkiError | AssertionError) -> None:
        """Called just before a comparison fails, or a call is refused without a launch."""

    def note_waived(self, finding: Waived) -> None:
        """Called for each finding that a waiver kept quiet."""

    def note_mismatch(self, mismatch: Mismatch) -> "Producer | None":
        """Called for each pair of arrays that a comparison found to differ."""
        return None


class Caller:
    """A ``Launcher`` for one device."""

    def __init__(
        self,
        runner: Runner,
        device: Device,
        folder_for: Callable[[], Path],
        watcher: Watcher | None = None,
    ) -> None:
        self.runner = runner
        self.settings = settings = runner.settings
        self.device = device
        self.defaults = LaunchOptions(UNCHOSEN_LNC, settings.timeout, allow=settings.allow)
        self._watcher = watcher or Watcher()
        self.last_lnc: int | None = None
        self._folder_for = folder_for
        self._on_hardware: deque[tuple[Launch, LaunchResult]] = deque(
            maxlen=_REMEMBERED_HARDWARE_LAUNCHES
        )

    @property
    def options(self) -> LaunchOptions:
        return self._watcher.options(self.defaults)

    def call(
        self, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], *, on_cpu: bool = False
    ) -> Any:
        __tracebackhide__ = True
        if on_cpu and self.device.backend == "neuron":
            device = replace(self.device, backend="emulator")
            return self.launch(kernel, args, kwargs, device=device).outputs
        return self.launch(kernel, args, kwargs).outputs

    @untraced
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
        if mode == "run" and kernel is not None and (tracer := frameworks.tracer_of(args, kwargs)):
            from pytest_nki.backends.frameworks.node import Node

            node = Node(self, resolve_kernel(kernel), on_cpu="device" in changes)
            return LaunchResult(tracer.add_to_graph(node, (args, kwargs)))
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
            result = self._watcher.perform(launch, self.runner.run)
            if result.emulate is not None:
                self._on_hardware.append((launch, result))
        for finding in result.waived:
            self._watcher.note_waived(finding)
        if result.outputs is not None and result.errors:  # a back end that leaves waivers to us
            result.diagnostics = [each for each in result.diagnostics if not self.is_waived(each)]
        if result.errors:
            failure = error_for(result.errors + result.warnings)
            self._watcher.note_error(failure, result)
            raise failure
        for warning in result.warnings:
            self.warn(warning)
        if exchange is not None:
            return replace(result, outputs=exchange.from_arrays(result.outputs))
        return result

    def is_waived(self, diagnostic: Diagnostic) -> bool:
        """A diagnostic with no location, such as a weak check, counts as at the user's line."""
        if not (waivers := self.options.allow):
            return False
        where = diagnostic.location or last_line_of_user([*traceback.walk_stack(None)][::-1])
        if is_waived := waives(waivers, diagnostic.code, where):
            self._watcher.note_waived(Waived(str(diagnostic.code), where))
        return is_waived

    def warn(self, diagnostic: Diagnostic) -> None:
        __tracebackhide__ = True
        if self.is_waived(diagnostic):
            return
        self._watcher.note_warning(diagnostic)
        if where := diagnostic.location:
            warnings.warn_explicit(NkiWarning(diagnostic), NkiWarning, where.path, where.line)
        else:
            warnings.warn(NkiWarning(diagnostic), stacklevel=_depth_of_user_frame())

    def note_mismatch(self, mismatch: Mismatch) -> "Producer | None":
        return self._watcher.note_mismatch(mismatch)

    def note_failure(self, failure: NkiError | AssertionError) -> None:
        self._watcher.note_failure(failure)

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
    while frame.f_back and not is_users_frame(frame):
        depth, frame = depth + 1, frame.f_back
    return depth
