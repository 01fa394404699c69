"""Seeded random kernels end as they did in the release, with and without the table of plans."""

import hashlib
import random
from pathlib import Path

import numpy as np

from pytest_nki.emulator.machine import executor
from tests.emulator.support import launch, load, nisa, nl, store

# The output of `pinned` for each seed, from 363fd5d. Never regenerate it.
PINNED = Path(__file__).with_name("random_kernels_v1.txt")
SHAPE = (128, 8)
VALUES = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
WITH_NAN = np.where(VALUES > 3, np.float32("nan"), VALUES)


def random_kernel(source, seed):
    """Mixes written, unwritten, placed and PSUM tiles, whole and in overlapping parts."""
    rng = random.Random(seed)
    tiles = [nl.ndarray(SHAPE, nl.float32) for _ in range(3)]
    if seed % 3 == 0:
        tiles += [nl.ndarray(SHAPE, nl.float32, address=(0, start)) for start in (0, 16)]
    total = nl.ndarray(SHAPE, nl.float32, nl.psum)
    scratch = nl.ndarray(SHAPE, nl.float32, nl.shared_hbm)
    for tile in rng.sample(tiles, len(tiles) - 1):
        nisa.dma_copy(tile, source)
    nisa.nc_matmul(total, nl.ones((128, 128), nl.float32), nl.ones(SHAPE, nl.float32))

    def step(rng):
        width = rng.choice([8, 8, 4])

        def part(*tensors):
            start = rng.randrange(0, 9 - width, 2)
            return rng.choice(tensors)[:, start : start + width]

        op = rng.choice([nl.add, nl.subtract, nl.multiply, nl.maximum, nl.minimum])
        kind = rng.randrange(4)
        if kind == 0:
            nisa.dma_copy(part(*tiles), part(source, source, scratch, *tiles))
        elif kind == 1:
            nisa.dma_copy(part(scratch, source), part(*tiles))
        elif kind == 2:
            nisa.tensor_scalar(part(total, *tiles), part(*tiles), op, rng.choice([0.0, 0.1]))
        else:
            nisa.tensor_tensor(part(total, *tiles), part(total, *tiles), part(*tiles), op)

    for _ in range(6):
        step(rng)
    for _ in nl.dynamic_range(nisa.register_alloc(rng.randrange(3))):
        step(random.Random(seed))
    ones = nl.ones((128, 128), nl.float32), nl.ones(SHAPE, nl.float32)
    nisa.nc_matmul(total, *ones, accumulate=rng.choice([None, None, True]))
    return store(total), *map(store, rng.sample(tiles, 2)), *([scratch] if seed % 5 == 0 else [])


def outcome(seed):
    source = (WITH_NAN if seed % 7 == 0 else VALUES).copy()
    options = {
        "lnc": 2 if seed % 4 == 0 else 1,
        "fail_on_nan": seed % 14 == 0,
        "allow": ["uninitialized-read", "unwritten-output"] if seed % 4 == 1 else [],
    }
    result = launch(random_kernel, source, seed, mode="benchmark", **options)
    outputs = [each.tobytes() for each in result.outputs or ()]
    return result.diagnostics, outputs, result.counts, source.tobytes()


def pinned(seed, diagnostics, outputs, counts, source):
    errors = [(each.code, each.count) for each in diagnostics if each.severity == "error"]
    if counts:
        counts = (
            counts.instructions,
            counts.dma_bytes,
            counts.peak_sbuf_bytes,
            counts.peak_psum_bytes,
        )
    # The release turned a product of waived garbage into zero, which was wrong.
    values = (
        [] if seed % 4 == 1 else [np.frombuffer(each, np.float32) for each in (*outputs, source)]
    )
    ending = errors, counts, [(each + 0).tolist() for each in values]  # NaN and zero have no sign
    return hashlib.sha256(repr(ending).encode()).hexdigest()[:8]


def test_random_kernels_end_as_pinned_with_and_without_the_plan_table(monkeypatch):
    outcomes = [[outcome(seed) for seed in range(500)]]
    assert [
        pinned(seed, *each) for seed, each in enumerate(outcomes[0])
    ] == PINNED.read_text().split()

    monkeypatch.setattr(executor, "MOST_PLANS", 0)
    for seed in range(0, 500, 3):
        assert outcome(seed) == outcomes[0][seed], f"seed {seed}"
    assert sum(bool(outputs) for _, outputs, *_ in outcomes[0]) > 25
    codes = {each.code for diagnostics, *_ in outcomes[0] for each in diagnostics}
    assert codes >= {"uninitialized-read", "unwritten-output", "overlapping-tiles"}
    assert codes >= {"psum-accumulate", "NRT_EXEC_COMPLETED_WITH_NUM_ERR"}


def test_a_tile_stays_live_until_it_is_read_as_a_second_operand():
    def kernel(source):
        first, second = load(source), load(source)
        total = nl.ndarray(SHAPE, nl.float32)
        nisa.tensor_tensor(total, first, second, nl.add)
        return store(total)

    assert launch(kernel, VALUES, mode="benchmark").counts.peak_sbuf_bytes == 3 * 8 * 4
