"""Forms that published kernels use, and that ran on devices."""

import tracemalloc

import numpy as np
import pytest

from tests.emulator.support import failure, run
from tests.legacy.support import nisa, nki, nl, output

A, B = np.random.default_rng(0).standard_normal((2, 128, 64), np.float32)


@pytest.mark.parametrize("op", [np.add, np.maximum, np.multiply])
@pytest.mark.parametrize("by_subscript", [True, False])
def test_loop_reduce_into_an_unwritten_tile_starts_from_its_first_operand(op, by_subscript):
    @nki.jit
    def kernel(x):
        total = nl.ndarray((128, 32), np.float32)
        for half in nl.affine_range(2):
            part = nl.load(x[:, nl.ds(half * 32, 32)])
            if by_subscript:
                total[...] = nl.loop_reduce(part, op, [half])
            else:
                total = nl.loop_reduce(part, op, [half])
        return output(total)

    np.testing.assert_array_equal(run(kernel, A), op(A[:, :32], A[:, 32:]))


def test_loop_reduce_onto_a_partly_written_tile_still_reads_garbage():
    @nki.jit
    def kernel(x):
        total = nl.ndarray((128, 64), np.float32)
        total[:, :8] = 0
        total[...] = nl.loop_reduce(nl.load(x), np.add, [0])
        return output(total)

    assert failure(kernel, A).code == "uninitialized-read"


def test_chained_masks_on_a_matmul_operand_intersect():
    @nki.jit
    def kernel(a, b):
        columns = nl.arange(64)[None, :]
        total = nl.zeros((64, 64), np.float32, nl.psum)
        total += nisa.nc_matmul(nl.load(a), nl.load(b)[columns < 48][columns >= 8])
        return output(nl.copy(total))

    expected = np.where((np.arange(64) >= 8) & (np.arange(64) < 48), A.T @ B, 0)
    np.testing.assert_allclose(run(kernel, A, B), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(128, 64), (40, 33), (8, 64)])
def test_the_vector_engine_transposes_any_size(shape):
    kernel = nki.jit(lambda x: output(nisa.nc_transpose(nl.load(x), engine=nisa.vector_engine)))
    values = A[: shape[0], : shape[1]]
    np.testing.assert_array_equal(run(kernel, values, device="trn1"), values.T)


def test_blocks_take_host_memory_only_when_used():
    @nki.jit
    def kernel(x):
        blocks = nl.ndarray((64, 64, nl.par_dim(128), 64), np.float32)
        blocks[5, 7] = nl.load(x)
        return output(blocks[5][7])

    tracemalloc.start()
    try:
        result = run(kernel, A)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(result, A)
    assert peak < 64 * 64 * A.nbytes / 8
