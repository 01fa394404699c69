"""The emulator's CPU time, with every check on, against the same tiles in hand-written NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import emulator_workloads as work
from benchmarks.harness import Figure, cpu_seconds, ratio
from pytest_nki.core.dtypes import dtype_named

cpu_ratio = partial(ratio, clock=cpu_seconds)


def measure() -> Iterator[Figure]:
    left, right = (work.random_array((2048, 2048), seed) for seed in (0, 1))
    emulated = partial(work.emulate, work.matmul_kernel, left, right)
    by_hand = partial(work.matmul_by_hand, left, right)
    np.testing.assert_allclose(emulated(), by_hand(), atol=1e-3)
    yield Figure("float32 matmul, 2048 cubed, against NumPy", cpu_ratio(emulated, by_hand), 1.2)

    for name, limit in ("bfloat16", 1.6), ("float16", 2):
        narrow = (each.astype(dtype_named(name)) for each in (left, right))
        slowdown = cpu_ratio(partial(work.emulate, work.matmul_kernel, *narrow), emulated)
        yield Figure(f"the matmul in {name}, against float32", slowdown, limit)

    source = work.random_array((work.ROWS, 3200))
    x, w = (each.astype(dtype_named("bfloat16")) for each in (source, left[:128, :128] / 8))
    emulated = partial(work.emulate, work.mixed_kernel, x, w, work.SMALL, lnc=2)
    by_hand = partial(work.mixed_by_hand, x, w, work.SMALL)
    np.testing.assert_array_equal(emulated(), by_hand())
    slowdown = cpu_ratio(emulated, by_hand, 31)
    yield Figure("eleven mixed instructions on 128x8 tiles at LNC 2, against NumPy", slowdown, 2.2)

    for name, kernel, plain in (
        ("five float32 instructions", work.short_kernel, work.short_by_hand),
        ("those five through nki.language", work.short_kernel_in_language, work.short_by_hand),
        ("an activation between two transfers", work.shortest_kernel, work.shortest_by_hand),
    ):
        emulated = partial(work.emulate, kernel, source, work.SMALL)
        by_hand = partial(plain, source, work.SMALL)
        np.testing.assert_array_equal(emulated(), by_hand())
        yield Figure(f"{name} on 128x8 tiles, against NumPy", cpu_ratio(emulated, by_hand, 31), 3)

    source = work.small_tiles_input(6000)
    emulated = partial(work.emulate, work.small_tiles_kernel, source)
    by_hand = partial(work.small_tiles_by_hand, source)
    np.testing.assert_array_equal(emulated(), by_hand())
    slowdown = cpu_ratio(emulated, by_hand, 31)
    yield Figure("copies, products and sums alone on 128x8 tiles, against NumPy", slowdown, 4)

    for width in work.SMALL, work.COLUMNS:
        unplaced = partial(
            work.emulate, work.short_kernel, work.random_array((128, 200 * width)), width
        )
        slowdown = cpu_ratio(partial(unplaced, True), unplaced, 15)
        yield Figure(f"128x{width} tiles with addresses, against the same without", slowdown, 1.5)
