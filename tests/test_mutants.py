"""Breaks the example kernels with --nki-mutate, and checks what catches each mutant."""

import json
import re

import pytest

# One test for each kernel, so that no timing decides which test meets a mutant first.
TESTS = """
import numpy as np

from example_kernels import gather, layernorm, legacy_layernorm, matmul, rmsnorm, row_sums, softmax
from pytest_nki import assert_close

def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)

def exact(x):
    return x.astype(np.float64)

def normalised(x, gain):
    return x / np.sqrt((x**2).mean(axis=1, keepdims=True) + 0.5) * gain

def test_gather(nki_run):
    table = normal(16, 8)
    assert_close(nki_run(gather.gather_rows, table, np.int32([[5], [2], [9]])), table[[5, 2, 9]])
    rows = nki_run(gather.gather_rows_or_zeros, table, np.int32([[5], [16], [9]]))
    assert_close(rows, np.array([table[5], 0 * table[0], table[9]]))

def test_matmul(nki_run):
    left, right = normal(300, 130), normal(300, 520)
    assert_close(nki_run(matmul.matmul, left, right), exact(left).T @ right)

def test_softmax(nki_run):
    scores = 40 * normal(200, 8) + 200
    weights = np.exp(exact(scores))
    assert_close(nki_run(softmax.softmax, scores), weights / weights.sum(axis=1, keepdims=True))

def test_rmsnorm(nki_run):
    x, gain = normal(400, 8), normal(1, 8)
    assert_close(nki_run(rmsnorm.rmsnorm[2], x, gain, 0.5), normalised(exact(x), gain))

def test_row_sums(nki_run):
    x = normal(8, 32)
    assert_close(nki_run(row_sums.row_sums[2], x), exact(x).sum(axis=1, keepdims=True))

def test_layernorm(nki_run):
    x, gain = 3 + normal(200, 8), normal(1, 8)
    expected = normalised(exact(x) - exact(x).mean(axis=1, keepdims=True), gain)
    assert_close(nki_run(layernorm.layernorm, x, gain, 0.5), expected)
    assert_close(nki_run(legacy_layernorm.layernorm[2], x, gain, 0.5), expected)
"""

# Patterns for "function: change @ source line", and what must catch the mutant. The first wins.
CATCHERS = [
    # The two cores meet in shared HBM.
    (r"drop `nisa.core_barrier`|freeze .* of `parts`|rmsnorm: freeze .* of `result`", "core-race"),
    # Both cores do the first share, so nobody does the second.
    (r"row_sums: freeze `nl.program_id", "uninitialized-read"),
    (r"freeze `nl.program_id", "unwritten-output"),
    # Every size has a ragged edge, so a whole tile or a shifted one leaves the tensor.
    (r"shift |ragged edge: (use|drop `mask)", "static-oob"),
    (r"ragged edge: drop `oob_mode", "NRT_EXEC_OOB"),
    # Part of the result is never stored.
    (r"drop `nl.store`|drop .*\(dst=result|freeze .* of `result`", "unwritten-output"),
    (r"first pass of the loop over `(start|m|n)`", "unwritten-output"),
    # A tile that is updated in place, or was written before, stays defined without the instruction.
    (r"drop `nisa.*\((dst=(\w+), (op=\S+ )?data=\2\b|(\w+), \4,)", "comparison"),
    (r"drop `nisa.*(dst=tile, (data=weights|data1=normal|src=source)|data=both)", "comparison"),
    # Any other instruction is the first to write its tile.
    (r"drop `nisa", "uninitialized-read"),
    (r"swap `stationary` and `moving`", "tile-shape"),
    # These sums go on to be the operand of a tensor_scalar, which must be float32.
    (r"(softmax|rmsnorm): narrow|narrow `minus_mean`", "wrong-dtype"),
    # On Trn2, the Scalar Engine's reduction can only add.
    (r"reduce_op from .* @ nisa.activation_reduce", "unsupported-on-device"),
    # What is left computes the wrong numbers, and breaks no rule in doing so.
    (r"", "comparison"),
]


@pytest.mark.nki_backends("emulator")
@pytest.mark.nki_devices("trn2")
def test_each_mutant_is_caught_by_the_check_that_is_meant_for_it(pytester):
    pytester.makepyfile(TESTS)
    options = "--nki-mutate", "--nki-device=trn2", "--nki-backend=emulator", "--nki-json=r.json"
    pytester.runpytest(*options).assert_outcomes(passed=6)
    (run,) = json.loads((pytester.path / "r.json").read_text())["runs"]
    surprises, used = {}, set()
    for mutant in run["mutants"]:
        where = mutant["location"]
        label = f"{where['function']}: {mutant['change']} @ {where['text'].strip()}"
        used.add(rule := next(each for each in CATCHERS if re.search(each[0], label)))
        if (catcher := mutant["code"] or mutant["caught_by"]) != rule[1]:
            surprises[label] = f"caught by {catcher}, not by {rule[1]}"
    assert surprises == {}
    assert used == set(CATCHERS)
    assert run["notices"] == []
