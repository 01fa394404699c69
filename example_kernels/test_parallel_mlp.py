import numpy as np
import pytest
from nki.collectives import ReplicaGroup

from example_kernels.parallel_mlp import mlp, parallel_mlp
from pytest_nki import assert_close


@pytest.fixture
def layer(normal):
    return normal(128, 32), normal(128, 512) / 11, normal(512, 128) / 22


def test_the_whole_mlp(nki_run, layer):
    x, up, down = layer
    projected = up.T.astype(np.float64) @ x
    assert_close(nki_run(mlp, x, up, down), down.T @ (projected / (1 + np.exp(-projected))))


@pytest.mark.parametrize("ranks", [2, 4])
def test_every_rank_gets_what_the_whole_mlp_gives(nki_run, nki_run_ranks, layer, ranks):
    x, up, down = layer
    shares = zip(np.hsplit(up, ranks), np.vsplit(down, ranks), strict=True)
    results = nki_run_ranks(
        parallel_mlp,
        [{"up": columns, "down": rows} for columns, rows in shares],
        x=x,
        group=ReplicaGroup([list(range(ranks))]),
    )
    assert_close(results, [nki_run(mlp, x, up, down)] * ranks)
