"""AWS's simulator, and the emulator in a process of its own."""

import ml_dtypes
import numpy as np
import pytest

from pytest_nki.backends.emulated import EmulatorBackend
from pytest_nki.backends.simulator import SimulatorBackend
from pytest_nki.backends.workers.emulator import EmulatorWorker
from tests.neuron.bench import X
from tests.neuron.kernels import copy, gather, in_hbm, in_sbuf, overwrite, picky, swap, victim


class NamedEmulatorWorker(EmulatorWorker):
    name = "emulator"


@pytest.fixture
def simulator(bench):
    bench.backend = SimulatorBackend()
    return bench


@pytest.mark.parametrize("backend", [SimulatorBackend, NamedEmulatorWorker])
def test_values_writes_prints_and_exceptions_cross_the_process_boundary(bench, backend, capsys):
    def talkative(source):
        print("tracing", source.shape)
        return in_hbm(in_sbuf(source))

    bench.backend = backend()
    narrow = X.astype(ml_dtypes.bfloat16)
    second, nothing, first = bench.passes(swap, narrow, X).outputs
    assert (first.dtype, first.tobytes(), nothing) == (narrow.dtype, narrow.tobytes(), None)
    np.testing.assert_array_equal(second, X, strict=True)
    target = np.zeros_like(X)
    compiled = bench.passes(overwrite, target, X, mode="compile")
    assert (compiled.outputs, target.any()) == (None, False)
    assert compiled.input_specs["source"].shape == X.shape
    bench.passes(overwrite, target, X)
    np.testing.assert_array_equal(target, X)
    error = bench.fails(picky, X)
    assert (error.code, error.location.function) == ("kernel-exception", "picky")
    bench.passes(talkative, X)
    assert capsys.readouterr().out == "tracing (4, 8)\n"


def test_the_emulator_finds_the_same_in_a_worker_as_in_this_process(bench):
    findings = []
    for bench.backend in (EmulatorBackend(), NamedEmulatorWorker()):
        faulted = bench.launch(gather, X, np.array([[9]], np.int32))
        counted = bench.passes(copy, X, mode="benchmark", lnc=2)
        operands = {name: array.tolist() for name, array in faulted.fault_operands.items()}
        findings.append((faulted.diagnostics, faulted.history(), operands, counted.counts))
    assert findings[0] == findings[1]
    assert findings[0][0][0].code == "NRT_EXEC_OOB"
    assert findings[0][3].dma_bytes


def test_the_simulator_gets_the_target_and_lnc_and_stays_warm(simulator):
    simulator.passes(copy, X, device="trn1")
    simulator.passes(copy, X, device="trn1")
    simulator.passes(copy, X, device="trn3", lnc=2)
    first, second, third = simulator.host.events("simulate")
    assert first["pid"] == second["pid"]
    assert [(each["target"], each["lnc"]) for each in (first, third)] == [("trn1", 1), ("trn3", 2)]
    assert not simulator.host.events("compile")


@pytest.mark.parametrize(("fault", "code"), [("crash", "worker-crash"), ("hang", "NRT_TIMEOUT")])
def test_the_simulator_is_replaced_after_a_crash_or_a_hang(simulator, fault, code):
    simulator.host.change(execute={"victim": fault})
    simulator.passes(copy, X)
    assert simulator.fails(victim, X, timeout=1 if fault == "hang" else None).code == code
    simulator.passes(copy, X)
