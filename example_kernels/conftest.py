import numpy as np
import pytest


@pytest.fixture
def normal():
    """normal(*shape, dtype=np.float32) draws the same values in every run."""
    rng = np.random.default_rng(0)

    def draw(*shape, dtype=np.float32):
        return rng.standard_normal(shape).astype(dtype)

    return draw
