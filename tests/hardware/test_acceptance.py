"""What must hold for results from a device to be trusted."""

import ml_dtypes
import nki
import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from pytest_nki import NkiCompileError, NkiRuntimeError, nki_devices, nki_options
from tests.neuron.kernels import copy, filled, gather, in_hbm, in_sbuf, overwrite, picky, swap

X = np.arange(128 * 16, dtype=np.float32).reshape(128, 16) % 15
ROWS = np.arange(64, dtype=np.int32).reshape(64, 1)


def ignores_one(unused, source):
    return in_hbm(in_sbuf(source))


def takes_a_tuple(pair):
    return in_hbm(in_sbuf(pair[1])), in_hbm(in_sbuf(pair[0]))


def writes_without_returning(target, source):
    nisa.dma_copy(dst=target, src=in_sbuf(source))
    return in_hbm(in_sbuf(source))


def too_many_partitions(source):
    tile = nl.ndarray((256, 8), dtype=source.dtype, buffer=nl.sbuf)
    nisa.memset(dst=tile, value=0)
    return in_hbm(tile)


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3, np.int32]
)
def test_every_dtype_comes_back_as_itself(nki_run, dtype):
    result = nki_run(copy, X.astype(dtype))
    assert (result.dtype, result.tobytes()) == (dtype, X.astype(dtype).tobytes())


def test_a_tuple_keeps_its_order_around_none(nki_run):
    second, nothing, first = nki_run(swap, X, -X)
    assert nothing is None
    np.testing.assert_array_equal([first, second], [X, -X])


def test_an_argument_that_is_written_and_returned_changes(nki_run):
    target = -X
    written, before = nki_run(overwrite, target, X)
    np.testing.assert_array_equal([target, written, before], [X, X, -X])


def test_an_argument_that_is_only_written_changes(nki_run):
    target = -X
    result = nki_run(writes_without_returning, target, X)
    np.testing.assert_array_equal([target, result], [X, X])


def test_an_unread_argument_may_be_dropped(nki_run):
    np.testing.assert_array_equal(nki_run(ignores_one, -X, X), X)


def test_tensors_inside_a_tuple_are_found_by_name(nki_run):
    np.testing.assert_array_equal(nki_run(takes_a_tuple, (X, -X)), [-X, X])


def test_values_are_not_compiled_in(nki_compile):
    compiled = nki_compile(copy, X)
    np.testing.assert_array_equal(compiled(-X), -X)


@nki.jit
def counts_its_cores(source):
    return in_hbm(filled(source.shape, nl.num_programs(), source.dtype))


@nki_devices("trn2", "trn3")
def test_the_brackets_of_the_sdks_jit_are_seen(nki_run):
    assert [nki_run(each, X).max() for each in (counts_its_cores, counts_its_cores[2])] == [1, 2]


@nki_devices("trn2", "trn3")
def test_one_core_serves_both_lncs_in_turn(nki_run):
    for kernel in (copy, copy[2], copy):
        np.testing.assert_array_equal(nki_run(kernel, X), X)


def test_a_bad_index_is_status_1006_and_the_core_works_afterwards(nki_run):
    with pytest.raises(NkiRuntimeError) as fault:
        nki_run(gather, X, ROWS + 1000)
    assert fault.value.number == 1006
    np.testing.assert_array_equal(nki_run(gather, X, ROWS), X[:64])


@nki_options(fail_on_nan=True)
def test_a_nan_is_not_held_against_the_next_launch(nki_run):
    with pytest.raises(NkiRuntimeError, match="1003"):
        nki_run(copy, X * np.nan)
    np.testing.assert_array_equal(nki_run(copy, X), X)


def test_the_kernels_own_assertion_keeps_its_text(nki_run):
    with pytest.raises(NkiCompileError, match="needs 128 rows"):
        nki_run(picky, X[:4])


def test_a_broken_rule_is_a_compile_error(nki_run):
    with pytest.raises(NkiCompileError, match="partition"):
        nki_run(too_many_partitions, X)
