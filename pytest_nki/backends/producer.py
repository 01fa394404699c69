"""The launch that made a compared array, ready to be traced again on the emulator."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_nki.artifacts.kept_format import KeptLaunch, Origin
from pytest_nki.artifacts.launch_slot import LaunchSlot
from pytest_nki.artifacts.outputs import returned_arrays, written_name
from pytest_nki.backends.runner import Runner
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import NkiSetupError, error_for
from pytest_nki.core.launch import Launch
from pytest_nki.core.revision import Revision
from pytest_nki.core.traces import Budget
from pytest_nki.transport.packed import PackedCall

if TYPE_CHECKING:
    from pytest_nki.emulator.analysis.tracing.recording import Recording

# A trace copies the inputs to run on them, for its tape, and for a playback.
_COPIES_OF_INPUTS = 3


@dataclass(frozen=True)
class Rerun:
    output: Array | None  # the one that was compared; None if this run has none of that name
    recording: "Recording"


@dataclass(frozen=True)
class Producer:
    runner: Runner
    launch: KeptLaunch
    origin: Origin
    output: Array  # as the launch gave it
    packed: Callable[[], PackedCall]  # raises NkiSetupError if the call cannot be packed
    packed_in: Path  # the project's root at that time
    root: Path

    @classmethod
    def of(cls, runner: Runner, slot: LaunchSlot, origin: Origin) -> "Producer":
        """The producer of an output of one of the running test's launches."""
        launch, root = slot.record, runner.settings.root
        assert launch is not None

        def packed() -> PackedCall:
            if (manifest := slot.manifest()) is None:
                raise NkiSetupError(f"the call cannot be made again: {launch.not_replayable}")
            return PackedCall(manifest, slot.inputs)

        return cls(runner, launch, origin, slot.outputs[origin.output], packed, root, root)

    @property
    def against(self) -> Revision | None:
        return self.runner.settings.against

    def rerun(self, budget: Budget, at: Revision | None = None) -> Rerun:
        """Trace the kernel on the same inputs, or the kernel as it was. Raises NkiError."""
        from pytest_nki.transport.old_source import pack_at_revision
        from pytest_nki.transport.unpacking import unpack_call

        packed = self.packed()
        budget.check(_COPIES_OF_INPUTS * sum(each.nbytes for each in packed.arrays.values()))
        copies = {name: array.copy() for name, array in packed.arrays.items()}
        packed = replace(packed, arrays=copies)
        with _unnoticed():
            if at is not None:
                packed = pack_at_revision(packed, at, self.packed_in, self.root)
            with unpack_call(packed) as call:
                if call.kernel is None:
                    raise NkiSetupError("only a kernel's source can be traced")
                budget.check()
                launch = Launch(
                    call.kernel,
                    call.args,
                    call.kwargs,
                    replace(self.runner.device(self.launch.device), backend="emulator"),
                    Path.cwd,
                    replace(self.launch.options, timeout=budget.seconds_left, fail_on_nan=False),
                    replace(self.runner.settings, cost=False),
                    trace=budget,
                )
                result = self.runner.run(launch)
        if result.errors:
            budget.check()
            raise error_for(result.errors)
        outputs = returned_arrays(result.outputs)
        outputs |= {written_name(name): array for name, array in copies.items()}
        is_traced = self.origin.output in result.recording.output_shapes()
        return Rerun(outputs.get(self.origin.output) if is_traced else None, result.recording)


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    """Silence prints and breakpoints, which the user has already seen in the first run."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        sys.breakpointhook = hook
