"""Short ways to state the kernels that test the DMA and Tensor Engine instructions."""

import numpy as np

from tests.emulator.support import launch, nisa, nl, store


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def sbuf(*shape, dtype=nl.float32):
    """A tile of zeros."""
    tile = nl.ndarray(shape, dtype)
    nisa.memset(tile, 0)
    return tile


def psum(*shape, dtype=nl.float32):
    return nl.ndarray(shape, dtype, nl.psum)


def hbm(*shape, dtype=nl.float32):
    return nl.ndarray(shape, dtype, nl.shared_hbm)


def rows_of(tensor, index, rows=None):
    """The rows of a matrix in HBM that an index tile names."""
    width = tensor.shape[1]
    return tensor.ap([[width, rows or index.size], [1, width]], vector_offset=index)


def findings(kernel, *args, **options):
    """What a launch reports, errors and warnings alike, as ``code: message``."""

    def with_an_output(*args):
        return kernel(*args), store(sbuf(1, 1))

    return [each.headline for each in launch(with_an_output, *args, **options).diagnostics]


def assert_refused(kernel, code, words, **options):
    __tracebackhide__ = True
    errors = launch(kernel, **options).errors
    assert errors, "the kernel was accepted"
    assert errors[0].code == code, errors[0]
    assert words in errors[0].message, errors[0]


def assert_same_bits(actual, expected):
    __tracebackhide__ = True
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def product_by_loop(stationary, moving):
    """``stationary.T @ moving`` in float64, one element at a time."""
    left, right = stationary.astype(np.float64).tolist(), moving.astype(np.float64).tolist()
    result = np.zeros((len(left[0]), len(right[0])))
    for m, n in np.ndindex(result.shape):
        result[m, n] = sum(left[k][m] * right[k][n] for k in range(len(left)))
    return result
