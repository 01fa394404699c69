"""AWS's CPU simulator, ``nki.simulate``, as a back end."""

import re
import threading
from typing import Any

import numpy as np

from pytest_nki.backends.neuron.environment import compile_variables, process_environment
from pytest_nki.backends.neuron.program import arrays_of
from pytest_nki.backends.neuron.sdk import Sdk
from pytest_nki.backends.workers import failures
from pytest_nki.backends.workers.remote_call import RemoteCaller
from pytest_nki.backends.workers.sdk_calls import facts_of
from pytest_nki.backends.workers.serving import Raised
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError, setup_error
from pytest_nki.core.launch import Launch, LaunchResult, TensorSpec
from pytest_nki.core.nesting import named_leaves
from pytest_nki.core.ranks import launch_of_rank
from pytest_nki.core.settings import Settings

# Not NRT_EXEC_OOB: AWS does not say how, or whether, the simulator reports a bad index.
_LOOKED_FOR = ("NRT_EXEC_COMPLETED_WITH_NUM_ERR", "NRT_TIMEOUT", "kernel-exception", "worker-crash")
_OUT_OF_BOUNDS = re.compile(r"out.of.(bound|range)", re.IGNORECASE)
_INDIRECT = re.compile(r"indirect|oob_mode|vector_offset|scalar_offset", re.IGNORECASE)


class SimulatorBackend:
    name = "simulator"

    def __init__(self) -> None:
        self._sdk = Sdk()
        self._caller = RemoteCaller(
            "simulator", "pytest_nki.backends.workers.simulator_main", _explain
        )
        self._one_at_a_time = threading.Lock()

    def run(self, launch: Launch) -> LaunchResult:
        try:
            with self._one_at_a_time:
                return self._simulate(launch)
        except NkiError as error:
            return LaunchResult(diagnostics=error.diagnostics)

    def looks_for(self, code: str) -> bool:
        return code in _LOOKED_FOR

    def nki_version(self, settings: Settings) -> str | None:
        return self._sdk.nki_version(settings.compiler_python)

    def close(self) -> None:
        self._caller.close()

    def _simulate(self, launch: Launch) -> LaunchResult:
        if launch.kernel is None:
            raise setup_error("bad-argument", "the simulator runs kernels, not NEFFs")
        python, executes = launch.settings.compiler_python, launch.mode != "compile"
        facts = self._sdk.require_nki(python, legacy=launch.kernel.legacy)
        details = facts_of(launch.kernel) | {"lnc": launch.options.lnc, "executes": executes}
        environment = process_environment(python, compile_variables(launch))
        outputs = self._caller.call(launch, python, environment, details, launch.options.timeout)
        tensors: list[Any] = [
            leaf
            for _, leaf in named_leaves(outputs[0] if launch.kernel.ranks else outputs)
            if isinstance(leaf, np.ndarray)
        ]
        return LaunchResult(
            outputs if executes else None,
            input_specs={
                name: TensorSpec(a.shape, a.dtype)
                for name, a in arrays_of(launch_of_rank(launch, 0)).items()
            },
            output_specs={
                f"output_{n}": TensorSpec(a.shape, a.dtype) for n, a in enumerate(tensors)
            },
            versions={"nki": facts.versions["nki"]} if "nki" in facts.versions else {},
        )


def _explain(raised: Raised, output: str) -> list[Diagnostic]:
    found = failures.refusal(raised, output)
    from_simulator = found[0].code != "kernel-exception" and not raised.diagnostics
    if from_simulator and _OUT_OF_BOUNDS.search(raised.text) and _INDIRECT.search(raised.text):
        return [Diagnostic.of("NRT_EXEC_OOB", raised.text, location=found[0].location)]
    return found
