"""``uninitialized-read`` and ``unwritten-output``."""

import numpy as np
import pytest

from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

ONES = np.ones((4, 8), np.float32)


def half_loaded(tensor):
    tile = nl.ndarray(tensor.shape, tensor.dtype)
    nisa.dma_copy(tile[:, :4], tensor[:, :4])
    return tile


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8, np.float16])
@pytest.mark.parametrize("buffer", [nl.sbuf, nl.psum, nl.private_hbm])
def test_garbage_in_an_output_names_the_read_and_the_allocation(dtype, buffer):
    def kernel():
        scratch = nl.ndarray((4, 8), dtype, buffer)
        tile = nl.ndarray((4, 8), dtype)
        copy = nisa.tensor_copy if buffer is nl.psum else nisa.dma_copy
        copy(tile, scratch)
        return store(tile)

    diagnostic = failure(kernel)
    assert (diagnostic.code, line_of(diagnostic)) == ("uninitialized-read", "copy(tile, scratch)")
    assert diagnostic.message.startswith("`scratch`")
    assert diagnostic.notes[0].endswith(f":{kernel.__code__.co_firstlineno + 1}")


@pytest.mark.parametrize("stored", [4, 5])
def test_computing_on_padding_is_a_fault_only_if_it_is_stored(stored):
    def kernel(tensor):
        result = nl.ndarray(tensor.shape, tensor.dtype)
        nisa.tensor_scalar(result, half_loaded(tensor), nl.add, 1.0)
        return store(result[:, :stored])

    if stored == 4:
        np.testing.assert_array_equal(run(kernel, ONES), np.full((4, 4), 2))
    else:
        diagnostic = failure(kernel, ONES)
        assert "tensor_scalar" in line_of(diagnostic)
        assert "[0:4, 4:5], 4 of 20 elements" in diagnostic.evidence[0]


def test_a_written_zero_hides_garbage_in_a_product_and_a_matmul():
    def product(tensor, mask):
        result = nl.ndarray(tensor.shape, tensor.dtype)
        nisa.tensor_tensor(result, half_loaded(tensor), load(mask), nl.multiply)
        return store(result)

    def matmul(tensor, mask):
        padded = nl.ndarray((8, 8), nl.float32)
        nisa.dma_copy(padded[:4], tensor)
        result = nl.ndarray((4, 8), nl.float32, nl.psum)
        nisa.nc_matmul(result, load(mask), padded)
        return store(result)

    mask = np.repeat(np.float32([[1, 1, 1, 1, 0, 0, 0, 0]]), 4, axis=0)
    np.testing.assert_array_equal(run(product, ONES, mask), mask)
    np.testing.assert_array_equal(run(matmul, ONES, mask.T), ONES * 4)
    mask[2, 6] = 1
    assert "[2:3, 6:7]" in failure(product, ONES, mask).evidence[0]
    assert "[2:3, 0:8]" in failure(matmul, ONES, mask.T).evidence[0]


def test_garbage_that_is_overwritten_is_gone():
    def kernel(tensor):
        output = store(half_loaded(tensor))
        nisa.dma_copy(output[:, 4:], tensor[:, 4:])
        return output

    np.testing.assert_array_equal(run(kernel, ONES), ONES)


def test_garbage_is_tracked_by_the_byte():
    def kernel(written):
        tile = nl.ndarray((4, 2), nl.uint32)
        nisa.memset(tile.view(nl.uint8)[:, :written], 1)
        return store(tile)

    assert run(kernel, 8).tolist() == [[0x01010101] * 2] * 4
    assert "[0:4, 1:2]" in failure(kernel, 7).evidence[0]


def test_garbage_stored_into_an_argument_is_found():
    def kernel(tensor):
        nisa.dma_copy(tensor, half_loaded(tensor))

    assert "the argument `tensor`" in failure(kernel, ONES.copy()).evidence[0]


def test_garbage_as_an_index():
    def kernel(table, written):
        rows = nl.ndarray((4, 1), nl.int32)
        nisa.memset(rows[:written], 0)
        tile = nl.ndarray((4, 8), nl.float32)
        nisa.dma_copy(tile, table.vector_select(0, rows))
        return store(tile)

    np.testing.assert_array_equal(run(kernel, ONES, 4), ONES)
    diagnostic = failure(kernel, ONES, 3)
    assert diagnostic.message.endswith("reaches an index")
    assert "vector_select" in line_of(diagnostic)


def test_garbage_as_a_loop_bound():
    def from_tile():
        bound = nisa.register_alloc()
        nisa.register_load(bound, nl.ndarray((1, 1), nl.int32))
        nl.fori_loop(0, bound, lambda _: None)

    def never_set():
        nl.fori_loop(0, nisa.register_alloc(), lambda _: None)

    for kernel, line in (from_tile, "register_load"), (never_set, "register_alloc"):
        diagnostic = failure(kernel)
        assert diagnostic.message.endswith("reaches a loop bound")
        assert line in line_of(diagnostic)


def tiled_copy(tensor):
    output = nl.ndarray(tensor.shape, tensor.dtype, nl.shared_hbm)
    for index in range(tensor.shape[1] // 4):
        nisa.dma_copy(output[:, nl.ds(index * 4, 4)], tensor[:, nl.ds(index * 4, 4)])
    return output


def test_a_missed_last_tile_names_the_region_and_the_allocation():
    assert not launch(tiled_copy, ONES).diagnostics
    diagnostic = failure(tiled_copy, ONES[:, :7])
    assert diagnostic.code == "unwritten-output"
    assert line_of(diagnostic).startswith("output = nl.ndarray")
    assert "unwritten in [0:4, 4:7], 12 of 28 elements" in diagnostic.evidence[0]


def test_a_waived_output_holds_zeros():
    output = run(tiled_copy, ONES[:, :5], allow=["unwritten-output"])
    assert output.tolist() == [[1, 1, 1, 1, 0]] * 4


@pytest.mark.parametrize("how", ["scatter", "loop", "loop that never runs", "while"])
def test_an_output_that_data_fill_only_warns(how):
    def kernel(tensor, rows):
        output = nl.ndarray((8, 8), nl.float32, nl.shared_hbm)
        if how == "scatter":
            nisa.dma_copy(output.vector_select(0, load(rows)), load(tensor))
        elif how == "while":
            while nisa.register_alloc(0):
                nisa.dma_copy(output[:4], tensor)
        else:
            for _ in nl.dynamic_range(int(how == "loop")):
                nisa.dma_copy(output[:4], tensor)
        return output

    result = launch(kernel, ONES, np.int32([[0], [2], [4], [6]]), allow=["unsupported-in-version"])
    assert [(each.code, each.severity) for each in result.diagnostics] == [
        ("unwritten-output", "warning")
    ]
    assert result.outputs.sum() == (32 if how in ("scatter", "loop") else 0)
