import importlib
import importlib.util
import sys

import neuron_dtypes as dt
import nki
import nki.language as nl
import numpy as np
import pytest
from neuronxcc.starfish.support.dtype import static_cast

from pytest_nki.backends.companions import serving
from tests.adoption.kernels import core_count, scale


# The codes of 1, -2, 0.5 and 6 in the OCP formats, with the first in the lowest bits.
@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("float4_e2m1fn_x4", 0x71C2),
        ("float8_e4m3fn_x4", 0x4C30C038),
        ("float8_e5m2_x4", 0x4638C03C),
    ],
)
def test_a_packed_type_holds_four_neighbours(name, word):
    values = np.asfortranarray(np.tile([1, -2, 0.5, 6], (3, 2)))
    for dtype in (name, getattr(dt, name), getattr(nl, name)):
        packed = static_cast(values, dtype)
        assert packed.view(f"u{packed.itemsize}").tolist() == [[word, word]] * 3
        assert static_cast(packed[:, ::2], np.float32).tolist() == [[1, -2, 0.5, 6]] * 3


def test_a_row_that_cannot_be_packed_is_refused():
    with pytest.raises(ValueError, match=r"packs 4 values .* \(2, 6\)"):
        static_cast(np.ones((2, 6)), dt.float8_e5m2_x4)


def test_facts_of_dtypes():
    assert dt.static_cast([1 + 2**-9], nl.bfloat16).tolist() == [1]
    assert (dt.finfo(nl.float8_e4m3).max, dt.finfo(dt.float4_e2m1fn_x4).max) == (240, 6)
    assert [dt.sizeinbytes(x) for x in (dt.bfloat16, nl.float8_e5m2_x4, np.int8)] == [2, 4, 1]
    assert [dt.is_float_type(x) for x in (dt.bfloat16, np.float64, nl.int32)] == [True, True, False]


@pytest.mark.nki_devices("trn2", "trn3")
def test_simulate_kernel():
    x = np.ones((2, 2), np.float32)
    simulate_kernel = nki.simulator.simulate_kernel
    assert (simulate_kernel(scale.func, (x,), {"factor": 3.0}) == 3).all()
    assert (simulate_kernel(core_count, [x], {}) == 1).all()
    assert (simulate_kernel(core_count.func, args=[], kwargs={"x": x}, lnc=2) == 2).all()
    assert (simulate_kernel(core_count, [x], {}, _lnc=2) == 2).all()


def test_an_installed_module_wins_and_ours_leave_no_trace(tmp_path, monkeypatch):
    (tmp_path / "installed_dtypes").mkdir()
    (tmp_path / "installed_dtypes" / "__init__.py").write_text("real = True")
    monkeypatch.syspath_prepend(tmp_path)
    names = ("installed_dtypes", "installed_dtypes.more", "absent_dtypes")
    with serving(dict.fromkeys(names, "neuron_dtypes")):
        assert importlib.import_module("installed_dtypes").real
        assert importlib.util.find_spec("installed_dtypes.more") is None
        assert importlib.import_module("absent_dtypes").static_cast is static_cast
    assert importlib.util.find_spec("absent_dtypes") is None
    assert sys.modules.pop("installed_dtypes").real
