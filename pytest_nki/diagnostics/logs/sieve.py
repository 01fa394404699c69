"""Rules out, in one pass over a long text, nearly all of the phrases that it does not hold."""

from collections.abc import Sequence

import numpy as np

from pytest_nki.core.dtypes import Array

_WORD = 4
_HASH_BITS = 21
_GOLDEN_RATIO = np.uint32(2**32 * 0.6180339887)
_ALWAYS_SEEN = 2**_HASH_BITS


class Sieve:
    """Cuts the text into words of four bytes, and notes which words occur.

    A phrase can lie across those cuts in four ways, and is absent if each way needs a word that
    does not occur.
    """

    def __init__(self, phrases: Sequence[bytes]) -> None:
        most_words = max(map(len, phrases)) // _WORD
        self._words = np.full((len(phrases), _WORD, most_words), _ALWAYS_SEEN)
        for row, phrase in zip(self._words, phrases, strict=True):
            for shift in range(_WORD):
                hashes = _hashed_words(phrase[shift:])
                row[shift, : len(hashes)] = hashes

    def may_be_in(self, text: bytes) -> list[bool]:
        """An answer for each phrase."""
        seen = np.zeros(_ALWAYS_SEEN + 1, bool)
        seen[_hashed_words(text)] = seen[_ALWAYS_SEEN] = True
        answers: list[bool] = seen[self._words].all(axis=2).any(axis=1).tolist()
        return answers


def _hashed_words(data: bytes) -> Array:
    words = np.frombuffer(data, np.uint32, len(data) // _WORD)
    return ((words * _GOLDEN_RATIO) >> np.uint32(32 - _HASH_BITS)).astype(np.intp)
