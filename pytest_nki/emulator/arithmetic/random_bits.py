"""A generator with one state per lane, which a kernel can seed, save and restore.

It is SplitMix64, keyed by the lane's state words. The streams are not the hardware's.
"""

from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array

_LANES = 128
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class LaneGenerator:
    def __init__(self, words_per_lane: int, seed: int) -> None:
        self.state: Array = np.empty((_LANES, words_per_lane), np.uint32)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """Gives every lane a different state, all from one number."""
        key = _mix(np.full((1, 1), seed, np.uint64))
        self.state[...] = _stream(key, self.state.size).reshape(self.state.shape)

    def bits(self, lanes: int, count: int) -> Array:
        """uint32 values of shape (lanes, count). Only those lanes advance."""
        state = self.state[:lanes]
        key = np.zeros((lanes, 1), np.uint64)
        for word in state.T:
            key = _mix(key + _GOLDEN_GAMMA + word[:, None])
        drawn: Array = _stream(key, count + state.shape[1])
        state[...] = drawn[:, count:]
        return drawn[:, :count]

    def uniform(self, lanes: int, count: int) -> Array:
        """float32 values in [0, 1)."""
        return (self.bits(lanes, count) >> 8).astype(np.float32) * np.float32(2.0**-24)


def _stream(keys: Array, count: int) -> Any:
    steps = np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN_GAMMA
    return (_mix(keys + steps) >> np.uint64(32)).astype(np.uint32)


def _mix(values: Any) -> Any:
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values
