"""The legacy modules, and ways to run kernels written in them."""

import numpy as np

from pytest_nki.backends.import_hook import provided_modules
from tests.emulator import support
from tests.emulator.support import failure, line_of, run

with provided_modules(even_over_sdk=True):
    import neuronxcc.nki as nki
    import neuronxcc.nki.compiler as ncc
    import neuronxcc.nki.isa as nisa
    import neuronxcc.nki.language as nl
    from neuronxcc.nki.compiler import psum, sbuf  # noqa: F401 (loads them while they are served)

__all__ = ["failure", "launch", "line_of", "ncc", "nisa", "nki", "nl", "run"]


def launch(kernel, *args, allow=(), **options):
    """Without the warning that every legacy kernel gets, that NKI 0.8 has no such API."""
    return support.launch(kernel, *args, allow=[*allow, "unsupported-in-version"], **options)


def numbers(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums and products are exact."""
    return np.random.default_rng(seed).integers(1, 10, shape).astype(dtype)


def output(tile):
    """Inside a kernel: a new output that holds a tile."""
    result = nl.ndarray(tile.shape, tile.dtype, buffer=nl.shared_hbm)
    nl.store(result, tile)
    return result


def on_tiles(function):
    """A kernel that loads its arguments, and stores what ``function`` makes of the tiles."""
    return nki.jit(lambda *tensors: output(function(*map(nl.load, tensors))))


def computed(function, *arrays, **options):
    return run(on_tiles(function), *arrays, **options)


def over(background, function, *arrays, **options):
    """``tile[...] = function(...)``, in a tile that held ``background``."""

    def assigned(tile, *tiles):
        tile[...] = function(*tiles)
        return tile

    return computed(assigned, background, *arrays, **options)


def refusal(function, *arrays, **options):
    return failure(on_tiles(function), *arrays, **options)


def same(actual, expected):
    __tracebackhide__ = True
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)
