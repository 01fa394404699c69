"""A mismatch, joined to a trace of the launch that made it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_nki.artifacts.outputs import follow
from pytest_nki.backends.producer import Producer, Rerun
from pytest_nki.core.dtypes import Array, is_float
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.traces import Budget
from pytest_nki.regression.difference import Difference, measure


@dataclass(frozen=True)
class Case:
    difference: Difference
    producer: Producer
    rerun: Rerun
    budget: Budget
    shape: tuple[int, ...]  # of the compared array, which `difference` gives at least one axis

    @property
    def output(self) -> str:
        return self.producer.origin.output

    @cached_property
    def emulated(self) -> Array:
        """What the comparison would have been given, had the emulator run the launch."""
        found = self.compared_part(self.rerun.output, keep_type=False)
        if found is None:
            raise NkiSetupError(f"on the emulator the kernel has no such {self.output}")
        return found

    def compared_part(self, output: Array | None, *, keep_type: bool = True) -> Array | None:
        """The elements of another run's output that stand where the compared ones do."""
        if output is None or output.shape != self.producer.output.shape:
            return None
        actual = self.difference.actual
        dtype = output.dtype if keep_type and is_float(output.dtype) else actual.dtype
        part = follow(
            self.producer.origin, output, np.broadcast_to(np.zeros((), dtype), self.shape)
        )
        return None if part is None else np.atleast_1d(part)

    def in_output(self, mask: Array) -> Array:
        """A mask of the compared array, as one of the launch's output."""
        marked = np.zeros(self.producer.output.shape, bool)
        origin = self.producer.origin
        view = np.ndarray(self.shape, bool, marked, origin.offset, origin.strides)
        np.copyto(view, True, where=mask.reshape(self.shape))
        return marked

    def judged(self, values: Array) -> Difference | None:
        """How other values fail the same comparison, or None if they pass it."""
        expected, limits = self.difference.expected, self.difference.limits
        if limits.holds(values, expected):
            return None
        return measure(values, expected, limits, self.difference.spread)
