"""Areas, and the shadow of a tile, against a plain array with one cell for each byte."""

import random

import numpy as np

from pytest_nki.emulator.dtypes import float16, float32, uint8
from pytest_nki.emulator.memory import areas
from pytest_nki.emulator.memory.forms import whole_form
from pytest_nki.emulator.memory.layout import flat_addresses
from pytest_nki.emulator.memory.shadow import MARK, marked, marks_of
from pytest_nki.emulator.memory.storage import SBUF, Label, Storage
from pytest_nki.emulator.memory.view import View

LABEL = Label("", (6, 24), uint8, SBUF, None, 24)
TILE = View.of(Storage(LABEL, 1, np.zeros((6, 24), np.uint8), 0), whole_form(LABEL))


def random_access(rng):
    """A view, a selector, and the bytes of each element. Some views are reversed or diagonal."""
    while True:
        dtype = rng.choice([uint8, float16, float32, float32])
        row = 24 // dtype.itemsize
        shape = rng.choice([1, 2, 3, 6]), rng.randint(1, 3), rng.randint(1, 3)
        strides = (
            rng.choice([row] * 6 + [0, row + 1]),
            rng.choice([0, 2, 3]),
            rng.choice([1, 1, -1]),
        )
        offset = rng.randrange(6 * row)
        elements = flat_addresses(offset, shape, strides)
        if elements.min() >= 0 and elements.max() < 6 * row:
            break
    picked = np.array([rng.random() < 0.7 for _ in range(elements.size)]).reshape(shape)
    selector = rng.choice([None, None, None, picked, picked[:, 0, 0]])
    if selector is not None and not selector.any():
        selector = None
    cells = elements[..., None] * dtype.itemsize + np.arange(dtype.itemsize)
    view = TILE.derive(offset, shape, strides, dtype, None)
    return view, selector, cells if selector is None else cells[selector]


def as_set(area):
    cells = [
        partition * 24 + byte
        for rows, columns in area
        for partition in range(6)
        for byte in range(24)
        if rows >> partition & 1 and columns >> byte & 1
    ]
    assert len(cells) == len(set(cells))
    return set(cells)


def test_areas_are_sets_of_bytes():
    rng = random.Random(0)
    for _ in range(60):
        area, model = (), set()
        for _ in range(8):
            view, selector, cells = random_access(rng)
            other, cells = areas.area_of(view, selector), set(cells.ravel().tolist())
            assert as_set(other) == cells
            assert as_set(areas.intersection(area, other)) == model & cells
            assert areas.covers(area, other) == (cells <= model)
            if rng.random() < 0.7:
                area, model = areas.union(area, other), model | cells
            else:
                area, model = areas.difference(area, other), model - cells
            assert as_set(area) == model


def test_a_tiles_shadow_agrees_with_a_mark_for_each_byte():
    rng = random.Random(1)
    for _ in range(100):
        shadow, model = 1, np.ones(6 * 24, MARK)
        for _ in range(20):
            view, selector, cells = random_access(rng)
            if rng.random() < 0.4:
                found = np.broadcast_to(marks_of(shadow, view, selector), cells.shape[:-1])
                np.testing.assert_array_equal(found, model[cells].max(axis=-1))
                continue
            mark = rng.choice([0, 0, 0, 0, 3])
            model[cells] = mark
            as_array = np.full(cells.shape[:-1], mark, MARK)
            shadow = marked(shadow, view, selector, as_array if rng.random() < 0.2 else mark)
