"""The lazy shadow against a plain array with one mark for each byte."""

import random

import numpy as np

from pytest_nki.emulator.memory.layout import layout_of
from pytest_nki.emulator.memory.shadow import MARK, Marks


def random_box(rng):
    """A box in a storage of 8 rows of 16 bytes, and the bytes of each of its elements."""
    itemsize = rng.choice([1, 2, 4, 4, 4, 4])
    width = 16 // itemsize
    top, left = rng.choice([0, 4]), rng.choice([0, width // 2])
    shape = (rng.choice([4, 8 - top]), rng.choice([1, width // 2, width - left]))
    cells = np.arange(128).reshape(8, width, itemsize)
    box = (top * width + left, layout_of(shape, (width, 1), itemsize))
    return box, cells[top : top + shape[0], left : left + shape[1]]


def test_marks_agree_with_a_mark_for_each_byte():
    rng = random.Random(0)
    collapsed = 0
    for _ in range(300):
        shadow, model = Marks(128, 1), np.ones(128, MARK)
        for _ in range(14):
            box, cells = random_box(rng)
            selector = np.array([0, 2]) if rng.random() < 0.15 else None
            cells = cells if selector is None else cells[selector]
            if rng.random() < 0.3:
                found = np.broadcast_to(shadow.get(box, selector), cells.shape[:-1])
                np.testing.assert_array_equal(found, model[cells].max(axis=-1))
                continue
            marks = rng.choice([0, 0, 0, 0, 0, 3, (cells[..., 0] % 3).astype(MARK)])
            model[cells] = np.asarray(marks)[..., None]
            after = shadow.put(box, selector, marks)
            if isinstance(after, int):
                assert (model == after).all()
                collapsed += 1
                break
    assert collapsed > 20
