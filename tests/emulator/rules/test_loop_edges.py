"""What may cross a dynamic loop, and what two cores' loops must have in common."""

import numpy as np
import pytest

from tests.emulator.support import launch, line_of, load, nisa, nl, store

X = np.ones((32, 32), np.float32)


def found(kernel, *args, **options):
    diagnostics = launch(kernel, *args, **options).diagnostics
    return [(each.code + "?" * (each.severity == "warning"), line_of(each)) for each in diagnostics]


def in_psum():
    return nl.ndarray((32, 32), nl.float32, nl.psum)


@pytest.mark.parametrize("trips", [0, 1, 3])
@pytest.mark.parametrize("use", ["before", "after", "another loop", None])
def test_a_matmuls_psum_stays_inside_its_loop(use, trips):
    def kernel(x):
        tile, total, product = load(x), nl.zeros((32, 32), nl.float32), in_psum()

        def step(_):
            nisa.nc_matmul(product, tile, tile, accumulate=False)
            nisa.tensor_tensor(total, total, product, nl.add)

        if use == "before":
            nisa.memset(product, 0.0)
        nl.fori_loop(0, trips, step)
        if use == "after":
            nl.copy(product)
        if use == "another loop":
            nl.fori_loop(0, trips, step)
        return store(total)

    refused = [("wrong-buffer", "nisa.nc_matmul(product, tile, tile, accumulate=False)")]
    assert found(kernel, X) == (refused if use else [])


def test_an_inner_loop_may_run_again_on_the_same_psum():
    def kernel(x):
        tile, total, product = load(x), nl.zeros((32, 32), nl.float32), in_psum()

        def step(_):
            nisa.nc_matmul(product, tile, tile, accumulate=False)
            nisa.tensor_tensor(total, total, product, nl.add)

        nl.fori_loop(0, 2, lambda _: nl.fori_loop(0, 3, step))
        return store(total)

    result = launch(kernel, X)
    assert result.diagnostics == []
    assert (result.outputs == 6 * 32).all()


def test_psum_that_the_vector_engine_writes_may_cross():
    def kernel():
        total = in_psum()
        nisa.memset(total, 0.0)
        nl.fori_loop(0, 3, lambda _: nisa.tensor_scalar(total, total, nl.add, 1.0))
        return store(total)

    assert found(kernel) == []


@pytest.mark.parametrize("fix", [None, "cleared", "hoisted", "sliced"])
def test_a_tile_of_the_body_is_read_only_where_the_body_wrote_it(fix):
    def kernel(x):
        total, hoisted = nl.zeros((32, 32), nl.float32), nl.ndarray((32, 32), nl.float32)
        rows = 20 if fix == "sliced" else 32

        def step(_):
            part = hoisted if fix == "hoisted" else nl.ndarray((32, 32), nl.float32)
            if fix == "cleared":
                nisa.memset(part, 0.0)
            nisa.dma_copy(part[:20], x[:20])
            nisa.tensor_copy(total[:rows], part[:rows])

        nl.fori_loop(0, 3, step)
        return store(total[:20])

    warned = [("uninitialized-read?", "nisa.tensor_copy(total[:rows], part[:rows])")]
    assert found(kernel, X) == ([] if fix else warned)


def test_rows_that_a_dma_skips_count_as_written_for_the_compiler():
    def kernel(x, ids):
        total, index = nl.zeros((32, 32), nl.float32), load(ids)

        def step(_):
            part = nl.ndarray((32, 32), nl.float32)
            rows = x.ap([[32, 32], [1, 32]], vector_offset=index)
            nisa.dma_copy(part, rows, oob_mode=nisa.oob_mode.skip)
            nisa.tensor_copy(total, part)

        nl.fori_loop(0, 2, step)
        return store(total[:16])

    assert found(kernel, X, np.arange(16, 48, dtype=np.uint32)[:, None]) == []


def test_a_tile_of_the_body_ends_with_the_loop():
    def kernel(x):
        tiles = []
        nl.fori_loop(0, 3, lambda _: tiles.append(load(x)))
        return store(nl.copy(tiles[-1]))

    assert found(kernel, X) == [("unsupported-on-device", "return store(nl.copy(tiles[-1]))")]


def test_unequal_trips_are_reported_at_the_kernels_loop():
    def kernel():
        tile = nl.zeros((1, 1), nl.float32)
        nl.fori_loop(0, 2 + nl.program_id(0), lambda _: None)
        return store(tile)

    assert found(kernel, lnc=2) == [
        ("deadlock", "nl.fori_loop(0, 2 + nl.program_id(0), lambda _: None)")
    ]


@pytest.mark.parametrize("both", [False, True])
def test_both_cores_have_the_same_loops(both):
    def kernel():
        tile = nl.zeros((1, 1), nl.float32)
        if nl.program_id(0):
            nl.fori_loop(0, 2, lambda _: None)
        elif both:
            nl.fori_loop(1, 3, lambda _: None)
        return store(tile)

    refused = [("deadlock", "nl.fori_loop(0, 2, lambda _: None)")]
    assert found(kernel, lnc=2) == ([] if both else refused)


def test_psum_does_not_add_up_across_passes():
    def kernel(x):
        tile, total, product = load(x), nl.zeros((32, 32), nl.float32), in_psum()

        def step(_):
            nisa.nc_matmul(product, tile, tile)
            nisa.tensor_copy(total, product)

        nl.fori_loop(0, 3, step)
        return store(total)

    assert found(kernel, X) == [("wrong-buffer?", "nisa.nc_matmul(product, tile, tile)")]
