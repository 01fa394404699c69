"""On hardware, which does not look for these codes, each test is skipped with that reason.

Of all the example kernels, only these have mutants that survive ``--nki-mutate``. Their tests check
the fault and no output, so they rightly ignore a change that leaves the fault in place.
"""

from example_kernels import bugs
from pytest_nki import nki_devices, nki_expect_error


@nki_expect_error("uninitialized-read")
def test_sum_without_memset(nki_run, normal):
    nki_run(bugs.sum_without_memset, normal(4, 128, 64))


@nki_expect_error("unwritten-output")
def test_forgotten_ragged_tile(nki_run, normal):
    nki_run(bugs.copy_whole_tiles_only, normal(200, 64))


@nki_expect_error("static-oob")
def test_slice_past_the_end(nki_run, normal):
    nki_run(bugs.copy_past_the_end, normal(200, 64))


@nki_expect_error("psum-accumulate")
def test_accumulate_from_the_start(nki_run, normal):
    nki_run(bugs.accumulate_from_the_start, normal(128, 64), normal(128, 256))


@nki_expect_error("overlapping-tiles")
def test_overlapping_tiles(nki_run, normal):
    nki_run(bugs.add_with_overlapping_tiles, normal(128, 64), normal(128, 64))


@nki_devices("trn2", "trn3")
@nki_expect_error("core-race")
def test_missing_barrier(nki_run, normal):
    nki_run(bugs.swap_halves_without_barrier[2], normal(128, 64))
