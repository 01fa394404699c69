"""The emulator's dtypes as keys of dictionaries."""

import numpy as np
import pytest

from tests.emulator.support import failure, nl


@pytest.mark.parametrize("name", ["uint8", "int32", "float32", "bfloat16", "float8_e5m2_x4"])
def test_an_arrays_dtype_finds_the_entry_of_ours(name):
    ours = getattr(nl, name)
    assert {ours: "found"}[np.zeros(1, ours).dtype] == "found"
    assert {np.dtype(ours): "found"}[ours] == "found"


def test_a_dtype_that_misses_a_table_of_names_gets_advice():
    error = failure(lambda x: {"float32": 4}[x.dtype], np.ones((1, 1), np.float32))
    assert "str(dtype)" in error.help[0]
