import nki.isa as nisa
import nki.language as nl
import pytest

from pytest_nki import NkiSetupError


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def double_into(x, target):
    tile = nl.load(x)
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=2.0)
    nl.store(target, tile)
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    nl.store(result, tile)
    return target, result


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "int32"])
def test_torch_in_gives_torch_out(nki_run, torch, dtype):
    x = torch.tensor([[1, 2], [3, 4], [5, 6]]).to(getattr(torch, dtype)).T
    target = torch.zeros(2, 3, dtype=x.dtype)
    _, result = nki_run(double_into, x, target)
    assert result.dtype == x.dtype
    assert result.float().tolist() == target.float().tolist() == [[2, 6, 10], [4, 8, 12]]


def test_a_tensor_off_the_cpu_is_refused(nki_run, torch):
    with pytest.raises(NkiSetupError, match="is on meta"):
        nki_run(double_into, torch.zeros(2, 2, device="meta"), None)
