"""``psum-accumulate``."""

import numpy as np
import pytest

from tests.emulator.support import failure, line_of, load, nisa, nl, run, store

ONES = np.ones((4, 8), np.float32)


def matmuls(tensor, flags, preset=None):
    tile = load(tensor)
    total = nl.ndarray((8, 8), nl.float32, nl.psum)
    if preset is not None:
        nisa.memset(total, preset)
    for flag in flags:
        nisa.nc_matmul(total, tile, tile, accumulate=flag)
    return store(total)


@pytest.mark.parametrize(
    ("flags", "preset", "expected"),
    [
        ((False, True, True), None, 12),
        ((None, None), None, 8),
        ((None, True), None, 8),
        ((None, None, False), None, 4),
        ((None, None), 100.0, 8),
    ],
)
def test_the_first_matmul_overwrites(flags, preset, expected):
    assert (run(matmuls, ONES, flags, preset) == expected).all()


@pytest.mark.parametrize("device", ["trn1", "trn2", "trn3"])
def test_adding_to_fresh_psum(device):
    diagnostic = failure(matmuls, ONES, (True, True), device=device)
    assert (diagnostic.code, diagnostic.count) == ("psum-accumulate", 1)
    assert "nc_matmul" in line_of(diagnostic)


def test_adding_to_a_memset_needs_trn3():
    assert "other than a matmul" in failure(matmuls, ONES, (True,), 1.0, device="trn2").message
    assert (run(matmuls, ONES, (True,), 1.0, device="trn3") == 5).all()


def test_overlapping_regions_add_only_where_a_matmul_has_been():
    def kernel(tensor, flag):
        tile = load(tensor)
        total = nl.ndarray((8, 12), nl.float32, nl.psum)
        nisa.nc_matmul(total[:, :8], tile, tile)
        nisa.nc_matmul(total[:, 4:], tile, tile, accumulate=flag)
        return store(total)

    assert run(kernel, ONES, None)[0].tolist() == [4] * 4 + [8] * 4 + [4] * 4
    assert failure(kernel, ONES, True).code == "psum-accumulate"


def test_a_fault_in_a_loop_is_reported_once_with_a_count():
    def kernel(tensor):
        return [matmuls(tensor, (True,)) for _ in range(5)]

    diagnostic = failure(kernel, ONES)
    assert diagnostic.count == 5
    assert diagnostic.notes[-1].endswith(" in kernel")
    assert (run(kernel, ONES, allow=["psum-accumulate"])[4] == 4).all()
