"""Results that outgrow float32, from integers that it holds exactly."""

import numpy as np
import pytest

from tests.emulator.compute.harness import Out, codes
from tests.emulator.support import nisa, nl

RESET = nisa.reduce_cmd.reset_reduce


def scratch(x):
    return nl.ndarray(x.shape, x.dtype)


# Each gives three times the input somewhere in `dst`.
TRIPLING = {
    "activation": lambda dst, x: nisa.activation(dst, nl.copy, x, scale=3.0),
    "activation's sum": lambda dst, x: nisa.activation(
        scratch(x), nl.copy, x, reduce_op=nl.add, reduce_res=dst[:, :1], reduce_cmd=RESET
    ),
    "activate2": lambda dst, x: nisa.activate2(dst, nl.relu, x, 3.0, 0.0, nl.multiply, nl.bypass),
    "tensor_scalar_reduce": lambda dst, x: nisa.tensor_scalar_reduce(
        dst, x, nl.multiply, 3, nl.maximum
    ),
    "tensor_scalar_reduce's sum": lambda dst, x: nisa.tensor_scalar_reduce(
        scratch(x), x, nl.add, 0, nl.add, dst[:, :1]
    ),
    "cumulative sum": lambda dst, x: nisa.tensor_tensor_scan(
        dst, nl.ones(x.shape, nl.float32), x, 0.0, nl.multiply, nl.add
    ),
    "general scan": lambda dst, x: nisa.tensor_tensor_scan(
        dst, x, nl.zeros(x.shape, nl.float32), 0.0, nl.add, nl.add
    ),
}


@pytest.mark.parametrize("name", TRIPLING)
@pytest.mark.parametrize(("value", "expected"), [(2**23, []), (2**23 + 1, ["integer-precision?"])])
def test_only_a_result_that_loses_bits_is_reported(name, value, expected):
    x = np.full((4, 3), value, np.int32)
    # tensor_scalar_reduce warns of any integers, which is not the subject here.
    found = codes(TRIPLING[name], dst=Out((4, 3), nl.int32, fill=0), x=x, allow=["wrong-dtype"])
    assert found == expected
