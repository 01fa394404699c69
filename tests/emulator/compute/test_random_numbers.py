import numpy as np
import pytest

from tests.emulator.compute.harness import Out, Padded, call, codes, same
from tests.emulator.support import nisa, nl

SHAPE = (128, 256)


def assert_uniform(fractions):
    """Chi-square over 16 bins; 15 degrees of freedom pass 50 once in 80,000 times."""
    counts = np.histogram(fractions, 16, (0, 1))[0]
    assert counts.sum() == fractions.size
    assert sum((count - fractions.size / 16) ** 2 for count in counts) / (fractions.size / 16) < 50
    for first, second in ((fractions[1:], fractions[:-1]), (fractions[:, 1:], fractions[:, :-1])):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


@pytest.mark.parametrize("engine", [nisa.engine.vector, nisa.engine.gpsimd, nisa.engine.unknown])
def test_rng_is_uniform_repeats_between_launches_and_truncates(engine):
    wide = call(nisa.rng, dst=Out(SHAPE, nl.uint32), engine=engine)
    assert_uniform(wide / 2**32)
    assert_uniform(wide % 256 / 256)
    same(call(nisa.rng, dst=Out(SHAPE, nl.uint8), engine=engine), wide % 256)


def test_a_seed_decides_the_stream():
    def draws(seed, first, second, again):
        nisa.set_rng_seed(seed)
        nisa.rng(first)
        nisa.rng(second)
        nisa.set_rng_seed(seed)
        nisa.rng(again)

    tiles = {name: Out((4, 8), nl.int32) for name in ("first", "second", "again")}
    first, second, again = call(draws, seed=np.int32([[1]]), **tiles)
    same(again, first)
    assert not set(first.ravel()) & set(second.ravel())
    assert not set(first.ravel()) & set(call(draws, seed=np.int32([[2]]), **tiles)[0].ravel())
    assert codes(draws, seed=Padded(np.int32([[1]]), 0), **tiles) == ["uninitialized-read"] * 2


@pytest.mark.parametrize(("engine", "words"), [(nisa.engine.gpsimd, 6), (nisa.engine.vector, 24)])
def test_a_saved_state_resumes_the_stream(engine, words):
    def resume(seeds, echoed, first, again):
        saved = nl.empty_like(seeds)
        nisa.rand_set_state(seeds, engine)
        nisa.rand_get_state(echoed, engine)
        nisa.rng(first, engine)
        nisa.rand_get_state(saved, engine)
        nisa.rng(first, engine)
        nisa.rand_set_state(saved, engine)
        nisa.rng(again, engine)

    seeds = np.arange(4 * words, dtype=np.uint32).reshape(4, words)
    echoed, first, again = call(
        resume,
        seeds=seeds,
        echoed=Out(seeds.shape, nl.uint32),
        first=Out((4, 8), nl.uint32),
        again=Out((4, 8), nl.uint32),
    )
    same(echoed, seeds)
    same(again, first)
    assert len(set(first.ravel())) == 32


def test_rand2_is_uniform_between_each_partitions_bounds():
    low = np.arange(128, dtype=np.float32)[:, None]
    assert_uniform((call(nisa.rand2, dst=Out(SHAPE), min=low, max=200.0) - low) / (200 - low))


def test_dropout_zeroes_with_each_partitions_probability_and_does_not_scale():
    data = np.full((4, 8000), 2**24 + 1, np.int32)
    result = call(
        nisa.dropout,
        dst=Out(data.shape, nl.int32),
        data=data,
        prob=np.float32([[0], [0.25], [0.9], [1]]),
    )
    assert set(result.ravel()) == {0, 2**24 + 1}
    dropped = (result == 0).mean(axis=1)
    assert (dropped[0], dropped[3]) == (0, 1)
    np.testing.assert_allclose(dropped[1:3], [0.25, 0.9], atol=0.02)
