"""What a real SDK and a real host do that a tidy one would not."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import nki.language as nl
import numpy as np
import pytest

from pytest_nki import NkiSetupError
from pytest_nki.backends.neuron.sdk import Sdk
from pytest_nki.core.launch import Timing
from pytest_nki.regression.baseline_files import Measurement, read_baselines, store_baseline
from pytest_nki.regression.baselines import judge
from tests.neuron.bench import X
from tests.neuron.kernels import copy, in_hbm, in_sbuf, victim


def test_an_execution_takes_as_long_as_its_slower_core(bench):
    def measure(first_core_ms, second_core_ms):
        bench.host.change(latencies_ms=[first_core_ms], second_core_ms=second_core_ms)
        timing = bench.passes(copy, X, mode="benchmark", lnc=2).timing
        return Measurement("copy", 2, timing=timing)

    before, slower, other_core = measure(0.1, 0.02), measure(0.25, 0.02), measure(0.1, 0.3)
    assert [each.timing.mean_ms for each in (before, slower, other_core)] == [0.1, 0.25, 0.3]
    assert judge(slower, before, 0.1, 0).regressed
    bench.host.change(can_trace=False)
    error = bench.fails(copy, X, mode="benchmark", lnc=2)
    assert "cannot measure device time" in error.message
    assert "busy" not in str(error)


def test_a_baseline_that_mixed_the_cores_is_named_as_such(tmp_path):
    old = Measurement("copy", 2, timing=Timing(0.06, 0.02, 0.1, 0.04, 20))
    same, slow = (replace(old, timing=Timing(ms, ms, ms, 0, 10, cores=2)) for ms in (0.1, 0.25))
    store_baseline(tmp_path / "b.yaml", "test", "trn2", "neuron", [old, same])
    assert read_baselines(tmp_path / "b.yaml")["trn2"]["neuron"] == [old, same]
    assert "averages the times of its two cores" in judge(same, old, 0.1, 0).notices[-1]
    assert "averages the times of its two cores" in judge(slow, old, 0.1, 0).evidence[-1]
    assert not judge(same, same, 0.1, 0).notices


def printing(source):
    tile = in_sbuf(source)
    nl.device_print("tile", tile)
    return in_hbm(tile)


def test_what_a_kernel_prints_outlasts_the_launch(bench, monkeypatch, capsys):
    monkeypatch.chdir(bench.root)
    bench.configure(artifacts_dir=bench.root / "kept")
    (notice,) = bench.passes(printing, X).notices
    assert "left 1 file in kept/device-print/" in notice
    shown = capsys.readouterr().out.split()[-1]
    assert Path(shown).read_bytes() == b"printed"
    bench.passes(printing, X, env={"NEURON_RT_DEBUG_OUTPUT_DIR": "mine"})
    bench.backend.close()
    assert (bench.root / "mine/tile/core_0/0/tensor").exists()


def test_spaces_in_the_projects_path_and_in_tmpdir_do_not_reach_the_sdk(cold, monkeypatch):
    cold.root /= "my project"
    cold.root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(cold.root))
    np.testing.assert_array_equal(cold.passes(copy, X).outputs, X)
    assert (cold.folder / "compiler/log-neuron-cc.txt").exists()


def test_a_status_that_nrtpy_cannot_name_gets_its_code(bench):
    bench.host.change(execute={"victim": "NRT_EXEC_UNIT_UNRECOVERABLE"}, dump="empty")
    error = bench.fails(victim, X)
    assert (error.code, error.number) == ("NRT_EXEC_UNIT_UNRECOVERABLE", 101)


def test_an_older_neff_runs_only_if_the_runtime_is_told_to_allow_it(bench):
    older = bench.passes(copy, X, mode="compile", device="trn1").neff
    tensors, allowed = {"source": X}, {"NEURON_RT_ALLOW_LEGACY_NEFF": "TRUE"}
    assert "NEURON_RT_ALLOW_LEGACY_NEFF" in bench.fails(None, neff=older, kwargs=tensors).help[0]
    result = bench.passes(None, neff=older, kwargs=tensors, env=allowed)
    np.testing.assert_array_equal(result.outputs, X)
    newer = bench.passes(copy, X, mode="compile", device="trn3").neff
    assert bench.fails(None, neff=newer, kwargs=tensors, env=allowed).code == "bad-argument"


def test_losing_the_temporary_copies_costs_nothing(bench):
    compiled = bench.passes(copy, X, mode="compile").compiled
    for earlier in (None, compiled):
        shutil.rmtree(compiled.neff.parent.parent)
        np.testing.assert_array_equal(bench.passes(copy, X, compiled=earlier).outputs, X)


@pytest.mark.parametrize(("package", "text"), [("nki", ""), ("nrtpy", "raise ImportError('no')")])
def test_a_placeholder_is_recognised(host, interpreters, tmp_path, monkeypatch, package, text):
    for name, content in {
        f"{package}/__init__.py": text,
        f"{package}-0.0.1.dist-info/METADATA": f"Name: {package}\nVersion: 0.0.1\n",
        f"{package}-0.0.1.dist-info/RECORD": f"{package}/__init__.py,,\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    require = Sdk().require_nki if package == "nki" else Sdk().require_runtime
    with pytest.raises(NkiSetupError, match=r"(?s)PyPI's empty placeholder.*Python 3\.1[12]"):
        require(interpreters.runtime)
