import nki
import nki.language as nl
import numpy as np
import pytest

from pytest_nki import (
    NkiCompileError,
    NkiSetupError,
    assert_close,
    nki_expect_error,
    nki_expect_oob,
)
from tests.adoption.kernels import double_into, gather_rows, product, scale

jax = pytest.importorskip("jax")
jnp = jax.numpy

either_way = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@jax.custom_vjp
def multiply(a, b):
    return product(a, b)


multiply.defvjp(
    lambda a, b: (multiply(a, b), (a, b)),
    lambda saved, grad: (product(grad, saved[1]), product(grad, saved[0])),
)


def counting(*shape):
    return jnp.arange(1.0, np.prod(shape) + 1).reshape(shape)


@either_way
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_jax_in_gives_jax_out_and_no_argument_changes(wrap, dtype):
    x, target = counting(1, 3).astype(dtype), jnp.zeros((1, 3), dtype)
    written, nothing, result = wrap(lambda x, target: double_into(x, target=target))(x, target)
    assert isinstance(result, jax.Array)
    assert (result.dtype, nothing, target.tolist()) == (x.dtype, None, [[0, 0, 0]])
    assert written.tolist() == result.tolist() == [[2, 4, 6]]


@either_way
def test_gradients_flow_through_custom_vjp(wrap):
    a, b = counting(2, 3), counting(2, 3) + 10
    gradients = wrap(jax.grad(lambda a, b: multiply(a, b).sum(), argnums=(0, 1)))(a, b)
    assert_close(gradients, (b, a))


def test_vmap_scan_and_numpy_constants(nki_run):
    xs, threes = counting(3, 1, 2), np.full((1, 2), 3, np.float32)
    assert_close(jax.vmap(lambda x: nki_run(product, x, threes))(xs), xs * 3)
    total, _ = jax.lax.scan(lambda carry, x: (scale(carry) + x, None), jnp.zeros((1, 2)), xs)
    assert total.tolist() == [[4 * 1 + 2 * 3 + 5, 4 * 2 + 2 * 4 + 6]]


def test_a_compiled_kernel_takes_new_jax_arrays(nki_compile):
    assert nki_compile(scale, counting(1, 2))(counting(1, 2) + 1).tolist() == [[4, 6]]


def test_xla_does_not_flush_the_emulators_subnormal_numbers():
    x = np.full((1, 1), 2.0**-126, np.float32)
    halved = jax.jit(lambda x: scale(x, 0.5))(x)
    assert np.asarray(halved).view(np.uint32).item() == 1 << 22


def test_a_compile_error_is_raised_while_tracing():
    with pytest.raises(NkiCompileError, match="tile-shape"):
        jax.eval_shape(scale, jnp.zeros((129, 1)))


@either_way
@nki_expect_oob(match="index 9")
def test_a_fault_meets_its_marker(wrap):
    wrap(lambda t, r: gather_rows(t, r))(counting(4, 2), jnp.array([[9]])).block_until_ready()


@nki_expect_error("unwritten-output")
def test_a_finding_in_xlas_own_thread_meets_its_marker():
    forgetful = nki.jit(lambda x: nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm))
    # XLA hands a computation of this size to a thread.
    jax.jit(lambda x: forgetful(x @ x))(jnp.ones((500, 500))).block_until_ready()


def test_a_traced_kernel_must_return_a_flat_tuple():
    nested = nki.jit(lambda x: (scale(x), (scale(x), scale(x))))
    with pytest.raises(NkiSetupError, match="flat tuple"):
        jax.eval_shape(nested, counting(1, 1))


def test_a_cached_computation_launches_for_the_running_test(pytester):
    pytester.makepyfile("""
        import jax, nki, nki.isa as nisa, nki.language as nl

        @nki.jit
        def generation(x):
            result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
            nl.store(result, nl.add(nl.load(x), int(nisa.get_nc_version())))
            return result

        layer = jax.jit(lambda x: generation(x))

        def test_it(nki_device):
            assert layer(jax.numpy.zeros((1, 1))).item() == nki_device.generation
    """)
    pytester.runpytest("--nki-device=trn1,trn3").assert_outcomes(passed=2)
