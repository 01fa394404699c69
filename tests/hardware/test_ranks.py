"""What must hold for launches on several ranks. These need two logical cores."""

import numpy as np
import pytest
from nki.collectives import ReplicaGroup

from pytest_nki import NkiRuntimeError
from tests.neuron.rank_kernels import gathered_then_summed, own_row, summed

X = np.arange(128 * 16, dtype=np.float32).reshape(128, 16) % 15
PAIR = ReplicaGroup([[0, 1]])


def test_ranks_in_processes_of_their_own_meet_on_loopback(nki_run_ranks, nki_device):
    for lnc in range(1, nki_device.max_lnc + 1):
        results = nki_run_ranks(summed[lnc], [(X,), (X + 1,)], group=PAIR)
        np.testing.assert_array_equal(results, [2 * X + 1] * 2)


def test_rank_id_is_the_rank_that_the_neff_was_loaded_as(nki_run_ranks):
    np.testing.assert_array_equal(nki_run_ranks(own_row, [(X,), (X,)]), [X[:1], X[1:2]])


def test_a_fault_on_one_rank_names_it_and_leaves_the_cores_usable(nki_run_ranks):
    rows = [{"rows": np.full((128, 1), row, np.int32)} for row in (0, 9999)]
    with pytest.raises(NkiRuntimeError) as caught:
        nki_run_ranks(gathered_then_summed, rows, table=X, group=PAIR)
    assert (caught.value.code, caught.value.diagnostics[0].ranks) == ("NRT_EXEC_OOB", [1])
    np.testing.assert_array_equal(nki_run_ranks(summed, [(X,), (X,)], group=PAIR), [2 * X] * 2)
