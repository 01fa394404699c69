"""Several ranks on the neuron back end."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from nki.collectives import ReplicaGroup

from pytest_nki.backends.neuron import leases, ranks
from pytest_nki.backends.neuron.cores import Slot, rows_of
from pytest_nki.backends.simulator import SimulatorBackend
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.ranks import on_ranks
from tests.neuron.bench import X, is_alive
from tests.neuron.kernels import copy, overwrite
from tests.neuron.rank_kernels import summed

PAIR = ReplicaGroup([[0, 1]])


def ranked(kernel, *per_rank):
    kernel, keywords = on_ranks(resolve_kernel(kernel), [(args, {}) for args in per_rank])
    return {"kernel": kernel, "kwargs": keywords}


def test_one_compile_serves_a_worker_for_each_rank(cold):
    cold.host.change(cores=4)
    cold.passes(copy, X)  # whose warm worker must make way
    result = cold.passes(**ranked(summed, (X, PAIR), (X + 1, PAIR)), lnc=2)
    np.testing.assert_array_equal(result.outputs, [2 * X + 1] * 2)
    assert (cold.host.compiled(), result.executed) == (["copy", "summed"], True)
    joined = sorted(cold.host.events("join"), key=lambda event: event["rank"])
    assert [(each["cores"], each["world_size"]) for each in joined] == [([0, 1], 2), ([2, 3], 2)]
    assert joined[0]["root"] == joined[1]["root"]
    assert not any(is_alive(each["pid"]) for each in joined)
    assert not leases.is_holding_a_core()


def test_each_rank_updates_its_own_arguments_and_no_shared_one(bench):
    targets = [np.zeros_like(X), np.zeros_like(X)]
    bench.passes(**ranked(overwrite, (targets[0], X), (targets[1], X + 1)))
    np.testing.assert_array_equal(targets, [X, X + 1])
    error = bench.fails(**ranked(overwrite, (targets[0], X + 2), (targets[0], X + 3)))
    assert "ranks 0 and 1 were given the same array" in error.message
    np.testing.assert_array_equal(targets[0], X)


def test_the_first_cause_leads_and_the_others_are_stopped(bench, monkeypatch):
    monkeypatch.setattr(ranks, "STRAGGLERS_S", 0.3)
    bench.host.change(cores=4, execute={"summed@2": "NRT_EXEC_OOB"})
    group = ReplicaGroup([[0, 1, 2]])
    (error,) = bench.launch(**ranked(summed, *[(X, group)] * 3), timeout=300).errors
    assert (error.code, error.ranks) == ("NRT_EXEC_OOB", [2])
    assert "left waiting, and stopped: ranks 0-1" in error.notes
    assert list((bench.folder / "rank-2/core-dump").iterdir())
    assert not any(is_alive(each["pid"]) for each in bench.host.events("join"))
    assert not leases.is_holding_a_core()


def test_a_timeout_that_comes_first_is_not_taken_for_the_cause(bench):
    bench.host.change(execute={"summed@0": "NRT_TIMEOUT", "summed@1": "late:NRT_EXEC_OOB"})
    (error,) = bench.launch(**ranked(summed, (X, PAIR), (X, PAIR))).errors
    assert (error.code, error.ranks) == ("NRT_EXEC_OOB", [1])
    assert all(list((bench.folder / f"rank-{rank}/core-dump").iterdir()) for rank in (0, 1))


def test_too_few_cores_are_refused_before_compiling_but_compiling_needs_none(cold):
    launch = ranked(summed, (X, PAIR), (X, PAIR))
    error = cold.fails(**launch, lnc=2)
    assert error.message == "2 ranks at LNC 2 need 2 logical NeuronCores, and this host offers 1"
    assert not cold.host.compiled()
    assert cold.passes(**launch, lnc=2, mode="compile").neff.stat().st_size


@pytest.mark.parametrize(
    ("visible", "firsts"), [(range(8), [0, 4]), (range(1, 7), [1, 2, 3]), ([0, 2, 4, 6], [0])]
)
def test_neighbouring_cores_are_preferred(visible, firsts):
    slots = [Slot(f"nd0:nc{core}", core, (f"nd0:nc{core}",)) for core in visible]
    assert [row.runtime_id for row in rows_of(slots, 4, 1)] == firsts


def test_the_simulator_runs_ranks_from_nki_0_8(bench):
    launch = ranked(summed, (X, PAIR), (X + 1, PAIR))
    bench.backend = SimulatorBackend()
    assert "came with SDK 2.34" in bench.fails(**launch).message
    bench.backend.close()
    bench.host.change(nki_version="0.8.0")
    np.testing.assert_array_equal(bench.passes(**launch).outputs, [2 * X + 1] * 2)


def test_two_xdist_workers_that_each_want_all_the_cores_both_finish(
    pytester, host, sdk_options, shared_cache
):
    here = Path(__file__).parent
    shutil.copy(here / "kernels.py", pytester.path)
    kernels = (here / "rank_kernels.py").read_text().replace("tests.neuron.", "")
    pytester.makepyfile(
        rank_kernels=kernels,
        test_it="""
        import numpy as np, pytest
        from nki.collectives import ReplicaGroup
        from rank_kernels import *
        from pytest_nki import assert_close, nki_expect_oob

        X, PAIR = np.ones((4, 8), np.float32), ReplicaGroup([[0, 1]])

        @pytest.mark.parametrize("n", range(2))
        def test_sum(nki_run_ranks, n):
            assert_close(nki_run_ranks(summed, [(X,), (X + n,)], group=PAIR), [2 * X + n] * 2)

        @nki_expect_oob(match=r"(?s)kernels.py.*on rank 1.*found by replaying")
        def test_line_of_a_fault(nki_run_ranks):
            rows = [{"rows": np.full((4, 1), row, np.int32)} for row in (0, 99)]
            nki_run_ranks(gathered_then_summed, rows, table=X, group=PAIR)
        """,
    )
    options = ["-n", "2", "--nki-require=neuron", f"--nki-cache-dir={shared_cache}", *sdk_options]
    pytester.runpytest_subprocess(*options, timeout=300).assert_outcomes(passed=2, xfailed=1)
    assert not host.events("busy")
