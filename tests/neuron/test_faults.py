"""A fault is reported with its evidence, and costs exactly one launch."""

import os
import signal

import numpy as np
import pytest

from pytest_nki.backends.neuron import fault_report, runtime
from pytest_nki.backends.neuron.backend import NeuronBackend
from tests.neuron.bench import X, is_alive, wait_until
from tests.neuron.kernels import copy, gather, victim


def next_launch_passes_on_a_new_worker(bench):
    np.testing.assert_array_equal(bench.passes(copy, X).outputs, X)
    first, last = bench.host.events("init")[0], bench.host.events("init")[-1]
    assert not is_alive(first["pid"])
    assert is_alive(last["pid"])


def test_each_fault_has_its_own_log_and_dump_and_nothing_is_uploaded(bench, monkeypatch):
    monkeypatch.setenv("NEURON_RT_S3_CORE_DUMP_PREFIX", "s3://bucket/dumps")
    monkeypatch.setenv("NEURON_RT_LOCAL_CORE_DUMP_DIRECTORY", str(bench.root / "inherited"))
    rows = np.array([[0], [3]], np.int32)
    np.testing.assert_array_equal(bench.passes(gather, X, rows).outputs, X[[0, 3]])
    for _ in range(2):
        error = bench.fails(gather, X, rows + 1)
        assert (error.code, error.number, error.phase) == ("NRT_EXEC_OOB", 1006, "runtime")
        pid = bench.host.events("execute")[-1]["pid"]
        dump = {path.name for path in (bench.folder / "core-dump").iterdir()}
        assert dump == {f"i-0-nd0-nc0-pid-{pid}-tid-{pid}-lid-0", f"i-0-nrt-pid-{pid}.log"}
        assert all(name in str(error) for name in dump)
        assert "core dump: 2 files" in error.evidence
        log = (bench.folder / "runtime.log").read_text()
        assert "out-of-bound access" in log  # on one descriptor
        assert "with status 1006" in log  # on the other
        assert (bench.folder / "kernel.neff").stat().st_size
    assert not bench.host.events("upload")
    assert not (bench.root / "inherited").exists()
    bench.fails(gather, X, rows + 1, env={"NEURON_RT_S3_CORE_DUMP_PREFIX": "s3://bucket/asked"})
    assert len(bench.host.events("upload")) == 1


@pytest.mark.parametrize(
    ("dump", "said"),
    [
        ("late", "s late"),
        ("empty", "2 empty"),
        ("cut", "1 cut short"),
        ("none", "none was written"),
    ],
)
def test_a_broken_dump_is_said_to_be_so_and_hides_nothing(bench, monkeypatch, dump, said):
    if dump == "none":
        monkeypatch.setattr(fault_report, "DUMP_APPEARS_WITHIN_S", 0.1)
    bench.host.change(dump=dump, execute={"victim": "NRT_EXEC_OOB"})
    error = bench.fails(victim, X)
    assert error.code == "NRT_EXEC_OOB"
    assert said in next(line for line in error.evidence if line.startswith("core dump:"))


def test_a_crash_names_its_signal(bench):
    bench.host.change(execute={"victim": "crash"})
    error = bench.fails(victim, X)
    assert (error.code, error.message) == (
        "worker-crash",
        "the runtime's process was killed by SIGSEGV",
    )
    next_launch_passes_on_a_new_worker(bench)


@pytest.mark.parametrize("hang", ["hang", "deaf"])
def test_a_hang_is_ended_gently_if_it_can_be(bench, monkeypatch, hang):
    monkeypatch.setattr(runtime, "GRACE_S", 0)
    bench.host.change(execute={"victim": hang})
    assert bench.fails(victim, X, timeout=0.5).code == "NRT_TIMEOUT"
    assert bench.host.events("init")[0]["variables"]["NEURON_RT_EXEC_TIMEOUT"] == "1"
    assert len(bench.host.events("close")) == (1 if hang == "hang" else 0)
    next_launch_passes_on_a_new_worker(bench)


def test_a_worker_that_died_while_idle_costs_nothing(bench):
    bench.passes(copy, X)
    pid = bench.host.events("init")[0]["pid"]
    guard = int(open(f"/proc/{pid}/stat").read().rpartition(") ")[2].split()[1])  # noqa: SIM115
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(guard))
    next_launch_passes_on_a_new_worker(bench)


def test_a_core_that_survives_a_hardware_status_is_used_again(bench):
    bench.host.change(execute={"victim": "NRT_EXEC_HW_ERR_DMA_ABORT"})
    error = bench.fails(victim, X)
    assert error.number == 1203
    assert "after a reset, nd0:nc0 ran a test kernel correctly" in error.notes
    assert bench.passes(copy, X).core == "nd0:nc0"
    assert len(bench.host.events("init")) == 2


def test_dead_cores_are_given_up_by_every_worker_until_the_run_ends(bench):
    bench.host.change(execute={"victim": "kill-core"})
    error = bench.fails(victim, X)
    assert error.code == "NRT_EXEC_HW_ERR_NC_UE"
    assert "nd0:nc0 then failed a probe" in error.notes[-1]
    assert bench.passes(copy, X).core == "nd0:nc1"
    bench.fails(victim, X)

    started = len(bench.host.events("init"))
    finder, bench.backend = bench.backend, NeuronBackend()
    try:
        error = bench.fails(copy, X)
    finally:
        finder.close()
    assert (error.phase, error.code) == ("setup", "backend-unavailable")
    assert "no working NeuronCore is left: nd0:nc0, nd0:nc1" in error.message
    assert len(bench.host.events("init")) == started

    (bench.host.folder / "dead-0").unlink()
    assert bench.passes(copy, X).core == "nd0:nc0"
