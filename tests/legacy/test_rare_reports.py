"""One case for each report that no test of a feature meets."""

import numpy as np
import pytest

from tests.emulator.support import launch
from tests.legacy.support import nisa, nki, nl

X = np.ones((8, 8), np.float32)


def rows(count=8):
    return nl.arange(count)[:, None]


def columns(count=8):
    return nl.arange(count)[None, :]


def indices(*shape):
    return nl.zeros(shape or (8, 1), np.int32)


def cube():
    return nl.zeros((8, 2, 4), np.float32)


CASES = {
    "tile-shape": {
        "cannot be broadcast to (8, 3)": lambda x: nl.load(x).broadcast_to((8, 3)),
        "cannot be indexed with": lambda x: nl.arange(4)[0, 0],
        "nl.mgrid takes slices": lambda x: nl.mgrid[4, 4],
        "takes a 2-D tensor": lambda x: nl.load_transpose2d(x.reshape((2, 4, 8))),
        "cannot be indexed by a tile": lambda x: nl.load_transpose2d(x[indices(), columns()]),
        "cannot have a step of 0": lambda x: x[0:4:0, :],
        "more dimensions than the other indices": lambda x: x[indices(8, 1, 2), columns()],
        "no dimension can come before": lambda x: nl.load(x)[None],
        "an index tile has one column": lambda x: x[indices(8, 2), :],
    },
    "kernel-exception": {
        "an index cannot be assigned to": lambda x: rows().__setitem__(0, 1),
        "a mask cannot depend on the values": lambda x: rows() + indices() < 4,
        "a difference of indices cannot depend": lambda x: rows() - indices(),
        "iota cannot depend on a tile": lambda x: nisa.iota(rows() + indices(), np.int32),
    },
    "not-emulated": {
        "an index that adds two tiles": lambda x: rows() + indices() + indices(),
        "does not choose whole rows": lambda x: nl.atomic_rmw(
            x[indices(), indices()], nl.zeros((8, 1), np.float32), np.add
        ),
        "one of several free axes": lambda x: nisa.nc_transpose(
            cube(), mask=nl.arange(2)[None, :, None] < 1
        ),
        "numpy.cbrt on a tile": lambda x: np.cbrt(nl.load(x)),
        "except as a plain call": lambda x: np.add.accumulate(nl.load(x)),
        "a tile as the index of a view": lambda x: x[rows(9), columns()][indices(), columns()],
    },
    "unsupported-on-device": {
        "loop_reduce cannot reduce with": lambda x: nl.loop_reduce(nl.load(x), np.exp, [0]),
    },
}


@pytest.mark.parametrize(
    ("code", "words"), [(code, words) for code, cases in CASES.items() for words in cases]
)
def test_is_reported(code, words):
    found = launch(nki.jit(CASES[code][words]), X.copy()).diagnostics
    assert code in [each.code for each in found if words in each.message], found
