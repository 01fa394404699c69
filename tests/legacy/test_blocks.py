"""Block axes, and direct allocation."""

import functools

import numpy as np
import pytest

from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.transport.packing import pack_call
from pytest_nki.transport.unpacking import unpack_call
from tests.legacy.support import failure, launch, ncc, nisa, nki, nl, numbers, output, run, same

X = numbers(4, 8, 16)


def test_each_block_is_a_tile():
    @nki.jit
    def kernel(x):
        blocks = nl.zeros((2, 2, nl.par_dim(8), 16), x.dtype)
        assert (blocks.shape, blocks[1].shape, blocks[1, 0].shape) == (
            (2, 2, 8, 16),
            (2, 8, 16),
            (8, 16),
        )
        twin = nl.zeros_like(blocks)
        twin[1] = 100
        p, f = nl.mgrid[0:8, 0:16]
        result = nl.ndarray((4, nl.par_dim(8), 16), x.dtype, buffer=nl.shared_hbm)
        for i in nl.affine_range(4):
            blocks[i // 2, i % 2, p, f] += nl.load(x[i])
        for i in nl.affine_range(4):
            nl.store(result[i], blocks[::-1][i // 2][i % 2] + twin[i // 2, i % 2, :, :])
        return result

    same(run(kernel, X), X[[2, 3, 0, 1]] + np.array([0, 0, 100, 100])[:, None, None])


def test_blocks_need_not_fit_sbuf_together():
    @nki.jit
    def kernel(x):
        blocks = nl.ndarray((8, nl.par_dim(128), 10_000), x.dtype)
        for i in nl.affine_range(8):
            blocks[i] = i
        return output(blocks[7, :, 0])

    result = launch(kernel, X)
    assert result.diagnostics == []
    same(result.outputs, np.full((128, 1), 7))


def test_a_block_past_the_end_needs_a_mask():
    @nki.jit
    def prefetch(x, masked):
        blocks = nl.zeros((4, nl.par_dim(8), 16), x.dtype)
        for i in nl.sequential_range(4):
            blocks[i + 1] = nl.load(x[i], mask=i < 3 or not masked)
        return output(blocks[3])

    same(run(prefetch, X, True), X[2])
    found = failure(prefetch, X, False)
    assert found.code == "static-oob"
    assert "index 4 is outside dimension 0 of <blocks float32[4, par_dim(8), 16]" in found.message


@pytest.mark.parametrize(
    ("use", "code"),
    [
        (lambda blocks: nl.exp(blocks), "wrong-buffer"),
        (lambda blocks: blocks[nl.arange(4)[:, None]], "not-emulated"),
        (lambda blocks: blocks.reshape((8, 64)), "not-emulated"),
        (lambda blocks: blocks[2:6], "static-oob"),
        (lambda _: nl.ndarray((nl.par_dim(2), nl.par_dim(2)), nl.int8), "tile-shape"),
        (lambda _: nl.ndarray((10**12, nl.par_dim(2), 2), nl.int8), "host-memory"),
    ],
)
def test_errors(use, code):
    kernel = nki.jit(lambda: use(nl.zeros((4, nl.par_dim(8), 16), nl.float32)))
    assert failure(kernel).code == code


def lagging(x, buffer, lag):
    """Reads each block ``lag`` loads after it was written."""
    result = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    blocks = nl.ndarray((4, nl.par_dim(8), 16), x.dtype, buffer=buffer)
    for i in nl.sequential_range(4 + lag, directives=ncc.no_reorder()):
        if i < 4:
            blocks[i] = nl.load(x[i])
        if i >= lag:
            nl.store(result[i - lag], blocks[i - lag])
    return result


@pytest.mark.parametrize(
    "allocator",
    [
        ncc.sbuf.mod_alloc(base_addr=64, num_free_tiles=(2,)),
        ncc.sbuf.alloc(lambda index, partitions, size: (index[0] % 2 * 32, size)),
        ncc.psum.mod_alloc(base_bank=6, num_bank_tiles=(2,)),
        ncc.psum.alloc(lambda index, partitions, size: (index[0] % 2, 0, 0)),
        ncc.psum.alloc(
            functools.partial(lambda n, idx, pdim_size, fdim_size: (idx[0] % n, 0, 0), n=2)
        ),
    ],
)
def test_two_buffers_hold_two_blocks(allocator):
    kernel = nki.jit(lambda x, lag: lagging(x, allocator, lag))
    same(run(kernel, X, 1), X)
    same(run(ncc.force_auto_alloc(kernel), X, 2), X)
    assert failure(kernel, X, 2).code == "overlapping-tiles"


def test_a_kernel_that_is_replayed_still_ignores_its_addresses():
    @ncc.force_auto_alloc
    @nki.jit
    def kernel(x):
        return lagging(x, ncc.sbuf.mod_alloc(base_addr=0), 2)

    with (
        provided_modules(even_over_sdk=True),
        unpack_call(pack_call(resolve_kernel(kernel), [X], {})) as call,
    ):
        same(run(call.kernel, *call.args), X)


@pytest.mark.parametrize("buffer", [ncc.sbuf.auto_alloc(), ncc.psum.auto_alloc()])
def test_automatic_allocation(buffer):
    kernel = ncc.enable_stack_allocator(
        ncc.skip_middle_end_transformations(nki.jit(lambda x: lagging(x, buffer, 3)))
    )
    same(run(kernel, X), X)


@pytest.mark.parametrize(
    ("allocator", "code"),
    [
        (ncc.sbuf.mod_alloc(base_addr=2**20), "sbuf-overflow"),
        (ncc.psum.mod_alloc(base_bank=7, num_bank_tiles=(2,)), "psum-overflow"),
        (ncc.sbuf.mod_alloc(base_addr=0, num_free_tiles=(2, 2)), "tile-shape"),
        (ncc.psum.alloc(lambda index, partitions, size: (0, 0)), "kernel-exception"),
    ],
)
def test_bad_allocators(allocator, code):
    assert failure(nki.jit(lambda x: lagging(x, allocator, 0)), X).code == code


def test_a_block_in_a_reused_bank_starts_its_own_sum():
    @nki.jit
    def kernel(x):
        bank = ncc.psum.mod_alloc(base_bank=0)
        sums = nl.ndarray((2, nl.par_dim(16), 16), nl.float32, buffer=bank)
        with ncc.allocation_scope():
            for i in nl.affine_range(4):
                tile = nl.load(x[i])
                sums[i // 2] += nisa.nc_matmul(tile, tile)
        return output(sums[1])

    same(run(kernel, X), X[2].T @ X[2] + X[3].T @ X[3])
