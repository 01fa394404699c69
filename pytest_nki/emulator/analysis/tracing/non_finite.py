"""Finds where a NaN or an infinity entered the way to some elements."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array, is_float
from pytest_nki.core.traces import Budget, NonFinite
from pytest_nki.emulator.analysis.tracing.playback import Playback, Results
from pytest_nki.emulator.analysis.tracing.provenance import feeders
from pytest_nki.emulator.analysis.tracing.tape import Bits, Place, Tape
from pytest_nki.emulator.arithmetic.casts import to_float32
from pytest_nki.emulator.machine.plans import Value
from pytest_nki.emulator.memory.storage import SHARED_HBM


@dataclass
class _Write:
    """A write that left a NaN or an infinity."""

    masks: dict[str, Bits]  # by how the value prints
    is_inherited: bool  # an operand had one already
    argument: str
    is_constant: bool
    overflowed: str


class _Search(Playback):
    def __init__(self, tape: Tape, budget: Budget, only: Collection[int]) -> None:
        super().__init__(tape, budget, only)
        self.writes: dict[tuple[int, Value], _Write] = {}
        self._spoilt_reads: list[Place] = []

    def before_writes(self, number: int, results: Results) -> None:
        event = self.tape.events[number]
        self._spoilt_reads = [each for each in event.reads() if not _is_finite(self.read(each))]

    def note(self, number: int, results: Results) -> None:
        event = self.tape.events[number]
        for at, place in event.writes():
            if _is_finite(values := self.read(place)):
                continue
            values = to_float32(values)
            masks = {"nan": np.isnan(values), "inf": values == np.inf, "-inf": values == -np.inf}
            labels = [self.tape.labels[each.slot] for each in self._spoilt_reads]
            self.writes[number, at] = _Write(
                {name: Bits.of(mask) for name, mask in masks.items() if mask.any()},
                bool(labels),
                next(
                    (each.name for each in labels if each.buffer is SHARED_HBM and not each.site),
                    "",
                ),
                not all(map(_is_finite, event.recipe.constants.values())),
                place.operand.dtype.name if _is_finite(results[at]) else "",
            )
            self.bytes_held += values.size // 2


def first_non_finite(
    tape: Tape, output: Place, mask: Array, budget: Budget, *, reached_output: bool
) -> list[NonFinite]:
    """The first of any kind, and then the first NaN if that came later.

    Unless they ``reached_output``, only those count that an instruction made of finite operands:
    a mask's fill of minus infinity is no fault.
    """
    search = _Search(tape, budget, feeders(tape, [(output, mask)], budget))
    for number, results in search:
        search.note(number, results)
    first: dict[bool, NonFinite] = {}  # by whether it is a NaN

    def follow(number: int, at: Value, wanted: Array) -> Array | None:
        write, spoilt = search.writes.get((number, at)), np.zeros((), bool)
        for value, bits in write.masks.items() if write else ():
            assert write is not None
            found = bits.mask() & wanted
            spoilt = spoilt | found
            is_news = reached_output or not (write.is_inherited or write.is_constant)
            if is_news and found.any() and tape.events[number].instruction:
                index = np.unravel_index(found.argmax(), found.shape)
                # The walk goes backwards, so each is earlier than the last.
                first[value == "nan"] = NonFinite(
                    value,
                    list(map(int, index)),
                    tape.facts(number, at),
                    write.argument,
                    write.is_constant and not write.is_inherited,
                    write.overflowed,
                )
        if not reached_output:
            return wanted
        return spoilt if spoilt.any() else None

    if search.writes:
        feeders(tape, [(output, mask)], budget, follow)
    found = sorted(first.values(), key=lambda each: (each.step.number, each.value != "nan"))
    return found[:1] if found and found[0].value == "nan" else found


def _is_finite(values: object) -> bool:
    if not isinstance(values, np.ndarray | np.generic) or not is_float(values.dtype):
        return True
    return bool(np.isfinite(to_float32(np.asarray(values))).all())
