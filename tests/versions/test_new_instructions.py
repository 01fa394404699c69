"""The instructions, keywords and modules that NKI 0.7 and 0.8 add."""

import importlib

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.transport.packing import pack_call
from pytest_nki.transport.unpacking import unpack_call
from tests.emulator.support import failure, launch, line_of, load, nisa, nki, nl, run, store

with provided_modules(even_over_sdk=True):
    compiler, lnc = (importlib.import_module(f"nki.{name}") for name in ("compiler", "lnc"))

X = np.arange(32, dtype=np.float32).reshape(4, 8)


def on_gpsimd(x, op, buffer=nl.sbuf, **options):
    result = nl.ndarray(x.shape, x.dtype)
    nisa.activation(result, op, load(x, buffer), **{"engine": nisa.engine.gpsimd} | options)
    return store(result)


def test_gpsimd_has_log1p_and_no_limit_of_range():
    tiny = np.float32([[1e-30, 1e-10]])
    np.testing.assert_allclose(run(on_gpsimd, tiny, nl.log1p), tiny, rtol=1e-6)
    np.testing.assert_allclose(run(lambda x: store(nl.log1p(load(x))), tiny), tiny, rtol=1e-6)
    result = launch(on_gpsimd, tiny, nl.log, mode="benchmark")
    assert (result.diagnostics, result.counts.instructions["gpsimd"]) == ([], 1)


@pytest.mark.parametrize(
    ("arguments", "options", "launch_options", "words"),
    [
        ((nl.tanh,), {}, {}, "GpSimd Engine has no"),
        ((nl.exp, nl.psum), {}, {}, "cannot reach PSUM"),
        ((nl.exp,), {"reduce_cmd": nisa.reduce_cmd.reset}, {}, "only the Scalar Engine can reduce"),
        ((nl.exp,), {"engine": nisa.engine.unknown}, {}, "not unknown"),
        ((nl.log1p,), {"engine": nisa.engine.scalar}, {}, "only the GpSimd Engine has"),
        ((nl.exp,), {}, {"version": "0.7"}, "an activation on the GpSimd Engine"),
    ],
)
def test_the_limits_of_an_activation_on_gpsimd(arguments, options, launch_options, words):
    assert words in failure(on_gpsimd, X, *arguments, kwargs=options, **launch_options).message


def test_scalar_tensor_tensor_sums_across_a_chain():
    def kernel(x):
        tile, result, total = load(x), nl.ndarray(x.shape, x.dtype), nl.ndarray((4, 1), x.dtype)
        stages = result, tile, nl.multiply, 2.0, nl.add, tile
        nisa.scalar_tensor_tensor(*stages, reduce_op=nl.add)
        nisa.scalar_tensor_tensor(*stages, reduce_cmd=nisa.reduce_cmd.reduce, reduce_res=total)
        return store(result), store(total)

    result, total = run(kernel, X, version="0.7")
    np.testing.assert_array_equal(result, 3 * X)
    np.testing.assert_array_equal(total, 6 * X.sum(1, keepdims=True))


def test_sorted_topk_descends():
    def kernel(x):
        values, indices = nl.zeros((16, 4), nl.bfloat16), nl.zeros((16, 4), nl.uint32)
        nisa.topk(values, indices, load(x), 32, sorted=True)
        return store(values), store(indices)

    numbers = np.random.default_rng(0).permutation(32)
    values, indices = run(kernel, numbers.reshape(2, 16).T.astype(bfloat16))
    assert values[:4, 0].tolist() == numbers[indices[:4, 0]].tolist() == [31, 30, 29, 28]


def batched(table, rows):
    count, width = rows.size, table.shape[1]
    tile = nl.ndarray((rows.shape[0], rows.shape[1] * width), table.dtype)
    nisa.dma_copy(tile, table.ap([[width, count], [1, width]], vector_offset=load(rows)))
    return store(tile)


def test_a_batched_gather_reads_indices_by_column_and_writes_rows_in_order():
    rows = np.random.default_rng(0).integers(0, 4, (128, 2)).astype(np.uint32)
    expected = X[rows.T.flatten()].reshape(128, 16)
    result = launch(batched, X, rows, version="0.7")
    assert result.diagnostics == []
    np.testing.assert_array_equal(result.outputs, expected)
    assert failure(batched, X, rows, version="0.6").code == "unsupported-in-version"
    assert "need 128 partitions" in failure(batched, X, rows[:64]).message


@pytest.mark.parametrize(("version", "scale", "value"), [("0.4", 119, 448), ("0.5", 120, 256)])
def test_the_mx_scale_doubled_in_0_5(version, scale, value):
    """1.99 has exponent 0, so OCP's scale is 2^-8, under which it is 510 and is clamped to 448."""

    def kernel(x):
        data, scales = nl.ndarray((32, 1), nl.float8_e4m3fn_x4), nl.zeros((32, 1), nl.uint8)
        nisa.quantize_mx(data, load(x), scales)
        return store(data), store(scales)

    data, scales = run(kernel, np.full((32, 4), 1.99, np.float16), device="trn3", version=version)
    assert (scales[0, 0], data.view(float8_e4m3fn)[0, 0]) == (scale, value)


def exchanges(x, exchange, buffer=nl.sbuf):
    core = nl.program_id()
    output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    sent, result = (nl.ndarray(x.shape[1:], x.dtype, buffer) for _ in range(2))
    nisa.dma_copy(sent, x[core])
    exchange(sent, result, 1 - core)
    nisa.dma_copy(output[core], result)
    lnc.core_barrier(output, (0, 1))
    return output


PAIR = np.stack([X, X[::-1]])


@pytest.mark.parametrize("buffer", [nl.sbuf, nl.private_hbm])
@pytest.mark.parametrize(("module", "op"), [(nisa, "add"), (lnc, "maximum"), (lnc, "minimum")])
def test_sendrecv_compute_gives_both_cores_the_reduction(module, op, buffer):
    def exchange(src, dst, peer):
        module.sendrecv_compute(src, dst, peer, peer, getattr(nl, op))

    expected = getattr(np, op)(*PAIR)
    np.testing.assert_array_equal(run(exchanges, PAIR, exchange, buffer, lnc=2), [expected] * 2)


def test_from_0_8_calls_pair_in_order():
    def unpiped(src, dst, peer):
        lnc.sendrecv(src, dst, peer, peer)

    def on_different_pipes(src, dst, peer):
        nisa.sendrecv(src, dst, peer, peer, pipe_id=peer)

    for exchange in (unpiped, on_different_pipes):
        swapped = run(exchanges, PAIR, exchange, lnc=2, version="0.8")
        np.testing.assert_array_equal(swapped, PAIR[::-1])
    assert failure(exchanges, PAIR, on_different_pipes, lnc=2, version="0.7").code == "deadlock"


@pytest.mark.parametrize(
    ("exchange", "buffer", "code"),
    [
        (lambda *a: nisa.sendrecv_compute(*a, a[2], nl.multiply), nl.sbuf, "unsupported-on-device"),
        (lambda *a: nisa.sendrecv_compute(*a, a[2], nl.add), nl.shared_hbm, "wrong-buffer"),
        (lambda *a: lnc.sendrecv(*a, a[2], priority=1), nl.sbuf, "unsupported-on-device"),
    ],
)
def test_refused_exchanges(exchange, buffer, code):
    assert failure(exchanges, PAIR, exchange, buffer, lnc=2).code == code


def test_a_barrier_needs_two_cores_until_0_6():
    def kernel(x):
        nisa.core_barrier(x, (0, 1))
        return x

    assert "until NKI 0.6" in str(failure(kernel, X, version="0.6"))
    assert launch(kernel, X, version="0.7").diagnostics == []


def test_a_profiler_region_must_be_closed():
    def kernel(x, closings):
        nl.profiler_region_open("outer")
        nl.profiler_region_open("inner", color="red")
        for _ in range(closings):
            nl.profiler_region_close()
        return x

    assert launch(kernel, X, 2).diagnostics == []
    assert line_of(failure(kernel, X, 1)) == 'nl.profiler_region_open("outer")'
    assert "no open profiler region" in failure(kernel, X, 3).message


def double(x):
    return store(nl.multiply(load(x), 2.0))


LINEAR = compiler.CompileConfig(allocation=compiler.Allocation.LINEAR, scheduling=True)


def test_a_configuration_travels_with_just_the_options_that_were_given():
    kernel = resolve_kernel(nki.jit(compile_config=LINEAR)(double))
    with provided_modules(even_over_sdk=True), unpack_call(pack_call(kernel, (X,), {})) as call:
        rebuilt = call.kernel.directives[0].kwargs["compile_config"]
    assert rebuilt is not LINEAR
    assert vars(rebuilt) == {"allocation": compiler.Allocation.LINEAR, "scheduling": True}
    np.testing.assert_array_equal(run(kernel, X, version="0.8"), 2 * X)


@pytest.mark.parametrize(("allowed", "severity"), [(False, "error"), (True, "warning")])
def test_a_nested_kernel_may_not_have_another_configuration(allowed, severity):
    inner = nki.jit(compile_config=compiler.CompileConfig(dead_code_elim=False))(double)
    specialization = compiler.SpecializationConfig(allow_nested_config_override=allowed)
    outer = nki.jit(compile_config=LINEAR, specialization_config=specialization)(lambda x: inner(x))
    assert [each.severity for each in launch(outer, X).diagnostics] == [severity]


def test_execute_takes_a_plain_function(nki_run):
    np.testing.assert_array_equal(nki.execute(double, x=X), 2 * X)
