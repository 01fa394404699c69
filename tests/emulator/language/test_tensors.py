import numpy as np

from tests.emulator.compute.harness import Out, Padded, attempt, call, codes, each, halves, same
from tests.emulator.support import failure, nl, run, store

X = halves(4, 6)


def test_load_casts_and_store_takes_psum():
    def kernel(x):
        output = nl.ndarray((6, 4), nl.float32, nl.shared_hbm)
        nl.store(output, value=nl.transpose(nl.load(x)))
        return output, store(nl.load(x, dtype=nl.int8)), store(nl.load_transpose2d(x[1:3]))

    transposed, rounded, part = run(kernel, X)
    same(transposed, X.T)
    same(rounded, each(round, X))
    same(part, X[1:3].T)


def test_matmul_with_and_without_transposing():
    y = halves(4, 5, seed=1)
    expected = [[sum(X[:, m] * y[:, n]) for n in range(5)] for m in range(6)]
    same(call(nl.matmul, x=X, y=y, transpose_x=True), expected)
    result = attempt(nl.matmul, x=X.T.copy(), y=y)
    same(result.outputs, expected)
    assert [each.severity for each in result.diagnostics] == ["warning"]


def test_shapes_and_gathers():
    same(call(nl.expand_dims, x=X, axis=1), X[:, None])
    same(call(nl.broadcast_to, x=X[:1, None], shape=(3, 2, 6), dtype=nl.float16), [[X[0]] * 2] * 3)
    indices = np.uint32([[5, 0]] * 4)
    same(call(nl.gather_flattened, data=X.reshape(4, 2, 3), indices=indices), X[:, [5, 0]])
    assert codes(nl.broadcast_to, x=Padded(X[:1], 5), shape=(3, 6), keep=np.s_[:, :5]) == []
    assert codes(nl.broadcast_to, x=Padded(X[:1], 5), shape=(3, 6)) == ["uninitialized-read"]


def test_filled_tensors_on_chip_and_in_hbm():
    def kernel(x):
        tiles = nl.ones((2, 3), nl.int8), nl.full((2, 3), 7.0, nl.int32, nl.psum), nl.zeros_like(x)
        return *map(store, tiles), nl.full((200, 3), 2**24 + 1, nl.int32, nl.shared_hbm)

    for actual, value in zip(run(kernel, X), [1, 7, 0, 2**24 + 1], strict=True):
        assert set(actual.ravel().tolist()) == {value}


def test_empty_like_keeps_the_buffer_and_writes_nothing():
    assert failure(lambda x: nl.empty_like(x), X).code == "unwritten-output"


def test_identity_matrix():
    identity = call(nl.shared_identity_matrix, n=3)
    assert identity.dtype == np.uint8
    same(identity, [[row == column for column in range(3)] for row in range(3)])
    same(call(nl.shared_identity_matrix, n=2, dst=Out((2, 2)))[0], [[1, 0], [0, 1]])


def test_device_print_shows_garbage_as_such(capsys):
    call(nl.device_print, print_prefix="tile", tensor=Padded(np.float16([[1.5, 2]]), 1))
    assert capsys.readouterr().out == "tile [[1.5 --]]\n"
