"""The current-API kernels of aws-neuron-sdk and nki-samples, unmodified, against NumPy."""

import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from pytest_nki import NkiCompileError
from tests.external.values import BF16, F32, assert_matches, needs_mx, strict
from tests.mx_values import MX_DTYPES, random_mx

pytestmark = strict

MATMULS = {
    "nki_matmul_basic_": (128, 64, 512),
    "nki_matmul_tiled_": (256, 256, 1024),
    "nki_matmul_hoist_load_": (256, 256, 1024),
    "nki_matmul_block_free_dimension_": (256, 512, 2048),
    "nki_matmul_fully_optimized_": (2048, 2048, 1024),
}


@pytest.fixture
def example(sdk, script):
    return lambda name: script(sdk / "examples" / f"{name}.py")


@pytest.fixture(params=["sdk", "samples"])
def repository(request):
    return request.param, request.getfixturevalue(request.param)


@pytest.fixture
def matmuls(repository, script):
    name, root = repository
    folder = root / {"sdk": "examples", "samples": "tutorials"}[name] / "matrix_multiplication"
    return script(folder / "matrix_multiplication_nki_kernels.py")


@pytest.fixture
def mx(repository, script):
    name, root = repository
    folder = root / {"sdk": "deep-dives/src", "samples": "tutorials"}[name] / "mxfp-matmul"
    return script(folder / "mx_kernels.py")


@pytest.mark.parametrize(
    ("module", "kernel", "shape"),
    [
        ("tensor_addition/tensor_addition_nki_kernels", "nki_tensor_add", (256, 1024)),
        ("getting_started_baremetal", "nki_tensor_add_kernel", (4, 3)),
        ("simulate/nki_simulate_example", "add_kernel", (128, 512)),
    ],
)
def test_addition(nki_run, example, random, module, kernel, shape):
    a, b = random.normal(2, *shape, dtype=F32)
    assert_matches(nki_run(getattr(example(module), kernel), a, b), a + b)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("name", list(MATMULS))
def test_matmul(nki_run, matmuls, random, name, dtype):
    k, m, n = MATMULS[name]
    left, right = random.normal(k, m, dtype=dtype), random.weights(k, n, fan_in=k, dtype=dtype)
    expected = left.astype(np.float64).T @ right.astype(np.float64)
    assert_matches(nki_run(getattr(matmuls, name), left, right), expected)


def test_transpose(nki_run, example, random):
    kernel = example("transpose2d/transpose2d_nki_kernels").tensor_transpose2D_kernel_
    x = random.normal(5, 37 * 4, dtype=F32)
    assert_matches(nki_run(kernel, x, (37, 4)), x.reshape(5, 37, 4).swapaxes(1, 2).reshape(5, -1))


def test_average_pool(nki_run, example, random):
    kernel = example("average_pool2d/average_pool2d_nki_kernels").tensor_avgpool_kernel
    x = random.normal(7, 12, 18, dtype=F32)
    assert_matches(nki_run(kernel, x, 3), x.reshape(7, 4, 3, 6, 3).mean(axis=(2, 4)))


def test_max_pool(nki_run, example, random):
    x = random.normal(7, 12, 18, dtype=F32)
    pooled = nki_run(example("index-case-3").tensor_maxpool_kernel_, x, 3)
    assert_matches(pooled, x.reshape(7, 4, 3, 6, 3).max(axis=(2, 4)))


def test_split(nki_run, example, random):
    x = random.normal(4, 9, dtype=F32)
    halves = nki_run(example("index-case-1").tensor_split_kernel_, x)
    assert_matches(halves, (x[:, 0::2], x[:, 1::2]))


def test_exp(nki_run, example, random):
    x = random.normal(128, 512, dtype=F32)
    assert_matches(nki_run(example("layout-pass").tensor_exp_kernel_, x), np.exp(x))


def test_the_example_of_a_layout_violation_is_refused(nki_run, example, random):
    with pytest.raises(NkiCompileError, match=r"tile-shape.*256"):
        nki_run(example("layout-violation").tensor_exp_kernel_, random.normal(256, 512))


@pytest.mark.parametrize("name", ["mamba_v1", "mamba_v2", "mamba_v3"])
def test_mamba(nki_run, example, random, name):
    batch, channels, states, length = 2, 256, 4, 1024
    delta = np.abs(random.normal(batch, channels, length, dtype=F32))
    decay = -np.abs(random.normal(channels, states, dtype=F32))
    u = random.normal(batch, channels, length, dtype=F32)
    b, c = random.normal(2, batch, states, length, dtype=F32)
    state, expected = np.zeros((batch, channels, states)), np.zeros(u.shape)
    for t in range(length):
        step = delta[:, :, t, None].astype(np.float64)
        state = np.exp(step * decay) * state + step * u[:, :, t, None] * b[:, None, :, t]
        expected[:, :, t] = (state * c[:, None, :, t]).sum(axis=-1)
    kernel = getattr(example("fused_mamba/mamba_nki_kernels"), name)
    assert_matches(nki_run(kernel, delta, u, decay, b, c), expected)


def _as_integers(packed):
    return packed.view(f"u{packed.itemsize}")


@needs_mx
@pytest.mark.parametrize("dtype", MX_DTYPES)
def test_mx_matmul_of_quantized_inputs(nki_run, mx, random, dtype):
    left, left_scales, left_values = random_mx(random.rng, (128, 128), dtype)
    right, right_scales, right_values = random_mx(random.rng, (128, 512), dtype, exponent=-5)
    inputs = _as_integers(left), left_scales, _as_integers(right), right_scales
    product = nki_run(mx.kernel_offline_quantized_mx_matmul, *inputs, getattr(nl, dtype))
    assert_matches(product, np.einsum("pmq,pnq->mn", left_values, right_values))


@needs_mx
@pytest.mark.parametrize("dtype", ["float8_e4m3fn_x4", "float8_e5m2_x4"])
def test_mx_matmul_that_quantizes_one_input(nki_run, mx, random, dtype):
    left, scales, values = random_mx(random.rng, (128, 128), "float4_e2m1fn_x4", exponent=-5)
    right = random.exact_in_mx(128, 512, 4)
    inputs = _as_integers(left), scales, right.reshape(128, -1)
    dtypes = nl.float4_e2m1fn_x4, getattr(nl, dtype)
    product = nki_run(mx.kernel_on_device_quantize_matmul_mx, *inputs, *dtypes)
    assert_matches(product, np.einsum("pmq,pnq->mn", values, right.astype(np.float64)))


def _check_strided(nki_run, kernel, random, use_tensor_copy):
    # The SDK's copy asserts that its inputs are in nl.hbm, but arguments are in nl.shared_hbm.
    def from_private_hbm(*matrices):
        copies = [nl.ndarray(each.shape, each.dtype, buffer=nl.hbm) for each in matrices]
        for copy, matrix in zip(copies, matrices, strict=True):
            nisa.dma_copy(copy, matrix)
        return kernel(*copies, nl.float8_e4m3fn_x4, use_tensor_copy)

    left, right = random.exact_in_mx(512, 128), random.exact_in_mx(512, 512)
    product = nki_run(from_private_hbm, left, right)
    assert_matches(product, left.astype(F32).T @ right.astype(F32))


@needs_mx
@pytest.mark.parametrize("use_tensor_copy", [True, False])
def test_mx_matmul_that_interleaves_its_inputs(nki_run, mx, random, use_tensor_copy):
    _check_strided(nki_run, mx.kernel_copy_strided_quantize_matmul_mx, random, use_tensor_copy)


@needs_mx
def test_mx_matmul_with_packed_scales(nki_run, sdk, script, random):
    kernels = script(sdk / "deep-dives/src/mxfp-matmul/mx_kernels.py")
    kernel = kernels.kernel_copy_strided_quantize_matmul_mx_packed_scale
    _check_strided(nki_run, kernel, random, use_tensor_copy=True)
