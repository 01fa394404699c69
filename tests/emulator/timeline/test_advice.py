import json

import numpy as np
import pytest

from pytest_nki.core.estimate import MODEL_VERSION
from tests.emulator.support import launch, nisa, nl
from tests.emulator.timeline.support import LAUNCH_US, costed, estimate, hbm, tile
from tests.emulator.timeline.test_schedule import pipeline


def matmuls(dtype=nl.bfloat16, partitions=128):
    left, right = (tile(each, dtype, partitions=partitions) for each in (128, 512))
    for _ in range(100):
        nisa.nc_matmul(tile(512, buffer=nl.psum), left, right)


def loads(partitions=128, columns=2048):
    for _ in range(4):
        nl.load(hbm(partitions, columns))


def gather(rows):
    source = hbm(128, 64).ap([[64, 128], [1, 64]], vector_offset=nl.load(rows), indirect_dim=0)
    nisa.dma_copy(tile(64), source)


def too_much():
    tiles = [nl.zeros((128, 30_000), nl.float32) for _ in range(2)]
    for each in tiles:
        nisa.tensor_copy(each, each)


@pytest.mark.parametrize(
    ("words", "kernel", "args", "options"),
    [
        (None, matmuls, (), {}),
        (None, matmuls, (), {"device": "trn1"}),
        ("Trn3 has never been checked", matmuls, (), {"device": "trn3"}),
        ("LNC 2 has never been checked", matmuls, (), {"lnc": 2}),
        ("GpSimd has never been checked", lambda: nisa.iota(tile(8), [[1, 8]]), (), {}),
        ("indirect DMA has never been checked", gather, (np.zeros((128, 1), np.int32),), {}),
        ("lower bound: the live tiles do not fit SBUF (sbuf-pressure)", too_much, (), {}),
        ("no cost for rng", lambda: nisa.rng(tile(8, nl.uint32)), (), {}),
    ],
)
def test_a_caveat_appears_only_where_it_applies(words, kernel, args, options):
    caveats = estimate(kernel, *args, **options).caveats
    assert [words in each for each in caveats] == ([True] if words else [])


@pytest.mark.parametrize(
    ("words", "kernel", "lnc"),
    [
        (None, matmuls, 2),
        (None, loads, 1),
        (None, lambda: (nisa.nc_matmul(tile(8, buffer=nl.psum), tile(128), tile(8)), loads()), 1),
        ("core 1 is idle", lambda: nl.program_id(0) or matmuls(), 2),
        ("short DMA runs: 64 contiguous bytes", lambda: loads(columns=16), 1),
        ("only 16 of 128 partitions, so it uses 2 of the 16 DMA", lambda: loads(16), 1),
        ("nc_matmul works on only 32 of 128", lambda: matmuls(partitions=32), 1),
        ("a float32 matmul", lambda: matmuls(nl.float32), 1),
        ("no engine works for more than", lambda: pipeline(512, reuse=True), 1),
    ],
)
def test_a_hint_appears_only_where_the_numbers_support_it(words, kernel, lnc):
    hints = costed(lambda: kernel() and None, lnc=lnc).cost.hints
    assert [words in each for each in hints] == ([True] if words else [])


def test_shares_of_the_peaks_include_the_launch():
    compute, transfer = costed(matmuls).cost, costed(loads).cost
    matmul_us = 100 * 512 / 2400
    assert compute.compute_share == pytest.approx(matmul_us / (matmul_us + LAUNCH_US))
    assert (compute.instructions, compute.bandwidth_share) == (100, 0)
    peak_bytes = 368_000 * transfer.estimate.total_us
    assert transfer.bandwidth_share == pytest.approx(4 * 128 * 2048 * 4 / peak_bytes)


def test_lines_lanes_and_the_trace_agree_with_the_engines():
    result = costed(pipeline, 2048, False)
    found, events = result.cost.estimate, json.loads(result.chrome_trace)["traceEvents"]
    assert [(line.engine, line.instructions) for line in found.by_line] == [
        ("dma", 24),
        ("dma", 24),
        ("scalar", 24),
    ]
    assert "nisa.activation" in found.by_line[2].location.text
    threads = {each["args"]["name"]: each["tid"] for each in events if each["ph"] == "M"}
    for lane in result.cost.lanes:
        busy = found.busy_us[0][lane.engine]
        own = [each for each in events if each["ph"] == "X" and each["tid"] == threads[lane.engine]]
        lines = [line for line in found.by_line if line.engine == lane.engine]
        assert sum(line.busy_us for line in lines) == pytest.approx(busy)
        assert sum(each["dur"] for each in own) == pytest.approx(busy, abs=0.05)
        assert {each["args"]["line"] for each in own} == {line.location.line for line in lines}
        assert {found.by_line[each] for each in lane.lines if each >= 0} == set(lines)
        share = busy / (found.total_us - LAUNCH_US)
        assert np.mean(lane.busy_percent) == pytest.approx(100 * share, abs=1)


def test_a_plain_launch_makes_no_estimate():
    assert launch(lambda x: nl.store(x, nl.load(x)), np.ones((8, 8), np.float32)).cost is None


def test_a_change_of_the_model_comes_with_a_new_version():
    """These totals are a record, not a reference: if one moves, so may users' baselines."""

    def blocked_matmul(dtype):
        left, right, output = (hbm(512, 1024, dtype=dtype) for _ in range(3))
        for row in range(0, 512, 128):
            total = tile(512, buffer=nl.psum)
            for depth in range(0, 512, 128):
                stationary = nl.load(left[depth : depth + 128, row : row + 128])
                nisa.nc_matmul(total, stationary, nl.load(right[depth : depth + 128, :512]))
            result = nl.exp(nl.multiply(total, 2.0), dtype=dtype)
            nl.store(output[row : row + 128, :512], result)

    totals = [
        round(estimate(blocked_matmul, dtype, device=device).total_us, 3)
        for device in ("trn1", "trn2", "trn3")
        for dtype in (nl.float32, nl.bfloat16)
    ]
    assert (MODEL_VERSION, totals) == (1, [40.442, 29.887, 39.384, 33.858, 34.94, 33.73])
