"""Pin a legacy kernel to its reference, and hold its port to the legacy kernel."""

import math

import numpy as np
import pytest

from example_kernels import layernorm as ported
from pytest_nki import assert_close, nki_options

pytest.importorskip("neuronxcc.nki", reason="the legacy API exists until NKI 0.7")
from example_kernels import legacy_layernorm as legacy

pytestmark = nki_options(allow=["unsupported-in-version"])  # that is why it is being ported


def on_its_grid(x):
    return legacy.layernorm[math.ceil(len(x) / 128)]


def test_the_legacy_kernel(nki_run, normal):
    x, gain = 3 + normal(200, 96), normal(1, 96)
    exact = x.astype(np.float64)
    centred = exact - exact.mean(axis=1, keepdims=True)
    expected = centred / np.sqrt(exact.var(axis=1, keepdims=True) + 1e-5) * gain
    assert_close(nki_run(on_its_grid(x), x, gain), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("height", [1, 128, 200])
def test_the_port_matches_it(nki_run, normal, height, dtype):
    x, gain = 3 + normal(height, 96, dtype=dtype), normal(1, 96, dtype=dtype)
    assert_close(nki_run(ported.layernorm, x, gain), nki_run(on_its_grid(x), x, gain))


def test_both_use_epsilon(nki_run, normal):
    x, gain = 1e-3 * normal(4, 96), normal(1, 96)
    assert_close(nki_run(ported.layernorm, x, gain, 0.5), nki_run(on_its_grid(x), x, gain, 0.5))
