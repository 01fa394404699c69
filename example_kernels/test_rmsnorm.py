import numpy as np
import pytest
from ml_dtypes import bfloat16

from example_kernels.rmsnorm import rmsnorm
from pytest_nki import assert_close


def reference(x, gain, epsilon=1e-6):
    x = x.astype(np.float64)
    return x / np.sqrt((x**2).mean(axis=1, keepdims=True) + epsilon) * gain.astype(np.float64)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_rmsnorm(nki_run, normal, dtype):
    x, gain = normal(200, 512, dtype=dtype), normal(1, 512, dtype=dtype)
    assert_close(nki_run(rmsnorm, x, gain), reference(x, gain))


def test_on_every_core_that_the_device_can_pair(nki_run, nki_device, normal):
    x, gain = normal(400, 256), normal(1, 256)
    actual = nki_run(rmsnorm[nki_device.max_lnc], x, gain, epsilon=0.5)
    assert_close(actual, reference(x, gain, epsilon=0.5))
