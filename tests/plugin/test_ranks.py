"""Launches on several ranks, as a test sees them."""

from dataclasses import dataclass

import nki
import numpy as np
import pytest
from nki.collectives import ReplicaGroup

from pytest_nki import NkiRuntimeError, NkiSetupError, assert_close
from pytest_nki.cli.main import main
from tests.neuron.kernels import copy
from tests.neuron.rank_kernels import gathered_then_summed, summed

X, PAIR = np.arange(8, dtype=np.float32).reshape(4, 2), ReplicaGroup([[0, 1]])

pytestmark = pytest.mark.nki_backends("emulator")


def test_arguments_come_as_tuples_lists_or_dicts(nki_run_ranks):
    per_rank = ((X,), [X + 1], {"source": X + 2})
    results = nki_run_ranks(summed, iter(per_rank), group=ReplicaGroup([[0, 2], [1]]))
    assert_close(results, [2 * X + 2, X + 1, 2 * X + 2])


def test_the_most_ranks(nki_run_ranks):
    per_rank = [(X + rank,) for rank in range(256)]
    results = nki_run_ranks(summed, per_rank, group=ReplicaGroup([list(range(256))]))
    np.testing.assert_array_equal(results, [256 * X + 255 * 128] * 256)


class Plain:
    def __init__(self, size):
        self.size = size


@dataclass
class Record:
    sizes: tuple


def configured(x, config=1):
    return copy(x)


@pytest.mark.parametrize(
    ("per_rank", "complaint"),
    [
        ([(X,), (X[:2],)], r"`x` is float32\[4, ?2\] on rank 0, but float32\[2, ?2\] on rank 1"),
        ([(X,), (X,), (X.astype(np.int32),)], "but int32.* on rank 2"),
        ([(X,), (X, 2)], "`config` is 1 on rank 0, but 2 on rank 1"),
        ([(X, 1), (X, 1.0)], "is 1 on rank 0, but 1.0"),
        ([(X, None), (X, X)], "is None on rank 0, but float32"),
        ([(X, Plain(1)), (X, Plain(2))], r"`config\['size'\]` is 1"),
        ([(X, Record((1,))), (X, Record((1, 2)))], r"`config.sizes\[1\]` is absent on rank 0"),
        ([(X,), ()], "arguments of rank 1 do not fit configured"),
        ([X, X], "rank 0 must be a tuple or a dict"),
        (X, "must list each rank's arguments"),
        ({"x": X}, "must list each rank's arguments"),
        ([], "1 to 256 ranks"),
        (iter(lambda: (X,), None), "1 to 256 ranks"),
    ],
)
def test_ranks_that_cannot_share_a_kernel_are_refused(nki_run_ranks, per_rank, complaint):
    with pytest.raises(NkiSetupError, match=complaint):
        nki_run_ranks(configured, per_rank)


@pytest.mark.parametrize("make", [lambda: Plain((1, 2)), lambda: float("nan"), lambda: [len]])
def test_equal_constants_need_not_be_the_same_object(nki_run_ranks, make):
    assert_close(nki_run_ranks(configured, [(X, make()), (X + 1, make())]), [X, X + 1])


@pytest.mark.parametrize("name", ["multi_rank_simulate", "multi_rank_execute"])
def test_the_functions_of_aws(nki_device, name):
    launch = getattr(nki, name)
    inputs = {1: ((X + 1, PAIR), {}), 0: ((X,), {"group": PAIR})}
    assert_close(launch(summed, world_size=2, per_rank_inputs=inputs), [2 * X + 1] * 2)
    with pytest.raises(NkiSetupError, match="one item for each rank from 0 to 2"):
        launch(summed, world_size=3, per_rank_inputs=inputs)
    with pytest.raises(NkiSetupError, match=r"per_rank_inputs\[0\] must be a pair"):
        launch(summed, world_size=1, per_rank_inputs=[(X, PAIR)])
    inputs = [((X, np.full((4, 1), row, np.int32), PAIR), {}) for row in (0, 9)]
    with pytest.raises(nki.MultiRankExecutionError) as caught:
        launch(gathered_then_summed, world_size=2, per_rank_inputs=inputs)
    assert isinstance(caught.value, NkiRuntimeError)
    assert {rank: each.code for rank, each in caught.value.rank_failures.items()} == {
        1: "NRT_EXEC_OOB"
    }


SUMMED = """
import nki.collectives as ncc

@nki.jit
def summed(x, group):
    term, total = (nl.ndarray(x.shape, x.dtype, nl.private_hbm) for _ in range(2))
    nisa.dma_copy(term, x)
    ncc.all_reduce([term], [total], group, nl.maximum)
    return scale(total, 1.0)

def run(nki_run_ranks):
    return nki_run_ranks(summed, [(TABLE,), (TABLE + 1,)], group=ncc.ReplicaGroup([[0, 1]]))
"""


def test_a_kept_folder_replays_all_the_ranks(project, pytester, capsys):
    result = project(
        SUMMED + "def test_it(nki_run_ranks): assert_close(run(nki_run_ranks)[1], 2 * TABLE + 1)"
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*on rank 1*"])
    result.stdout.no_fnmatch_line("*stopped short*")
    (folder,) = pytester.path.glob("nki-artifacts/run-1/test_it*")
    assert main(["replay", str(folder)]) == 1
    assert "fails, with the same values" in capsys.readouterr().out
    source = pytester.path / "test_it.py"
    source.write_text(source.read_text().replace("nl.maximum", "nl.add"))
    assert main(["replay", str(folder), "--source=current"]) == 0


def test_a_golden_holds_each_ranks_result(project):
    tests = SUMMED + "def test_it(nki_run_ranks, nki_golden): nki_golden(run(nki_run_ranks))"
    project(tests, "--nki-update").assert_outcomes(passed=1)
    project(tests).assert_outcomes(passed=1)
    project(tests.replace("nl.maximum", "nl.add")).assert_outcomes(failed=1)


def test_a_back_end_that_knows_no_ranks_says_so(project, chip):
    chip()
    result = project(
        SUMMED + "def test_it(nki_run_ranks): run(nki_run_ranks)", "--nki-backend=chip"
    )
    result.stdout.fnmatch_lines(["*the chip back end runs only one rank*"])
