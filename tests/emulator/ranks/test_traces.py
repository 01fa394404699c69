"""A trace follows values through collectives, from rank to rank."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_nki.core.device import DEVICES
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.ranks import on_ranks
from pytest_nki.core.settings import LaunchOptions, Settings
from pytest_nki.core.traces import Budget
from pytest_nki.emulator.execute import execute
from tests.emulator.ranks.support import copied, everyone, ncc, scratch, shares
from tests.emulator.support import nisa, nl

TRIO, PAIRS = everyone(3), [(0, 1), (1, 2), (2, 0)]


def launch_of(kernel, x, lnc=1):
    ranked, keywords = on_ranks(Kernel(kernel), [((share,), {}) for share in x])
    return Launch(ranked, (), keywords, DEVICES["trn2"], Path, LaunchOptions(lnc))


def scaled_then(collective, rows, factor=1.01):
    def kernel(x):
        tile, dst = nl.load(x), scratch((rows, 2), x.dtype)
        nisa.tensor_scalar(tile, tile, nl.multiply, factor)
        collective([copied(tile)], [dst])
        return copied(dst, nl.shared_hbm)

    return kernel


# The rows of the destination, and the ranks that feed the last row on rank 1.
CASES = {
    "all_reduce": (lambda *both: ncc.all_reduce(*both, TRIO, nl.add), 3, {0, 1, 2}),
    "reduce_scatter": (lambda *both: ncc.reduce_scatter(*both, TRIO, 0, nl.add), 1, {0, 1, 2}),
    "all_gather": (lambda *both: ncc.all_gather(*both, TRIO, 0), 9, {2}),
    "all_to_all": (lambda *both: ncc.all_to_all(*both, TRIO, 0), 3, {2}),
    "permute": (lambda *both: ncc.collective_permute(*both, PAIRS), 3, {0}),
    "ring": (lambda srcs, dsts: ncc.collective_permute_implicit([srcs], [dsts], TRIO), 3, {2}),
    "reducing ring": (
        lambda srcs, dsts: ncc.collective_permute_implicit_reduce(
            [srcs], [srcs], [dsts], TRIO, nl.add
        ),
        3,
        {2},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_why_and_unrounded_cross_the_ranks(name):
    collective, rows, feeding = CASES[name]
    kernel, x = scaled_then(collective, rows), shares(3, 3, 2)
    traced = execute(replace(launch_of(kernel, x.astype(bfloat16)), trace=Budget()))
    mask = np.zeros((rows, 2), bool)
    mask[-1] = True
    steps = traced.recording.why("output[1]", mask)
    assert {step.rank for step in steps if step.instruction == "tensor_scalar"} == feeding
    (stored,) = traced.recording.written_by([(steps[0].number, steps[0].write)])
    np.testing.assert_array_equal(stored, traced.outputs[1])
    unrounded, in_float32 = traced.recording.unrounded().outputs[0], execute(launch_of(kernel, x))
    np.testing.assert_array_equal(list(unrounded.values()), in_float32.outputs)


@pytest.mark.parametrize("lnc", [1, 2])
def test_the_first_divergence_lies_before_the_collective(lnc):
    good, bad = (
        execute(replace(launch_of(kernel, shares(3, 3, 2), lnc), trace=Budget())).recording
        for kernel in (scaled_then(*CASES["all_reduce"][:2], factor) for factor in (1.5, 2.5))
    )
    assert bad.divergence(good).step.instruction == "tensor_scalar"


def test_an_estimate_says_that_it_leaves_out_the_network():
    launch = launch_of(scaled_then(*CASES["all_gather"][:2]), shares(3, 3, 2))
    result = execute(replace(launch, settings=Settings(cost=True)))
    assert any("network" in caveat for caveat in result.cost.estimate.caveats)
    assert "all_gather" in result.chrome_trace
