"""One element outside an activation's range is found, in a tile of any size or layout."""

import math

import numpy as np
import pytest

from tests.emulator.support import launch, load, nisa, nl

# Source: "Supported Activation Functions".
RANGES = {
    "arctan": (0, math.pi / 2),
    "log": (2.0**-64, 2.0**64),
    "reciprocal": (2.0**-42, 2.0**42),
    "rsqrt": (2.0**-87, 2.0**97),
    "sin": (0, math.pi),
    "sqrt": (2.0**-116, 2.0**118),
}


def is_warned_of(name, value, width, step):
    def kernel(x):
        data = load(x)[:, ::step]
        nisa.activation(nl.ndarray(data.shape, nl.float32), getattr(nl, name), data)

    x = np.ones((128, width), np.float32)
    x[77, 4] = value
    return any("gives invalid results" in each.message for each in launch(kernel, x).warnings)


@pytest.mark.parametrize(("width", "step"), [(8, 1), (8, 2), (512, 1)])
@pytest.mark.parametrize("name", RANGES)
def test_the_bounds_are_exact(name, width, step):
    lowest, highest = RANGES[name]
    inside = [lowest, highest, -highest, 0.0, -0.0, math.inf, math.nan]
    outside = [1.01 * highest, -1.01 * highest, *([0.99 * lowest, -0.99 * lowest] * bool(lowest))]
    assert [each for each in inside + outside if is_warned_of(name, each, width, step)] == outside
