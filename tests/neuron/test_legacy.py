"""Kernels written for neuronxcc.nki."""

import neuronxcc.nki.language as nl
import numpy as np

from pytest_nki.backends.simulator import SimulatorBackend
from tests.neuron.bench import X
from tests.neuron.legacy_kernels import double_by_rows, into_an_argument


def test_they_compile_through_baremetal_without_a_core_and_run_like_any_other(cold):
    result = cold.passes(double_by_rows[2], X, cc_flags=("-O1",))
    np.testing.assert_array_equal(result.outputs, 2 * X)
    assert cold.host.events("compile")[0]["flags"] == ["-O1"]
    out = np.zeros_like(X)
    assert cold.passes(into_an_argument, X, out).outputs is None
    np.testing.assert_array_equal(out, X)
    assert len(cold.host.events("init")) == 1


def test_a_grid_over_both_cores_runs_at_lnc_2(cold):
    np.testing.assert_array_equal(cold.passes(double_by_rows[nl.nc(2)], X, lnc=2).outputs, 2 * X)
    assert cold.host.events("init")[0]["cores"] == [0, 1]


def test_they_run_on_the_legacy_simulator(bench):
    bench.backend = SimulatorBackend()
    np.testing.assert_array_equal(bench.passes(double_by_rows[2], X).outputs, 2 * X)


def test_an_sdk_without_the_api_says_so(cold):
    cold.host.change(legacy_api=False)
    error = cold.fails(double_by_rows[2], X)
    assert (error.phase, error.code) == ("setup", "backend-unavailable")
    assert "SDK 2.34 removed it" in error.message
