"""Goldens and baselines. After a change that is meant, run ``pytest --nki-update``."""

import numpy as np

from example_kernels.matmul import matmul
from example_kernels.softmax import softmax
from pytest_nki import assert_close, nki_backends


def test_softmax_is_unchanged(nki_run, nki_golden):
    scores = np.linspace(-4, 4, 4 * 16, dtype=np.float32).reshape(4, 16) ** 2
    weights = nki_run(softmax, scores)
    # A golden shows that the output has not changed, not that it was ever right.
    assert_close(weights, np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True))
    nki_golden(weights)


@nki_backends("emulator")  # remove this, and update, to store device times as well
def test_matmul_costs_no_more(nki_benchmark, normal):
    left, right = normal(256, 128), normal(256, 512)
    result = nki_benchmark(matmul, left, right)
    assert_close(result.outputs, left.T.astype(np.float64) @ right)
    # Each operand is loaded once, and the product is stored once.
    assert result.counts.dma_bytes == left.nbytes + right.nbytes + result.outputs.nbytes
