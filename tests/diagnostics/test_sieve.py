"""The sieve may keep a phrase that is absent, but never drops one that is there."""

import random

from pytest_nki.diagnostics.logs.findings import probes
from pytest_nki.diagnostics.logs.sieve import Sieve

PHRASES = [probe.squeezed for probe in probes()]
FILLER = random.Random(0).randbytes(2000)


def test_each_phrase_is_kept_wherever_it_lies():
    sieve = Sieve(PHRASES)
    for number, phrase in enumerate(PHRASES):
        for before in range(4):
            assert sieve.may_be_in(FILLER[:before] + phrase)[number], (phrase, before)


def test_only_phrases_too_short_to_judge_survive_other_text():
    kept = Sieve(PHRASES).may_be_in(FILLER)
    assert kept == [len(phrase) < 7 for phrase in PHRASES]
