"""The ``neuronxcc.nki`` kernels of nki-samples, unmodified, against NumPy and torch."""

import sys
from unittest import mock

import numpy as np
import pytest

from tests.external.values import BF16, F32, assert_matches, strict

pytestmark = strict

# From v7 on, the probabilities and V are rounded to bfloat16, whatever the output's dtype.
BFLOAT16_RTOL = 2**-6


@pytest.fixture
def tutorial(samples, script):
    return lambda name: script(samples / "tutorials" / f"{name}.py")


@pytest.fixture
def contributed(samples, script, monkeypatch):
    pytest.importorskip("torch", reason="the contributed kernels import torch")
    for name in "torch_xla", "torch_xla.core", "torch_xla.core.xla_model":  # imported, not used
        monkeypatch.setitem(sys.modules, name, mock.Mock())
    return lambda name: script(samples.parents[1] / "contributed" / f"{name}.py")


@pytest.mark.parametrize("module", ["tensor_addition", "spmd_tensor_addition"])
def test_addition(nki_device, tutorial, random, module):
    a, b = random.normal(2, 256, 1024, dtype=F32)
    assert_matches(tutorial(f"tensor_addition/{module}_nki_kernels").nki_tensor_add(a, b), a + b)


@pytest.mark.nki_devices("trn2", "trn3")
def test_addition_on_two_cores(nki_device, tutorial, random):
    module = tutorial("tensor_addition/spmd_multiple_nc_tensor_addition_nki_kernels")
    a, b = random.normal(2, 512, 1024, dtype=F32)
    assert_matches(module.nki_tensor_add_nc2(a, b), a + b)


def test_transpose(nki_run, tutorial, random):
    kernel = tutorial("transpose2d/transpose2d_nki_kernels").tensor_transpose2D_kernel_
    x = random.normal(5, 37 * 4, dtype=F32)
    assert_matches(nki_run(kernel, x, (37, 4)), x.reshape(5, 37, 4).swapaxes(1, 2).reshape(5, -1))


def test_average_pool(nki_run, tutorial, random):
    kernel = tutorial("average_pool2d/average_pool2d_nki_kernels").tensor_avgpool_kernel
    x = random.normal(7, 12, 18, dtype=F32)
    assert_matches(nki_run(kernel, x, 3), x.reshape(7, 4, 3, 6, 3).mean(axis=(2, 4)))


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_mamba(nki_run, tutorial, random, version):
    kernel = getattr(tutorial("fused_mamba/mamba_nki_kernels"), f"mamba_{version}")
    channels, states, length = 256, 4, 1024
    delta = np.abs(random.normal(1, channels, length, dtype=F32))
    u = random.normal(1, channels, length, dtype=F32)
    a = -np.abs(random.normal(channels, states, dtype=F32))
    b, c = random.normal(2, 1, states, length, dtype=F32)

    state, expected = np.zeros((channels, states)), np.zeros(u.shape)
    for time in range(length):
        step = delta[0, :, time, None].astype(np.float64)
        state = np.exp(step * a) * state + step * u[0, :, time, None] * b[0, :, time]
        expected[0, :, time] = state @ c[0, :, time]
    assert_matches(nki_run(kernel, delta, u, a, b, c), expected)


@pytest.mark.parametrize("version", [*range(1, 9), "8a", 9, 10, 11])
def test_attention(nki_run, tutorial, random, version):
    kernels = tutorial("attention_fwd_performance/attention_kernels")
    length = 128 if version in (1, 2) else 4096
    q, k, v = (random.rng.uniform(-1, 1, (128, length)).astype(F32) for _ in range(3))
    scores = q.T.astype(np.float64) @ k
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    expected = weights / weights.sum(axis=1, keepdims=True) @ v.T
    rtol = None if version in range(7) else BFLOAT16_RTOL
    assert_matches(nki_run(getattr(kernels, f"attn_fwd_v{version}"), q, k, v), expected, rtol)


def test_blocked_matmul(nki_run, contributed, random):
    left, right = random.normal(1024, 256), random.weights(1024, 1024, fan_in=1024, dtype=BF16)
    product = nki_run(contributed("matmul").matmul, left.astype(F32), right.astype(F32), 4, 2, 2)
    assert_matches(product, left.astype(np.float64).T @ right.astype(np.float64))


def test_max_pool(nki_run, contributed, random):
    x = random.normal(300, 50, dtype=F32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3))
    pooled = nki_run(contributed("maxpooling").max_pooling_2d_stride_1, x, 3)
    assert_matches(pooled, windows.max(axis=(2, 3)))


@pytest.mark.parametrize(
    ("mode", "shape"), [("bilinear", (2, 70, 25, 16)), ("trilinear", (2, 70, 9, 10, 8))]
)
def test_interpolation(nki_run, contributed, random, mode, shape):
    kernel = getattr(contributed(f"interpolate_{mode}_fwd"), f"interpolate_{mode}_2x_fwd")
    torch = pytest.importorskip("torch")
    x = random.normal(*shape, dtype=F32)
    expected = torch.nn.functional.interpolate(torch.from_numpy(x), scale_factor=2, mode=mode)
    assert_matches(nki_run(kernel, x), expected)
