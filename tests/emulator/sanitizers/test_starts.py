"""Operands that must start on the same partition."""

import numpy as np
import pytest

from tests.emulator.compute.harness import Out, Psum, call, codes, halves, same
from tests.emulator.support import nisa, nl

X = halves(128, 16)
ZEROS = np.zeros((128, 1), np.uint16)
START = ["start-partition"]
INSTRUCTIONS = {
    "tensor_copy": nisa.tensor_copy,
    "tensor_tensor": lambda dst, x: nisa.tensor_tensor(dst, x, nl.copy(x), nl.add),
    "tensor_scalar": lambda dst, x: nisa.tensor_scalar(dst, x, nl.add, 1.0),
    "tensor_reduce": lambda dst, x: nisa.tensor_reduce(dst[:, :1], nl.add, x, 1),
    "activation": lambda dst, x: nisa.activation(dst, nl.exp, x),
    "exponential": nisa.exponential,
}


def rows(tile, start):
    return tile[start : start + 32]


@pytest.mark.parametrize("name", INSTRUCTIONS)
@pytest.mark.parametrize(("index_start", "expected"), [(0, []), (32, START), (16, START)])
def test_a_gather_starts_with_its_index(name, index_start, expected):
    def gather(dst, tile, index):
        INSTRUCTIONS[name](dst, rows(tile, 0).indirect(rows(index, index_start), 16))

    assert set(codes(gather, dst=Out((32, 16), fill=0), tile=X, index=ZEROS)) == set(expected)


@pytest.mark.parametrize(
    ("source", "index_start", "expected"),
    [(X, 64, []), (X, 0, START), (Psum(X), 0, []), (Psum(X), 16, START)],
)
def test_the_index_of_a_scatter_starts_with_a_source_in_sbuf(source, index_start, expected):
    def scatter(dst, tile, index):
        nisa.tensor_copy(dst.indirect(rows(index, index_start), 16), rows(tile, 64))

    assert codes(scatter, dst=Out((32, 16), fill=0), tile=source, index=ZEROS) == expected


@pytest.mark.parametrize(("index_start", "expected"), [(64, []), (0, START)])
def test_both_indices_start_together_when_gathering_from_psum(index_start, expected):
    def both(dst, tile, index):
        source = rows(tile, 64).indirect(rows(index, 64), 16)
        nisa.tensor_copy(dst.indirect(rows(index, index_start), 16), source)

    assert codes(both, dst=Out((32, 16), fill=0), tile=Psum(X), index=ZEROS) == expected


@pytest.mark.parametrize(("address", "expected"), [(None, []), ((32, 0), []), ((64, 0), START)])
def test_the_compiler_can_align_a_small_index_that_has_no_address(address, expected):
    def gather(dst, tile):
        index = nl.ndarray((32, 1), nl.uint16, address=address)
        nisa.memset(index, 0)
        nisa.tensor_copy(dst, rows(tile, 32).indirect(index, 16))

    assert codes(gather, dst=Out((32, 16)), tile=X) == expected


@pytest.mark.parametrize(("second", "expected"), [(X, START), (X[:64], ["start-partition?"])])
def test_inputs_of_tensor_tensor_in_sbuf_start_together(second, expected):
    def add(dst, first, second):
        nisa.tensor_tensor(dst, first[64:], second[:64], nl.add)

    assert codes(add, dst=Out((64, 16)), first=X, second=second) == expected


@pytest.mark.parametrize(("second", "start"), [(X, 64), (Psum(X), 0)])
def test_dst_and_an_input_in_psum_may_start_elsewhere(second, start):
    def add(dst, first, second):
        nisa.tensor_tensor(dst, first[64:], second[start : start + 64], nl.add)

    same(call(add, dst=Out((64, 16)), first=X, second=second), X[64:] + X[start : start + 64])


def test_language_functions_align_their_inputs_themselves():
    def centred(tile):
        return nl.subtract(tile[64:], nl.max(tile[64:], 1, keepdims=True))

    same(call(centred, tile=X), X[64:] - X[64:].max(axis=1, keepdims=True))
