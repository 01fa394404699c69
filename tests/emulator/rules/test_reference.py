"""Constraints that AWS's reference states for single instructions and views."""

import numpy as np
import pytest

from pytest_nki.core.dtypes import dtype_named
from tests.emulator.compute.harness import Out, codes
from tests.emulator.support import launch, load, nisa, nl, store

X = np.arange(256, dtype=np.float32).reshape(16, 16)


@pytest.mark.parametrize(("step", "expected"), [(2, ["tile-shape"]), (1, [])])
def test_a_view_needs_a_contiguous_last_dimension(step, expected):
    def as_bits(dst, x):
        nisa.tensor_copy(dst, x[:, 0 : 8 * step : step].view(nl.int32))

    assert codes(as_bits, dst=Out((16, 8), nl.int32), x=X) == expected


@pytest.mark.parametrize(("shape", "expected"), [((16, 2, 4), ["tile-shape"]), ((16, 8), [])])
def test_max8_writes_two_dimensions(shape, expected):
    assert codes(nisa.max8, dst=Out(shape), src=X) == expected


@pytest.mark.parametrize(("count", "expected"), [(None, ["tile-shape?"]), (16, [])])
def test_local_gather_wants_its_count(count, expected):
    operands = {"dst": Out((16, 16)), "src_buffer": X, "index": np.zeros((16, 1), np.uint16)}
    assert codes(nisa.local_gather, **operands, num_valid_indices=count) == expected


@pytest.mark.parametrize(("columns", "expected"), [(3, ["tile-shape?"]), (4, [])])
def test_topk_wants_an_even_number_of_columns(columns, expected):
    def top(values, x):
        indices = nl.ndarray((16, 8), nl.uint32)
        nisa.topk(values, indices, nl.copy(x, dtype=nl.bfloat16), 16 * columns)

    assert codes(top, values=Out((16, 8), nl.bfloat16, fill=0.0), x=X[:, :columns]) == expected


def test_hbm_is_not_created_with_a_value():
    result = launch(lambda: nl.zeros((4, 4), nl.float32, nl.shared_hbm))
    assert [(each.code, each.severity) for each in result.diagnostics] == [
        ("wrong-buffer", "warning")
    ]


@pytest.mark.parametrize(("device", "expected"), [("trn2", {"wrong-dtype"}), ("trn3", set())])
def test_an_argument_of_float8_e4m3fn_needs_trn3(device, expected):
    x = np.ones((4, 4)).astype(dtype_named("float8_e4m3fn"))
    result = launch(lambda x: store(load(x)), x, device=device)
    assert {each.code for each in result.diagnostics} == expected
    assert not result.errors
