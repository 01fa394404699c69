"""What an estimate adds to a launch, and how that grows with the instructions."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import emulator_workloads as work
from benchmarks.harness import Figure
from pytest_nki.core.device import DEVICES
from pytest_nki.core.dtypes import Array
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch
from pytest_nki.emulator.analysis import timeline
from pytest_nki.emulator.execute import execute
from pytest_nki.emulator.state.run import Run


def _seconds(kernel: Callable[..., Any], *args: Array) -> tuple[float, float]:
    """The CPU time of a benchmark's estimate, and of a plain launch."""
    spent, cost_of = [], timeline.cost_of

    def timed(run: Run) -> object:
        start = time.process_time()
        report = cost_of(run)
        spent.append(time.process_time() - start)
        return report

    with mock.patch.object(timeline, "cost_of", timed):
        execute(Launch(Kernel(kernel), args, {}, DEVICES["trn2"], Path, mode="benchmark"))
    start = time.process_time()
    work.emulate(kernel, *args)
    return spent[0], time.process_time() - start


def _added(kernel: Callable[..., Any], *args: Array) -> float:
    rounds = [_seconds(kernel, *args) for _ in range(8)][1:]
    return statistics.median(estimate / launch for estimate, launch in rounds)


def measure() -> Iterator[Figure]:
    left, right = (work.random_array((2048, 2048), seed) for seed in (0, 1))
    added = _added(work.matmul_kernel, left, right)
    yield Figure("the estimate of the matmul, against its launch", added, 0.5)

    short, long = (work.small_tiles_input(instructions) for instructions in (6000, 60_000))
    added = _added(work.small_tiles_kernel, short)
    yield Figure("the estimate of 6,000 instructions on 128x8 tiles, likewise", added, 0.5)

    growth = statistics.median(
        _seconds(work.small_tiles_kernel, long)[0]
        / sum(_seconds(work.small_tiles_kernel, short)[0] for _ in range(10))
        for _ in range(3)
    )
    yield Figure("the estimate of an instruction, at ten times as many", growth, 1.3)
