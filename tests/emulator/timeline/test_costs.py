"""Each instruction's time, worked out by hand from AWS's formulas and clock rates."""

import numpy as np
import pytest

from pytest_nki.backends.import_hook import provided_modules
from tests.emulator.support import nisa, nl
from tests.emulator.timeline.support import estimate, hbm, tile

with provided_modules(even_over_sdk=True):
    import neuronxcc.nki as legacy_nki
    import neuronxcc.nki.language as legacy_nl

GHZ = {
    "trn1": {"tensor": 2.8, "vector": 1.12, "scalar": 1.4, "gpsimd": 1.4},
    "trn2": {"tensor": 2.4, "vector": 0.96, "scalar": 1.2, "gpsimd": 1.2},
    "trn3": {"tensor": 2.4, "vector": 1.2, "scalar": 1.2, "gpsimd": 1.2},
}
BF16, FP16, F32, SCALAR = nl.bfloat16, nl.float16, nl.float32, nisa.engine.scalar


def psum(columns=512, dtype=F32):
    return tile(columns, dtype, nl.psum)


def matmul(rows, columns, dtype):
    return lambda: nisa.nc_matmul(
        tile(columns, F32, nl.psum, rows), tile(rows, dtype), tile(columns, dtype)
    )


def double_row():
    left, right = (nl.ndarray((128, 2, each), nl.float8_e4m3) for each in (128, 512))
    nisa.nc_matmul(psum(), left, right, perf_mode=nisa.matmul_perf_mode.double_row)


def copy(dtype, **options):
    return lambda: nisa.tensor_copy(tile(dtype=dtype), tile(dtype=dtype), **options)


def strided(step):
    return lambda: nisa.tensor_copy(tile(1024 // step), tile()[:, ::step])


def transpose(dtype):
    return lambda: nisa.nc_transpose(psum(128, dtype), tile(128, dtype))


def add(dtype):
    return lambda: nisa.tensor_tensor(*(tile(dtype=dtype) for _ in range(3)), nl.add)


def reduce(dtype, op):
    return lambda: nisa.tensor_reduce(tile(1, dtype), op, tile(dtype=dtype), axis=1)


def scaled(dtype, first, second):
    return lambda: nisa.scalar_tensor_tensor(
        tile(dtype=dtype), tile(dtype=dtype), first, 2.0, second, tile(dtype=dtype)
    )


def summed_exponentials():
    nisa.activation_reduce(tile(), nl.exp, tile(), nl.add, tile(1))


CYCLES = {
    "matmul": ("trn1", "tensor", 512, matmul(128, 512, BF16)),
    "float32 matmul": ("trn2", "tensor", 2048, matmul(128, 512, F32)),
    "tfloat32 matmul": ("trn2", "tensor", 512, matmul(128, 512, nl.tfloat32)),
    "narrow matmul": ("trn2", "tensor", 64, matmul(128, 8, BF16)),
    "small matmul": ("trn2", "tensor", 16, matmul(16, 8, BF16)),
    "double row": ("trn2", "tensor", 512, double_row),
    "transpose": ("trn2", "tensor", 128, transpose(BF16)),
    "float32 transpose": ("trn2", "tensor", 256, transpose(F32)),
    "activation": ("trn1", "scalar", 1024, lambda: nisa.activation(tile(), nl.exp, tile())),
    "short activation": ("trn2", "scalar", 64, lambda: nisa.activation(tile(1), nl.exp, tile(1))),
    "reducing activation": ("trn2", "scalar", 1088, summed_exponentials),
    "exponential": ("trn3", "vector", 256, lambda: nisa.exponential(tile(), tile())),
    "copy": ("trn2", "vector", 1024, copy(F32)),
    "16-bit copy on trn1": ("trn1", "vector", 1024, copy(BF16)),
    "16-bit copy on trn2": ("trn2", "vector", 256, copy(FP16)),
    "16-bit copy on trn2's Scalar": ("trn2", "scalar", 1024, copy(BF16, engine=SCALAR)),
    "16-bit copy on trn3's Scalar": ("trn3", "scalar", 512, copy(BF16, engine=SCALAR)),
    "16-bit copy from PSUM": (
        "trn2", "vector", 256, lambda: nisa.tensor_copy(tile(512, BF16), psum(512, BF16))
    ),
    "stride of 16 bytes": ("trn1", "vector", 256, strided(4)),
    "stride of 32 bytes": ("trn1", "vector", 256, strided(8)),
    "addition": ("trn1", "vector", 2048, add(F32)),
    "bfloat16 addition": ("trn1", "vector", 1024, add(BF16)),
    "float16 addition on trn1": ("trn1", "vector", 2048, add(FP16)),
    "float16 addition on trn2": ("trn2", "vector", 1024, add(FP16)),
    "addition from PSUM": (
        "trn1", "vector", 512, lambda: nisa.tensor_tensor(tile(512), tile(512), psum(), nl.add)
    ),
    "scale and add": ("trn1", "vector", 2048, scaled(BF16, nl.multiply, nl.add)),
    "subtract and scale": ("trn1", "vector", 1024, scaled(BF16, nl.subtract, nl.multiply)),
    "sum": ("trn1", "vector", 1024, reduce(F32, nl.add)),
    "bfloat16 sum": ("trn1", "vector", 512, reduce(BF16, nl.add)),
    "bfloat16 minimum": ("trn1", "vector", 1024, reduce(BF16, nl.minimum)),
    "zeros": ("trn1", "vector", 512, lambda: nisa.memset(tile(dtype=BF16), 0)),
    "ones": ("trn1", "vector", 1024, lambda: nisa.memset(tile(dtype=BF16), 1)),
    "reciprocal": ("trn2", "vector", 8192, lambda: nisa.reciprocal(tile(), tile())),
    "bn_aggr": ("trn2", "vector", 130, lambda: nisa.bn_aggr(tile(2), tile(30))),
    "scan": (
        "trn2", "vector", 2048,
        lambda: nisa.tensor_tensor_scan(tile(), tile(), tile(), 0.0, nl.multiply, nl.add),
    ),
    "iota": ("trn1", "gpsimd", 1174, lambda: nisa.iota(tile(dtype=nl.int32), [[1, 1024]])),
}  # fmt: skip


@pytest.mark.parametrize("case", CYCLES)
def test_an_instruction_takes_its_documented_cycles(case):
    device, engine, cycles, kernel = CYCLES[case]
    found = estimate(kernel, device=device)
    expected = dict.fromkeys([*GHZ[device], "dma"], 0) | {
        engine: cycles / GHZ[device][engine] / 1000
    }
    assert list(found.busy_us) == [pytest.approx(expected, abs=1e-6)]
    assert found.bound_by == engine
    assert not any("documents no cost" in caveat for caveat in found.caveats)


def dma_ns(kernel, device="trn2"):
    return 1000 * estimate(kernel, device=device).busy_us[0]["dma"]


def test_awss_profile_of_one_dma_engine():
    """The DMA overview shows 1,416 ns for 4 x 4096 bfloat16 values on Trn2."""
    ns = dma_ns(lambda: nisa.dma_copy(tile(4096, BF16, partitions=4), hbm(4, 4096, dtype=BF16)))
    assert ns == pytest.approx(1416, rel=0.05)


@pytest.mark.parametrize(("device", "peak"), [("trn1", 272), ("trn2", 368), ("trn3", 528)])
def test_long_runs_reach_the_documented_bandwidth(device, peak):
    ns = dma_ns(lambda: nisa.dma_copy(tile(8192), hbm(128, 8192)), device)
    assert 0.98 * peak < 128 * 8192 * 4 / ns < peak


@pytest.mark.parametrize(
    ("run", "least", "most"), [(1024, 0.9, 1), (512, 0.85, 0.95), (32, 0.2, 0.5), (1, 0, 0.05)]
)
def test_short_runs_follow_the_documented_curve(run, least, most):
    def kernel():
        runs = 4096 // run
        nisa.dma_copy(nl.ndarray((128, runs, run), F32), hbm(128, runs, 2 * run)[:, :, :run])

    assert least < 128 * 4096 * 4 / 368 / dma_ns(kernel) < most


def test_eight_partitions_take_as_long_as_all():
    few, every = (
        dma_ns(lambda rows=rows: nisa.dma_copy(tile(partitions=rows), hbm(rows, 1024)))
        for rows in (8, 128)
    )
    assert few == every


def test_transposing_and_accumulating_transfers_are_slower_than_a_copy():
    def accumulate():
        total = tile(4096, BF16)
        nisa.dma_compute(total, [total, hbm(128, 4096, dtype=BF16)], nl.add)

    def plain():
        nisa.dma_copy(tile(4096, BF16), hbm(128, 4096, dtype=BF16))

    transposing = dma_ns(lambda: nisa.dma_transpose(tile(4096, BF16), hbm(4096, 128, dtype=BF16)))
    assert dma_ns(plain) / transposing == pytest.approx(0.9, abs=0.01)
    assert dma_ns(accumulate) == pytest.approx(2 * dma_ns(plain))
    assert dma_ns(accumulate, "trn3") == dma_ns(plain, "trn3")


def test_skipped_rows_take_no_time():
    def gather(rows):
        source = hbm(128, 4096).ap(
            [[4096, 128], [1, 4096]], vector_offset=nl.load(rows), indirect_dim=0
        )
        nisa.dma_copy(tile(4096), source, oob_mode=nisa.oob_mode.skip)

    rows = np.arange(128, dtype=np.int32)[:, None]
    whole, half = (estimate(gather, each).by_line[0].busy_us for each in (rows, 2 * rows))
    assert half == pytest.approx(whole / 2, abs=1e-5)


def test_matmuls_on_different_parts_of_the_array_run_side_by_side():
    def kernel(starts):
        left, right = tile(128, BF16), tile(512, BF16)
        for start in starts * 50:
            rows = slice(start, start + 64)
            nisa.nc_matmul(
                psum(), left[rows], right[rows], tile_position=(start, 0), tile_size=(64, 128)
            )

    apart, together = (estimate(kernel, each).busy_us[0]["tensor"] for each in ([0, 64], [0, 0]))
    assert apart == pytest.approx(together / 2, rel=0.02)


def test_only_the_legacy_compilers_optimisations_merge_small_transfers():
    def loads(x):
        for column in range(100):
            legacy_nl.load(x[:, column : column + 1])

    x = np.zeros((128, 100), np.float32)
    as_written = legacy_nki.compiler.skip_middle_end_transformations(legacy_nki.jit(loads))
    assert estimate(as_written, x).busy_us[0]["dma"] == pytest.approx(55)
    assert estimate(legacy_nki.jit(loads), x).busy_us[0]["dma"] < 10


def test_the_legacy_compiler_shares_open_work_between_vector_and_scalar():
    @legacy_nki.jit
    def scalings(x):
        loaded = legacy_nl.load(x)
        for _ in range(90):
            legacy_nl.multiply(loaded, 2.0)

    [busy] = estimate(scalings, np.zeros((128, 960), np.float32)).busy_us
    # 1 us on Vector and 0.8 us on Scalar: 40 and 50 of them even out.
    assert [busy["vector"], busy["scalar"]] == pytest.approx([40, 40], abs=1.1)
