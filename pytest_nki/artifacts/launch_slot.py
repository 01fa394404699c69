"""What is remembered of one launch, in memory, until its test ends."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytest_nki.artifacts.kept_format import KeptLaunch
from pytest_nki.artifacts.outputs import returned_arrays, written_arguments
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import NkiError
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.settings import Settings
from pytest_nki.transport.deferred import defer_call

# A larger output is held, not copied, so a test that changes it also changes what is kept.
_LARGEST_COPIED_OUTPUT = 32 * 1024**2


class LaunchSlot:
    def __init__(self, number: int, make_folder: Callable[[int], Path]) -> None:
        self.number = number
        self.record: KeptLaunch | None = None
        self.settings: Settings | None = None
        self._pack: Callable[[dict[str, Array]], dict[str, Any]] | None = None
        self.loaded_neff: Path | None = None
        self.neff: Path | None = None  # a clean launch from the cache leaves none in its folder
        self.inputs: dict[str, Array] = {}
        self.outputs: dict[str, Array] = {}
        self.live_outputs: dict[str, Array] = {}  # the arrays that the test holds
        self.operands: dict[str, Array] = {}
        self.history: Callable[[], list[str]] = list
        self.is_evidence = False
        self.size = 0
        self._make_folder = make_folder
        self._live_inputs: dict[str, Array] = {}

    def folder(self) -> Path:
        __tracebackhide__ = True
        return self._make_folder(self.number)

    def before(self, launch: Launch) -> None:
        """Snapshot the kernel and its inputs: the launch and the test may change both."""
        self.settings = launch.settings
        device = launch.device
        self.record = KeptLaunch(
            self.number, launch.name, device.name, device.backend, launch.mode, launch.options
        )
        self.loaded_neff = launch.neff if launch.kernel is None else None
        try:
            call = defer_call(launch.kernel, launch.args, launch.kwargs)
            self._pack, self._live_inputs = call.manifest, call.arrays
        except Exception as error:  # keeping evidence must never fail a test
            self.record.not_replayable = repr(error)
        try:
            self.inputs = {name: array.copy() for name, array in self._live_inputs.items()}
        except MemoryError:
            self._pack, self._live_inputs = None, {}
            self.record.not_replayable = "there was no memory for a copy of the inputs"
        self.size = _bytes_of(self.inputs)

    def manifest(self) -> dict[str, Any] | None:
        """Pack the call as it was before the launch, or record why it cannot be."""
        try:
            return self._pack(self.inputs) if self._pack else None
        except Exception as error:
            assert self.record is not None
            reason = error.diagnostics[0].message if isinstance(error, NkiError) else repr(error)
            self.record.not_replayable = reason
            return None

    def after(self, result: LaunchResult, backend: str = "") -> None:
        if self.record is None:
            return
        self.record.finished = True
        self.record.backend = backend or self.record.backend
        self.record.diagnostics = result.diagnostics
        self.record.versions = result.versions
        self.neff = result.neff
        self.is_evidence = bool(result.errors)
        self.history, self.operands = result.history, result.fault_operands
        self.live_outputs = returned_arrays(result.outputs)
        if result.may_have_written_arguments:
            self.live_outputs.update(written_arguments(self.inputs, self._live_inputs))
        self._live_inputs = {}
        self.outputs = {
            name: array.copy() if array.nbytes <= _LARGEST_COPIED_OUTPUT else array
            for name, array in self.live_outputs.items()
        }
        self.size += 2 * _bytes_of(self.outputs) + _bytes_of(self.operands)


def _bytes_of(arrays: dict[str, Array]) -> int:
    return sum(array.nbytes for array in arrays.values())
