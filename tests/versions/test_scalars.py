"""Scalars and the control flow on them. Expected values are those of AWS's reference pages."""

import numpy as np
import pytest

from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store

ROWS = np.arange(64, dtype=np.float32).reshape(8, 8)


def one(value, dtype=np.int32):
    return np.full((1, 1), value, dtype)


def scalar(tensor, **options):
    return nisa.scalar_load(load(tensor), **options)


def stored(value):
    tile = nl.ndarray((1, 1), value.dtype)
    nisa.scalar_store(tile, value)
    return store(tile)


def computed(function, value, **options):
    result = launch(lambda x: stored(function(scalar(x))), value, version="0.8", **options)
    assert result.diagnostics == []
    return result.outputs.item()


@pytest.mark.parametrize(
    ("function", "value", "expected"),
    [
        (lambda i: i * 4 + 1, one(5), 21),
        (lambda i: 3 - -i, one(5), 8),
        (lambda i: np.int64(2) * i, one(5), 10),
        (lambda i: i * i, one(100000), 1410065408),
        (lambda i: i + 1, one(2**31 - 1), -(2**31)),
        (lambda i: i - 1, one(0, np.uint32), 2**32 - 1),
        (lambda i: i > 1, one(2**31, np.uint32), 1),
        (lambda i: (i == 5) + (i != 5) * 2 + (i <= 4) * 4, one(5), 1),
        (lambda i: i * i, one(100000, np.int64), 10**10),
        (lambda i: (i + 127) // 128 * 10 + i % 7, one(130), 24),
        (lambda i: nisa.scalar_alu(i, 4, nl.divide), one(-17), -4),
        (lambda i: nisa.scalar_alu(i, 4, nl.fmod), one(-17), -1),
        (lambda i: nisa.scalar_alu(2, i, nl.maximum), one(-17), 2),
    ],
)
def test_arithmetic(function, value, expected):
    assert computed(function, value) == expected


def test_two_python_integers_are_combined_at_compile_time():
    assert run(lambda: (nisa.scalar_alu(-17, 4, nl.divide), nisa.scalar_alu(1, 2, nl.less))) == (
        -4,
        True,
    )


@pytest.mark.parametrize(
    ("kernel", "value", "code"),
    [
        (lambda x: scalar(x) < 1, one(1, np.int64), "wrong-dtype"),
        (
            lambda x: scalar(x) + (nisa.scalar_load(nl.zeros((1, 1), nl.uint32))),
            one(1),
            "wrong-dtype",
        ),
        (lambda x: scalar(x), one(1, np.float32), "wrong-dtype"),
        (lambda x: scalar(x), np.ones((1, 2), np.int32), "tile-shape"),
        (lambda x: nisa.scalar_load(load(x, nl.psum)), one(1), "wrong-buffer"),
        (
            lambda x: nisa.scalar_store(nl.ndarray((1, 1), nl.int64), scalar(x)),
            one(1),
            "wrong-dtype",
        ),
        (lambda x: nisa.memset(load(x), 0), one(1, np.int64), "wrong-dtype"),
        (lambda x: stored(scalar(x, engine=nisa.engine.vector)), one(1), "unsupported-on-device"),
        (lambda x: nl.fori_loop(0, scalar(x), print), one(1, np.int64), "wrong-dtype"),
        (lambda x: nl.fori_loop(0, scalar(x), print, unroll=True), one(1), "unsupported-on-device"),
        (lambda x: nl.while_loop(scalar(x), lambda r: 0), one(1, np.uint32), "wrong-dtype"),
        (lambda x: 1 if scalar(x) > 0 else 0, one(1), "kernel-exception"),
        (lambda x: nisa.scalar_alu(scalar(x), 0, nl.divide), one(1), "not-emulated"),
        (lambda x: scalar(x) // 2, one(-1), "not-emulated"),
        (lambda x: x.ap([[1, scalar(x)]]), one(1), "not-emulated"),
    ],
)
def test_refusals(kernel, value, code):
    assert failure(kernel, value).code == code


def test_a_wide_offset_is_for_hbm_alone():
    def kernel(x, index, on_chip):
        source = load(x) if on_chip else x
        tile = nl.ndarray((8, 2), x.dtype)
        nisa.dma_copy(tile, source[:, nl.ds(scalar(index) * 2, 2)])
        return store(tile)

    np.testing.assert_array_equal(run(kernel, ROWS, one(3, np.int64), False), ROWS[:, 6:])
    assert failure(kernel, ROWS, one(3, np.int64), True).code == "wrong-dtype"
    assert failure(kernel, ROWS, one(4), False).code == "NRT_EXEC_OOB"


def test_arguments_and_outputs_are_out_of_reach_from_0_8():
    def kernel(x):
        output = nl.ndarray((1, 1), nl.int32, nl.shared_hbm)
        value = nisa.scalar_load(x)
        nisa.scalar_store(output, value + 1)
        return output

    assert run(kernel, one(1), version="0.7").item() == 2
    errors = launch(kernel, one(1), version="0.8").errors
    assert ["scalar_load" in line_of(each) for each in errors] == [True, False]
    assert {each.code for each in errors} == {"unsupported-in-version"}


def test_garbage_passes_through_arithmetic():
    def kernel():
        nl.fori_loop(0, nisa.scalar_load(nl.ndarray((1, 1), nl.int32)) * 0 + 1, lambda i: None)

    assert failure(kernel).code == "uninitialized-read"


def reversed_rows(x):
    output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)

    def body(i):
        nisa.dma_copy(output[nl.ds(7 - i, 1), :], x[nl.ds(i, 1), :])

    nl.fori_loop(0, 8, body)
    return output


def test_the_index_of_a_loop_is_a_scalar_from_0_7():
    for version in (None, "0.7", "0.8"):
        np.testing.assert_array_equal(run(reversed_rows, ROWS, version=version), ROWS[::-1])
    assert "TypeError" in failure(reversed_rows, ROWS, version="0.6").message


@pytest.mark.parametrize("count", [0, 3])
def test_while_loop_counts_down_a_scalar(count):
    def kernel(x, times):
        tile = load(x)

        def body(remaining):
            nisa.tensor_scalar(tile, tile, nl.add, 1.0)
            return remaining - 1

        nl.while_loop(scalar(times), body)
        return store(tile)

    np.testing.assert_array_equal(run(kernel, ROWS, one(count), version="0.8"), ROWS + count)


def branches(x, flag, rows=8):
    tile = load(x)
    nl.if_else(
        scalar(flag) > 0 if isinstance(flag, nl.NkiTensor) else flag,
        lambda: nisa.tensor_scalar(tile, tile, nl.add, 10.0),
        lambda: nisa.tensor_scalar(tile, tile[:rows], nl.multiply, 2.0),
    )
    return store(tile)


@pytest.mark.parametrize(("flag", "expected"), [(1, ROWS + 10), (0, ROWS * 2)])
def test_if_else_takes_one_branch(flag, expected):
    np.testing.assert_array_equal(run(branches, ROWS, one(flag), version="0.8"), expected)
    np.testing.assert_array_equal(run(branches, ROWS, bool(flag), version="0.8"), expected)


def test_the_branch_not_taken_must_compile_unless_python_chose():
    assert failure(branches, ROWS, one(1), 4).code == "tile-shape"
    np.testing.assert_array_equal(run(branches, ROWS, True, 4), ROWS + 10)
