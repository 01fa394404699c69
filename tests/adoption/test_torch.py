import contextlib
import functools

import nki
import nki.language as nl
import pytest

from pytest_nki import NkiRuntimeError, NkiSetupError, assert_close, nki_expect_compile_error
from tests.adoption.kernels import core_count, double_into, gather_rows, product, scale, stored

torch = pytest.importorskip("torch")
# Autograd counts the devices once, so torch_xla must have started before any backward pass.
with contextlib.suppress(ImportError):
    import torch_xla

    torch_xla.device()


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return product(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return product(grad, b), product(grad, a)


def counting(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).reshape(shape)


@pytest.fixture(params=["eager", "aot_eager"])
def compiled(request):
    torch.compiler.reset()
    return functools.partial(torch.compile, backend=request.param, fullgraph=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "int32"])
def test_torch_in_gives_torch_out(nki_run, dtype):
    x = torch.tensor([[1, 2], [3, 4], [5, 6]]).to(getattr(torch, dtype)).T
    target = torch.zeros(2, 3, dtype=x.dtype)
    _, _, result = nki_run(double_into, x, target)
    assert result.dtype == x.dtype
    assert result.float().tolist() == target.float().tolist() == [[2, 6, 10], [4, 8, 12]]


def test_a_lazily_negated_tensor_keeps_its_sign():
    assert scale(torch.tensor([[1 + 2j]]).conj().imag).tolist() == [[-4]]


def test_a_tensor_off_the_cpu_is_refused(nki_run):
    with pytest.raises(NkiSetupError, match="is on meta"):
        nki_run(double_into, torch.zeros(2, 2, device="meta"), None)


def test_gradients_flow_through_an_autograd_function():
    a, b = counting(2, 3).requires_grad_(), (counting(2, 3) + 10).requires_grad_()
    Multiply.apply(a, b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == (b.tolist(), a.tolist())


def test_compiled_code_follows_new_values_and_shapes(compiled):
    layer = compiled(lambda x, factor: scale(x + 1, factor=factor) - 1)
    for rows, factor in [(2, 2.0), (2, 2.0), (3, 4.0), (5, 8.0)]:
        x = counting(rows, 4)
        assert_close(layer(x, factor), (x + 1) * factor - 1)


def test_compiled_code_has_gradients(compiled):
    a, b = counting(2, 3).requires_grad_(), counting(2, 3) + 10
    compiled(lambda a, b: Multiply.apply(a, b).sum())(a, b).backward()
    assert a.grad.tolist() == b.tolist()


@pytest.mark.nki_devices("trn2", "trn3")
def test_compiled_code_chooses_the_lnc(compiled):
    assert compiled(lambda x: core_count[2](x) + core_count(x))(counting(1, 1)).item() == 3


def test_compiled_code_sees_what_a_kernel_writes(compiled):
    def layer(x, target):
        _, nothing, doubled = double_into(x, target)
        return nothing, doubled + target

    target = torch.zeros(1, 2)
    nothing, total = compiled(layer)(counting(1, 2), target)
    assert (nothing, total.tolist(), target.tolist()) == (None, [[4, 8]], [[2, 4]])


def test_a_fault_in_compiled_code_is_our_error(compiled):
    with pytest.raises(NkiRuntimeError, match="index 9"):
        compiled(lambda t, r: gather_rows(t, r) + 1)(counting(4, 2), torch.tensor([[9]]).int())


@nki_expect_compile_error("tile-shape")
def test_a_compile_error_in_compiled_code_meets_its_marker(compiled):
    compiled(lambda x: scale(x))(counting(129, 1))


def test_a_write_that_a_graph_would_lose_is_refused():
    secretive = nki.jit(lambda x, target: double_into(x, target)[2])
    layer = torch.compile(lambda x, y: secretive(x, y), backend="aot_eager")
    with pytest.raises(NkiSetupError, match="writes an argument that it does not return"):
        layer(counting(1, 2), torch.zeros(1, 2))


@pytest.mark.filterwarnings("error")
def test_what_a_graph_cannot_hold_runs_between_graphs(compiled, nki_run):
    cast = nki.jit(lambda x, dtype: stored(nl.copy(nl.load(x), dtype=dtype)))
    layer = compiled(lambda x: nki_run(scale, cast(x + 1, nl.int32)) + 1, fullgraph=False)
    result = layer(counting(1, 2))
    assert (result.dtype, result.tolist()) == (torch.int32, [[5, 7]])


def test_the_xla_device(pytestconfig):
    if not pytestconfig.getoption("nki_xla_on_cpu"):
        pytest.skip("needs --nki-xla-on-cpu")
    x = counting(2, 2).to(torch_xla.device()).requires_grad_()
    target = torch.zeros(2, 2).to(x.device)
    _, _, result = double_into(x + 1, target)
    Multiply.apply(x, result).sum().backward()
    torch_xla.sync()
    assert result.device == x.device
    for each in (result, target, x.grad):
        assert_close(each, torch.tensor([[4.0, 6], [8, 10]]))
