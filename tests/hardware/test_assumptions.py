"""What the back end prefers, and has a fallback for; and what no fixture shows."""

import importlib
from dataclasses import replace

import numpy as np
import pytest

from pytest_nki.backends.neuron import leases
from pytest_nki.backends.neuron.compile_job import CompileJob
from pytest_nki.backends.neuron.environment import compile_variables
from pytest_nki.backends.neuron.hardware import find_hardware, find_tool
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.settings import LaunchOptions
from pytest_nki.diagnostics.core_dump import read_dump
from pytest_nki.diagnostics.neff import read_neff
from pytest_nki.plugin.states import run_of
from pytest_nki.transport.packing import pack_call
from tests.hardware.test_acceptance import ROWS, X
from tests.neuron.kernels import copy, gather, swap


@pytest.fixture
def runner(request):
    return run_of(request.config).runner


@pytest.fixture
def launch_of(runner, nki_device, tmp_path):
    def make(kernel, *args, mode="run", lnc=1, **settings):
        settings = replace(runner.settings, **settings)
        options = LaunchOptions(lnc)
        kernel = resolve_kernel(kernel)
        return Launch(kernel, args, {}, nki_device, lambda: tmp_path, options, settings, mode)

    return make


def compile_with_no_core_to_lend(launch, **options):
    packed = pack_call(launch.kernel, launch.args, launch.kwargs)
    return CompileJob(launch, packed, compile_variables(launch), launch.folder(), **options).run()


def test_neuron_ls_names_the_family_and_its_cores(nki_device):
    hardware = find_hardware()
    assert (hardware.found_by, hardware.family) == ("neuron-ls", nki_device.name)
    assert {chip.core_count for chip in hardware.chips} == {2 if nki_device.max_lnc == 1 else 8}


def test_the_private_interface_compiles_without_running_and_describes_the_outputs(launch_of):
    report = compile_with_no_core_to_lend(launch_of(swap, X, X)).report
    assert (report["is_tuple"], report["none_positions"], len(report["outputs"])) == (True, [1], 2)


def test_the_documented_route_leaves_a_neff_when_kept_from_the_runtime(launch_of):
    built = compile_with_no_core_to_lend(launch_of(copy, X), private_interface=False)
    assert (built.neff.name, built.report) == ("kernel.neff", {})


def test_a_neff_states_its_target_lnc_and_tensors(runner, launch_of, nki_device):
    lnc = nki_device.max_lnc
    info = read_neff(runner.run(launch_of(copy, X, mode="compile", lnc=lnc)).neff)
    assert (info.target, info.lnc) == (nki_device.name.replace("inf2", "trn1"), lnc)
    tensors = [(each.name, each.shape, each.dtype) for each in (*info.inputs, *info.outputs)]
    assert tensors == [("source", X.shape, "float32"), ("output_0", X.shape, "float32")]


def test_the_sdk_states_the_versions_that_the_cache_needs(runner, launch_of):
    assert runner.run(launch_of(copy, X)).versions.keys() >= {"nki", "neuronx-cc"}


def test_two_workers_run_side_by_side_on_the_cores_that_they_leased(runner, launch_of):
    other = type(runner)(runner.settings)
    try:
        results = [each.run(launch_of(copy, X)) for each in (runner, other, runner)]
        assert all(leases.holder_of(result.core) for result in results)
    finally:
        other.close()
    np.testing.assert_array_equal([result.outputs for result in results], [X, X, X])
    assert results[0].core == results[2].core != results[1].core


def test_a_fault_leaves_its_log_and_a_whole_dump_in_our_folder(runner, launch_of, tmp_path):
    if find_tool("neuron-dump") is None:
        pytest.skip("neuron-dump is not installed")
    runner.run(launch_of(gather, X, ROWS + 1000))
    assert "out-of-bound" in (tmp_path / "runtime.log").read_text()
    assert read_dump(tmp_path / "core-dump").problems == []


def test_device_timing_works(runner, launch_of):
    timing = runner.run(launch_of(copy, X, mode="benchmark")).timing
    assert 0 < timing.min_ms <= timing.mean_ms <= timing.max_ms


def test_a_profile_is_written_by_the_time_the_runtime_closes(runner, launch_of, tmp_path):
    assert not runner.run(launch_of(copy, X, profile="device")).errors
    assert list(tmp_path.glob("profile/**/*.ntff"))


def test_baremetal_saves_a_neff_whose_names_we_can_bind(runner, launch_of):
    pytest.importorskip("neuronxcc.nki.language", exc_type=ImportError)
    kernel = importlib.import_module("tests.neuron.legacy_kernels").double_by_rows
    result = runner.run(launch_of(kernel[2], X[:4]))
    if result.errors and "SDK 2.34 removed it" in result.errors[0].message:
        pytest.skip("this SDK has no neuronxcc.nki")
    np.testing.assert_array_equal(result.outputs, 2 * X[:4])
