"""Compiles a kernel to a NEFF with AWS's SDK, and runs it on a NeuronCore."""

import contextlib
import shutil
import threading

import numpy as np

from pytest_nki.backends.neuron.compiler import Compiler
from pytest_nki.backends.neuron.program import arrays_of, tensor_specs
from pytest_nki.backends.neuron.ranks import RankedRun, rows_for
from pytest_nki.backends.neuron.runtime import Runtime
from pytest_nki.backends.neuron.sdk import Sdk
from pytest_nki.backends.neuron.session import usable_hardware
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import is_packed
from pytest_nki.core.errors import NkiError
from pytest_nki.core.launch import Launch, LaunchResult, TensorSpec
from pytest_nki.core.ranks import launch_of_rank, rank_count
from pytest_nki.core.settings import Settings


class NeuronBackend:
    name = "neuron"

    def __init__(self, sdk: Sdk | None = None) -> None:
        self._sdk = sdk or Sdk()
        self._compiler: Compiler = Compiler(self._sdk, lambda each: self._runtime.lend_core(each))
        self._runtime = Runtime(self._sdk, self._compiler.probe_program)
        self._one_at_a_time = threading.Lock()

    def run(self, launch: Launch) -> LaunchResult:
        result = LaunchResult(executed=False)
        try:
            with self._one_at_a_time:
                self._fill_in(result, launch)
        except NkiError as error:
            result.diagnostics = error.diagnostics
            with contextlib.suppress(OSError, NkiError):
                _put_neff_in_folder(result, launch)
        except OSError as error:
            message = f"cannot write the files of this launch: {error}"
            advice = "free some space there, or move them with --nki-artifacts-dir and TMPDIR"
            result.diagnostics = [Diagnostic.of("artifacts-unwritable", message, help=advice)]
        return result

    def compile_probe(self, launch: Launch) -> None:
        """Raises NkiError unless a trivial kernel compiles with the launch's settings."""
        self._compiler.probe_program(launch, launch.options, may_lease=True)

    def looks_for(self, code: str) -> bool:
        return code.startswith(("NRT_", "NCC_")) or code in ("kernel-exception", "worker-crash")

    def nki_version(self, settings: Settings) -> str | None:
        return self._sdk.nki_version(settings.compiler_python)

    def close(self) -> None:
        try:
            self._runtime.close()
        finally:
            self._compiler.close()

    def _fill_in(self, result: LaunchResult, launch: Launch) -> None:
        settings, executes = launch.settings, launch.mode != "compile"
        if executes:
            usable_hardware(launch.device.name)
        if executes and rank_count(launch):
            rows_for(self._runtime.sessions, launch)
        if launch.kernel is None:
            program = self._compiler.adopt(launch)
        else:
            # Nobody should sit through a compile to learn that its NEFF cannot be run.
            program = self._compiler.compile(
                launch_of_rank(launch, 0),
                result,
                lambda: executes and self._sdk.require_runtime(settings.runtime_python),
            )
        arrays = arrays_of(launch_of_rank(launch, 0))
        result.compiled, result.neff = program, program.neff
        result.versions |= program.versions
        result.compiler_estimate_us = program.interface.estimate_us
        result.input_specs = {name: TensorSpec(a.shape, a.dtype) for name, a in arrays.items()}
        result.output_specs = tensor_specs(program.interface.outputs or program.interface.traced)
        # A warm launch that passes writes nothing, unless it is asked to.
        if (
            not executes
            or settings.keep_artifacts
            or settings.profile
            or result.neff_cached is False
        ):
            _put_neff_in_folder(result, launch)
        if executes:
            if rank_count(launch):
                RankedRun(self._runtime, launch, program).run(result)
            else:
                self._runtime.run(launch, program, arrays, result)
            result.notices += [
                f"`{name}` of {launch.name} comes as raw bytes, since nothing states its dtype: "
                "read it with .view(dtype)"
                for name, spec in result.output_specs.items()
                if spec.dtype.type is np.void and not is_packed(spec.dtype)
            ]


def _put_neff_in_folder(result: LaunchResult, launch: Launch) -> None:
    if result.neff is not None and result.neff != (kept := launch.folder() / "kernel.neff"):
        result.neff = shutil.copyfile(result.neff, kept)
