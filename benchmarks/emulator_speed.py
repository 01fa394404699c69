"""The emulator, with every check on, against the same tiles in hand-written NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import emulator_workloads as work
from benchmarks.harness import Figure, ratio
from pytest_nki.core.dtypes import dtype_named


def measure() -> Iterator[Figure]:
    left, right = (work.random_array((2048, 2048), seed) for seed in (0, 1))
    emulated = partial(work.emulate, work.matmul_kernel, left, right)
    by_hand = partial(work.matmul_by_hand, left, right)
    np.testing.assert_allclose(emulated(), by_hand(), atol=1e-3)
    yield Figure("float32 matmul, 2048 cubed, against NumPy", ratio(emulated, by_hand), 1.3)

    for name, limit in ("bfloat16", 1.6), ("float16", 2):
        narrow = (each.astype(dtype_named(name)) for each in (left, right))
        slowdown = ratio(partial(work.emulate, work.matmul_kernel, *narrow), emulated)
        yield Figure(f"the matmul in {name}, against float32", slowdown, limit)

    source = work.small_tiles_input(6000)
    emulated = partial(work.emulate, work.small_tiles_kernel, source)
    by_hand = partial(work.small_tiles_by_hand, source)
    np.testing.assert_array_equal(emulated(), by_hand())
    yield Figure(
        "6,000 instructions on 128x8 tiles, against NumPy", ratio(emulated, by_hand, 31), 4
    )
