import numpy as np
import pytest

from tests.emulator.support import launch, line_of, load, nisa, nl, store

SLABS = np.ones((32, 4, 32), np.float32)


def found(kernel, *args, **options):
    """Each finding's severity, and the instruction on its line."""
    diagnostics = launch(kernel, *args, **options).diagnostics
    return [(each.severity, line_of(each).split("nisa.")[1].split("(")[0]) for each in diagnostics]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("copy", []),
        ("matmul", [("error", "nc_matmul")]),
        ("arithmetic", [("warning", "tensor_scalar")]),
        ("dma", [("warning", "dma_copy")]),
    ],
)
def test_a_run_time_offset_on_chip(form, expected):
    def kernel(x):
        slabs, fixed = load(x), nl.zeros((32, 32), nl.float32)
        slab = slabs.ap([[128, 32], [1, 32]], scalar_offset=nisa.register_alloc(1), indirect_dim=1)
        nisa.tensor_copy(fixed, slab)
        if form == "matmul":
            nisa.nc_matmul(nl.ndarray((32, 32), nl.float32, nl.psum), fixed, slab)
        elif form == "arithmetic":
            nisa.tensor_scalar(fixed, slab, nl.add, 1.0)
        elif form == "dma":
            nisa.dma_copy(slab, x[:, 0, :])
        return store(fixed)

    assert found(kernel, SLABS) == expected


@pytest.fixture
def large_host(monkeypatch):
    """The tensors below are never touched whole, so they take next to no memory."""
    monkeypatch.setattr("pytest_nki.emulator.sanitizers.capacity.host_limit", lambda: 2**34)


@pytest.mark.usefixtures("large_host")
@pytest.mark.parametrize(("rows", "expected"), [(128, [("warning", "dma_copy")]), (127, [])])
def test_rows_that_span_four_gibibytes(rows, expected):
    def kernel():
        scratch, tile = (
            nl.ndarray((128, 2**23), nl.float32, nl.hbm),
            nl.zeros((rows, 8), nl.float32),
        )
        nisa.dma_copy(scratch[:rows, :8], tile)
        return store(tile)

    assert found(kernel) == expected


@pytest.mark.usefixtures("large_host")
@pytest.mark.parametrize(("row", "expected"), [(128, [("warning", "dma_copy")]), (127, [])])
def test_a_narrow_index_past_four_gibibytes(row, expected):
    def kernel():
        scratch, tile = nl.ndarray((129, 2**23), nl.float32, nl.hbm), nl.zeros((1, 8), nl.float32)
        nisa.dma_copy(scratch.ap([[8, 1], [1, 8]], scalar_offset=nisa.register_alloc(row)), tile)
        return store(tile)

    assert found(kernel) == expected


@pytest.mark.parametrize(
    ("pattern", "offset", "expected"),
    [([[-6, 5], [1, 6]], 24, [("warning", "dma_copy")]), ([[6, 5], [-1, 6]], 5, [])],
)
def test_a_dma_may_reverse_columns_but_not_rows(pattern, offset, expected):
    def kernel(x):
        tile = nl.ndarray((5, 6), x.dtype)
        nisa.dma_copy(tile, x.ap(pattern, offset))
        return store(tile)

    assert found(kernel, np.ones((5, 6), np.float32)) == expected


@pytest.mark.parametrize(("valid", "expected"), [(21, [("warning", "dma_transpose")]), (16, [])])
def test_a_gather_transpose_skips_whole_groups(valid, expected):
    def kernel(table, ids):
        tile = nl.zeros((64, 32), table.dtype)
        rows = table.ap([[64, 32], [1, 64]], vector_offset=load(ids))
        nisa.dma_transpose(tile, rows, oob_mode=nisa.oob_mode.skip)
        return store(tile)

    ids = np.where(np.arange(32) < valid, 3, 999).astype(np.uint32)[:, None]
    assert found(kernel, np.ones((40, 64), np.float16), ids) == expected


@pytest.mark.parametrize(("rows", "expected"), [(8, [("warning", "dma_transpose")]), (16, [])])
def test_the_steps_of_a_dma_transpose_are_aligned(rows, expected):
    def kernel(x):
        tile = nl.ndarray(x.shape[::-1], x.dtype)
        nisa.dma_transpose(tile, x)
        return store(tile)

    assert found(kernel, np.ones((rows, 4, 128), np.float16)) == expected
