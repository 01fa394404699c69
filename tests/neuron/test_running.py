"""Kernels that work: binding, dtypes, warmth, timing and existing NEFFs."""

import dataclasses
import enum
import functools
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import nki
import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from pytest_nki.backends.neuron import leases
from pytest_nki.backends.repeats import run_repeatedly
from pytest_nki.core.launch import Timing
from tests.diagnostics.neff_builder import build_neff
from tests.neuron.bench import X
from tests.neuron.kernels import copy, filled, in_hbm, in_sbuf, overwrite, swap, victim


def test_a_warm_launch_reuses_the_worker_and_the_model_and_writes_nothing(cold):
    first = cold.passes(copy, X)
    assert first.neff == cold.folder / "kernel.neff"
    second = cold.passes(copy, X + 1)
    np.testing.assert_array_equal(first.outputs, X, strict=True)
    np.testing.assert_array_equal(second.outputs, X + 1, strict=True)
    assert (first.neff_cached, second.neff_cached) == (False, True)
    assert second.core == "nd0:nc0"
    assert second.versions == {"nki": "0.6.0", "neuronx-cc": "2.27.0.0+standin", "nrtpy": "2.34.10"}
    assert not cold.folder.exists()
    assert [len(cold.host.events(kind)) for kind in ("compile", "init", "load")] == [1, 1, 1]
    (started,) = cold.host.events("init")
    assert started["can_import"] == {"pytest": False, "ml_dtypes": False}


@pytest.mark.parametrize("private_interface", ["present", "absent"])
def test_outputs_come_in_order_with_their_dtypes_and_written_arguments_change(
    cold, private_interface
):
    cold.host.change(private_interface=private_interface)
    narrow, tiny = X.astype(ml_dtypes.bfloat16), X[:2].astype(ml_dtypes.float8_e4m3)
    second, nothing, first = cold.passes(swap, narrow, kwargs={"second": tiny}).outputs
    assert nothing is None
    assert (first.dtype, first.tobytes()) == (narrow.dtype, narrow.tobytes())
    assert (second.dtype, second.tobytes()) == (tiny.dtype, tiny.tobytes())

    whole = np.zeros((4, 16), np.float32)
    strided = whole[:, ::2]
    written, before = cold.passes(overwrite, strided, X).outputs
    assert written is strided
    np.testing.assert_array_equal(whole[:, ::2], X)
    assert not before.any()
    assert not whole[:, 1::2].any()
    assert "read-only" in cold.fails(overwrite, X, X).message
    assert len(cold.host.events("init")) == 1  # the compiler's process never had a core


@pytest.mark.parametrize("private_interface", ["present", "absent"])
def test_a_tuple_that_a_helper_makes_comes_back_whole(cold, private_interface):
    def helper(target, source):
        before, absent = in_hbm(in_sbuf(target)), None
        nisa.dma_copy(dst=target, src=in_sbuf(source))
        return absent, target, before

    def kernel(target, source):
        return helper(target, source)

    cold.host.change(private_interface=private_interface)
    for cached in (False, True):
        target = np.ones_like(X)
        result = cold.passes(kernel, target, X)
        absent, written, before = result.outputs
        assert (result.neff_cached, absent, written is target) == (cached, None, True)
        np.testing.assert_array_equal([target, before], [X, np.ones_like(X)])
        cold.backend._compiler.close()  # so that the next launch reads the stored entry


def test_an_argument_that_the_neff_does_not_list_as_written_changes_too(bench):
    def kernel(target, source):
        nisa.dma_copy(dst=target, src=in_sbuf(source))
        return in_hbm(in_sbuf(source))

    target = np.zeros_like(X)
    np.testing.assert_array_equal([bench.passes(kernel, target, X).outputs, target], [X, X])


class Side(enum.Enum):
    LEFT = 0
    RIGHT = 1


@dataclasses.dataclass(frozen=True)
class Fill:
    rows: int
    value: float


def test_closures_partials_jitted_helpers_and_every_kind_of_argument_travel(bench):
    offset = 0.5
    helper = nki.jit(filled)

    def kernel(pair, side, fill, dtype, columns, nothing=0):
        assert nothing is None
        constant = helper((fill.rows, columns), fill.value + offset, dtype)
        return in_hbm(in_sbuf(pair[side.value])), in_hbm(constant)

    bound = functools.partial(kernel, nothing=None)
    chosen, constant = bench.passes(bound, (X, -X), Side.RIGHT, Fill(2, 3.0), nl.float16, 5).outputs
    np.testing.assert_array_equal(chosen, -X)
    np.testing.assert_array_equal(constant, np.full((2, 5), 3.5, np.float16), strict=True)


def test_the_runtime_gets_the_lnc_of_each_neff(bench, monkeypatch):
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    for lnc in (1, 2):
        np.testing.assert_array_equal(bench.passes(copy, X, lnc=lnc).outputs, X)
    assert [started["cores"] for started in bench.host.events("init")] == [[0], [0, 1]]


def test_an_nrtpy_that_refuses_our_outputs_makes_its_own_and_their_void_dtype_is_restored(bench):
    bench.host.change(takes_outputs=False)
    np.testing.assert_array_equal(bench.passes(copy, X).outputs, X, strict=True)


def test_earlier_models_make_room(bench):
    bench.host.change(room_for_models=1)
    for kernel in (copy, victim, copy):
        np.testing.assert_array_equal(bench.passes(kernel, X).outputs, X)
    assert len(bench.host.events("init")) == 1


def test_timing_is_the_devices_own_and_has_the_device_to_itself(bench, monkeypatch):
    monkeypatch.setenv("NEURON_RT_INSPECT_ENABLE", "1")
    result = bench.passes(copy, X, mode="benchmark")
    np.testing.assert_array_equal(result.outputs, X)
    assert result.timing == Timing(0.5, 0.25, 0.75, pytest.approx((1 / 24) ** 0.5), 3)
    (asked,) = bench.host.events("benchmark")
    assert asked["mode"] == "device"
    assert "NEURON_RT_INSPECT_ENABLE" not in asked["variables"]
    assert leases.holder_of("nd0:nc1") is not None

    bench.host.change(latencies_ms=[])
    error = bench.fails(copy, X, mode="benchmark")
    assert (error.phase, error.code) == ("setup", "backend-unavailable")
    assert "cannot measure device time" in error.message


def test_an_existing_neff_runs_by_name_and_refuses_what_does_not_fit(bench):
    compiled = bench.passes(overwrite, X.copy(), X, mode="compile")
    assert compiled.outputs is None
    assert not bench.host.events("init")
    target = np.ones_like(X)
    result = bench.passes(None, neff=compiled.neff, kwargs={"source": X, "target": target})
    np.testing.assert_array_equal(target, X)
    np.testing.assert_array_equal(result.outputs[0], np.ones_like(X))

    for tensors, complaint in [
        ({"target": target}, "needs the tensor `source`"),
        ({"target": target, "source": X, "sauce": X}, "no tensor `sauce`"),
        ({"target": target, "source": X.view(np.int32)}, "as float32[4, 8], not as int32[4, 8]"),
        ({"target": target, "source": X.T}, "not as float32[8, 4]"),
    ]:
        assert complaint in bench.fails(None, neff=compiled.neff, kwargs=tensors).message


def test_a_neff_for_another_device_is_refused_before_it_is_loaded(bench, tmp_path):
    neff = tmp_path / "other.neff"
    neff.write_bytes(build_neff({"x": ((4, 8), "float32")}, target="trn3"))
    error = bench.fails(None, neff=neff, kwargs={"x": X})
    assert "built for trn3 at LNC 1, and cannot run on trn2" in error.message
    assert not bench.host.events("init")


def test_a_compiled_handle_runs_without_the_compiler_even_with_no_cache(bench):
    bench.configure(no_cache=True)
    compiled = bench.passes(copy, X, mode="compile")
    assert compiled.output_specs["output_0"].shape == compiled.input_specs["source"].shape == (4, 8)
    np.testing.assert_array_equal(bench.passes(copy, -X, compiled=compiled.compiled).outputs, -X)
    assert bench.host.compiled() == ["copy"]
    bench.passes(copy, X, mode="compile")
    assert bench.host.compiled() == ["copy", "copy"]


def test_repeats_are_compiled_once_and_each_runs_on_the_device(bench):
    bench.configure(no_cache=True)
    backend = bench.backend
    bench.backend = SimpleNamespace(name="neuron", run=partial(run_repeatedly, backend.run))
    target = np.zeros_like(X)
    bench.passes(overwrite, target, X, repeat=3)
    bench.backend = backend
    np.testing.assert_array_equal(target, X)
    assert (len(bench.host.events("compile")), len(bench.host.events("execute"))) == (1, 3)
