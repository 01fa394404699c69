import numpy as np
import pytest
from ml_dtypes import bfloat16

from example_kernels.matmul import matmul
from pytest_nki import assert_close, nki_expect_compile_error


def reference(left_transposed, right):
    return left_transposed.astype(np.float64).T @ right.astype(np.float64)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize(("k", "m", "n"), [(128, 128, 512), (300, 130, 700)])
def test_matmul(nki_run, normal, k, m, n, dtype):
    left, right = normal(k, m, dtype=dtype), normal(k, n, dtype=dtype)
    assert_close(nki_run(matmul, left, right), reference(left, right))


def test_compile_once_and_run_twice(nki_compile, normal):
    compiled = nki_compile(matmul, normal(128, 64), normal(128, 256))
    assert compiled.outputs["output_0"].shape == (64, 256)
    for _ in range(2):
        left, right = normal(128, 64), normal(128, 256)
        assert_close(compiled(left, right), reference(left, right))


@nki_expect_compile_error("kernel-exception", match="differ in their first dimension")
def test_operands_must_agree(nki_run, normal):
    nki_run(matmul, normal(128, 64), normal(256, 64))
