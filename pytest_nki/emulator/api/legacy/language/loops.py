"""Loops. They run in order, so the compiler's directives change nothing."""

from typing import Any

from pytest_nki.emulator.api.legacy.parallel_loops import ParallelRange
from pytest_nki.emulator.rules.values import whole_number

__all__ = ["affine_range", "sequential_range", "static_range"]


def static_range(*bounds: Any, **directives: Any) -> range:
    return range(*(whole_number(each, "each bound of a loop") for each in bounds))


sequential_range = static_range


def affine_range(*bounds: Any, **directives: Any) -> ParallelRange:
    return ParallelRange(static_range(*bounds))
