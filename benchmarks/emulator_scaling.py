"""How the emulator's time and memory grow with the size of a kernel."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks import emulator_workloads as work
from benchmarks.harness import Figure, peak_bytes, ratio

_ALLOWANCE_BYTES = 150 * 10**6


def _share_of_budget(workload: str) -> float:
    """The peak of a fresh process, over three times the kernel's tensors plus the allowance."""
    if workload == "matmul":
        inputs = [work.random_array((2048, 2048), seed) for seed in (0, 1)]
        output = work.emulate(work.matmul_kernel, *inputs)
    else:
        inputs = [work.random_array((work.ROWS, work.SMALL))]
        output = work.emulate(work.long_kernel, *inputs)
    tensor_bytes: int = sum(each.nbytes for each in (*inputs, output))
    return peak_bytes() / (3 * tensor_bytes + _ALLOWANCE_BYTES)


def measure() -> Iterator[Figure]:
    short, long = (
        partial(work.emulate, work.small_tiles_kernel, work.small_tiles_input(instructions))
        for instructions in (6000, 60_000)
    )
    growth = ratio(long, lambda: [short() for _ in range(10)])
    yield Figure("the cost of an instruction, at ten times as many", growth, 1.2)

    for workload in "matmul", "kernel of 500,000 tiles":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            share = fresh.submit(_share_of_budget, workload).result()
        yield Figure(f"peak memory of the {workload}, against 3x its tensors + 150 MB", share, 1)
