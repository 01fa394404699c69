"""Inputs for AWS's kernels, and the comparison of their outputs."""

import ml_dtypes
import numpy as np
import pytest

from pytest_nki import assert_close
from pytest_nki.core.dtypes import is_float, is_packed

BF16 = ml_dtypes.bfloat16
FP8 = ml_dtypes.float8_e4m3
F32 = np.float32

# Every report of a sanitizer has to be explained, so warnings fail these tests too. That the
# newest release refuses a form is only shown: these kernels were written for older ones.
strict = pytest.mark.filterwarnings(
    "error::pytest_nki.NkiWarning", "default:unsupported-in-version:pytest_nki.NkiWarning"
)
at_lnc_2 = [strict, pytest.mark.nki_devices("trn2", "trn3"), pytest.mark.nki_options(lnc=2)]
needs_mx = pytest.mark.nki_devices("trn3")


class Random:
    def __init__(self, rng):
        self.rng = rng

    def normal(self, *shape, dtype=BF16):
        return self.rng.standard_normal(shape, F32).astype(dtype)

    def weights(self, *shape, fan_in, dtype=BF16):
        """Weights that keep a product at the scale of its input."""
        return (self.rng.standard_normal(shape, F32) / fan_in**0.5).astype(dtype)

    def integers(self, limit, *shape, dtype=np.int32):
        return self.rng.integers(limit, size=shape).astype(dtype)

    def exact_in_mx(self, *shape):
        """Values that MXFP8 holds exactly under the block scales of both NKI 0.3 and NKI 0.5."""
        return (self.rng.integers(-7, 8, shape) / 4).astype(BF16)


def to_torch(value):
    """References compute in float32, on the values that the kernel was given."""
    import torch

    if isinstance(value, list):
        return [to_torch(each) for each in value]
    if not isinstance(value, np.ndarray) or is_packed(value.dtype):
        return value
    if is_float(value.dtype):
        return torch.from_numpy(value.astype(F32))
    return torch.from_numpy(value.astype(np.int64 if value.itemsize == 4 else value.dtype))


def run_reference(reference, **arguments):
    return reference(**{name: to_torch(value) for name, value in arguments.items()})


def _tensors(outputs):
    if isinstance(outputs, dict):
        return list(outputs.values())
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def assert_matches(actual, expected, rtol=None):
    """Compare output by output, and show that the tolerance would not let zeros through."""
    __tracebackhide__ = True
    for ours, theirs in zip(_tensors(actual), _tensors(expected), strict=True):
        theirs = np.asarray(theirs.detach() if hasattr(theirs, "detach") else theirs)
        assert_close(ours, theirs, rtol=rtol)
        with pytest.raises(AssertionError):
            assert_close(np.zeros_like(ours), theirs, rtol=rtol)


def check(nki_run, kernel, reference, *, rtol=None, **arguments):
    """For a kernel and a reference that take the same arguments."""
    __tracebackhide__ = True
    expected = run_reference(reference, **arguments)
    assert_matches(nki_run(kernel, **arguments), expected, rtol)
