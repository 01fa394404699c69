"""Interleaved timing. Each topic is a module with ``measure() -> Iterator[Figure]``."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    limit: float
    unit: str = "x"
    at_least: bool = False  # the limit is a floor, not a ceiling

    @property
    def holds(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit

    def __str__(self) -> str:
        target = f"{'>=' if self.at_least else '<='} {self.limit:g} {self.unit}"
        verdict = "ok  " if self.holds else "MISS"
        return f"{verdict} {self.value:8.2f} {self.unit:<3} {target:<12} {self.name}"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts from the peak of the parent process.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def ratio(
    work: Callable[[], object],
    baseline: Callable[[], object],
    rounds: int = 7,
    clock: Callable[[Callable[[], object]], float] = seconds,
) -> float:
    """The median of ``work / baseline`` over alternating runs, after one warm-up of each."""
    work()
    baseline()
    return statistics.median(clock(work) / clock(baseline) for _ in range(rounds))
