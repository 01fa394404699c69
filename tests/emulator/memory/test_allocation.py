import weakref

import numpy as np
import pytest

from tests.emulator.support import failure, launch, load, nisa, nl, run, store


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (((129, 4), nl.float32), "tile-shape", "129 partitions"),
        (((0, 4), nl.float32), "tile-shape", "positive sizes"),
        (((4, 4.5), nl.float32), "kernel-exception", "must be an integer"),
        (((4, 4), np.float64), "wrong-dtype", "no dtype float64"),
        (((4, 4), nl.float32, "sbuf"), "wrong-buffer", "'sbuf' is not a buffer"),
        (((4, 4), nl.float32, nl.sbuf, "", 64), "tile-shape", "(partition_offset, free_offset)"),
        (((64, 4), nl.float32, nl.sbuf, "", (32, 0)), "start-partition", "a multiple of 64"),
        (((4, 4), nl.float32, nl.psum, "", (0, 512)), "tile-shape", "where a bank does"),
    ],
)
def test_bad_allocations(arguments, code, text):
    diagnostic = failure(lambda: nl.ndarray(*arguments))
    assert diagnostic.code == code
    assert text in diagnostic.message


def test_one_line_may_allocate_different_tiles():
    def kernel():
        shape, found = [4, 1], []
        for dtype, buffer in (nl.int8, nl.sbuf), (nl.int8, nl.sbuf), (np.int32, nl.psum):
            shape[1] += 1
            tile = nl.ndarray(shape, dtype, buffer)
            found.append((tile.shape, tile.dtype, tile.buffer))
        return found

    assert run(kernel) == [
        ((4, 2), nl.int8, nl.sbuf),
        ((4, 3), nl.int8, nl.sbuf),
        ((4, 4), nl.int32, nl.psum),
    ]


def test_shared_constants_come_from_arrays_and_files(tmp_path):
    values = np.arange(6, dtype=np.int16).reshape(2, 3)
    np.save(tmp_path / "constant.npy", values)
    for source in values, str(tmp_path / "constant.npy"):
        output = run(lambda source=source: store(load(nl.shared_constant(source))))
        np.testing.assert_array_equal(output, values, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (nl.int32, 2**24 + 1, 2**24 + 1),
        (nl.uint32, 0xFFFFFFFF, 0xFFFFFFFF),
        (nl.int8, -3, -3),
        (nl.int16, 0.0, 0),
        (nl.float16, 2049.0, 2048.0),
        (nl.bfloat16, 259, 260.0),
        (nl.float32, -np.inf, -np.inf),
    ],
)
def test_memset_stores_the_constant_in_the_dtype(dtype, value, expected):
    def kernel():
        tile = nl.ndarray((2, 3), dtype)
        nisa.memset(tile, value)
        return store(tile)

    output = run(kernel)
    assert output.dtype == dtype
    assert output.astype(np.float64).tolist() == [[expected] * 3] * 2


@pytest.mark.parametrize(
    ("dtype", "buffer", "arguments", "code"),
    [
        (nl.int32, nl.sbuf, (1.5,), "wrong-dtype"),
        (nl.float8_e5m2_x4, nl.sbuf, (1,), "wrong-dtype"),
        (nl.float32, nl.sbuf, ("1",), "wrong-dtype"),
        (nl.float32, nl.shared_hbm, (0,), "wrong-buffer"),
        (nl.float32, nl.sbuf, (0, nisa.engine.scalar), "unsupported-on-device"),
        (nl.float32, nl.sbuf, (0, 5), "kernel-exception"),
    ],
)
def test_memset_refusals(dtype, buffer, arguments, code):
    assert failure(lambda: nisa.memset(nl.ndarray((2, 3), dtype, buffer), *arguments)).code == code


def test_dead_tiles_are_freed_while_the_kernel_runs():
    def kernel():
        tiles = []
        for _ in range(200):
            tile = nl.ndarray((2, 2), nl.float32)
            nisa.memset(tile, 0.0)
            tiles.append(weakref.ref(tile.storage.memory))
        return store(tile), [id(each()) for each in tiles if each() is not None]

    result = launch(kernel)
    assert len(set(result.outputs[1])) <= 8
    history = [line.partition(": ")[2] for line in result.history()]
    assert history[:26] == ["nisa.memset(tile, 0.0)"] * 26
    assert history[26:31] == ["memset(dst=<tile float32[2, 2] in sbuf>, value=0.0)"] * 5
    assert [line.partition("(")[0] for line in history[31:]] == ["dma_copy"]


@pytest.mark.parametrize("written", [0, 1])
def test_unwritten_memory_reads_as_zero_whatever_the_host_left_there(written):
    def kernel():
        for _ in range(100):
            nisa.memset(nl.ndarray((4, 4), nl.int32), 7)
        tile = nl.ndarray((4, 4), nl.int32)
        if written:
            nisa.memset(tile[:1, :1], 1)
        return store(tile)

    assert run(kernel, allow=["uninitialized-read"]).sum() == written
