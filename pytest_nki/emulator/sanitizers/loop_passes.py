"""Every pass of a dynamic loop must issue the same instructions.

The compiler runs the Python of a body once, and the device repeats the result. The emulator runs
that Python on every pass, so a Python counter or flag would work here and nowhere else. The first
two passes are compared. Source: the guide NKI Dynamic Loops.
"""

from collections.abc import Hashable
from enum import Enum
from numbers import Number
from typing import Any

from pytest_nki.emulator.arithmetic.operators import operator_of
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.sanitizers.lockstep import check_trips, note_loop
from pytest_nki.emulator.sanitizers.loop_edges import LoopEdges, is_being_traced
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Call, Core
from pytest_nki.emulator.state.sites import Site

_HELP = (
    "keep what changes in a tile or a register, and index with the loop's own register; "
    "or unroll the loop, with range"
)


class _Pass:
    """Observes the instructions of one pass."""

    def __init__(self) -> None:
        self.issued: dict[Hashable, Site] = {}
        self.is_complete = True

    def before(self, core: Core, call: Call) -> None:
        site, instruction, *arguments = call
        self.issued[site, instruction, _compiled(arguments)] = site

    def after(self, core: Core, plan: Any, values: list[Any]) -> None:
        pass


class LoopPasses:
    """One run of a dynamic loop."""

    def __init__(self, core: Core, body_is_function: bool = False) -> None:
        self._core = core
        self._site = core.here()
        self._outside = next((each for each in core.observers if isinstance(each, _Pass)), None)
        self._recorded: list[_Pass] = []
        self._passes = self._trips = 0
        self._edges = LoopEdges(core, self._site, body_is_function)
        if is_being_traced(core):
            note_loop(core, self._site)

    def begin_pass(self) -> None:
        core = self._core
        self._edges.begin_pass(core)
        self._passes += 1
        self._trips += not core.rehearsing
        if self._passes <= 2:
            self._recorded.append(_Pass())
            self._observe(self._recorded[-1])
        elif self._passes == 3:
            self._observe(None)

    def _observe(self, recording: _Pass | None) -> None:
        """Only the innermost loop records."""
        others = tuple(each for each in self._core.observers if not isinstance(each, _Pass))
        self._core.observers = others if recording is None else (*others, recording)

    def finish(self) -> None:
        """The loop has come to its end, and was not left by an error or a ``break``."""
        if self._passes >= 2:
            self._compare()
        check_trips(self._core, self._site, self._trips)

    def leave(self) -> None:
        self._edges.leave(self._core)
        outside = self._outside
        self._observe(outside)
        if outside is not None:
            if self._recorded and self._recorded[0].is_complete:
                outside.issued |= self._recorded[0].issued
            else:  # A `while` on a register that runs no times does not show its body.
                outside.is_complete = False

    def _compare(self) -> None:
        first, second = self._recorded
        if not (first.is_complete and second.is_complete):
            return
        changed = [site for key, site in second.issued.items() if key not in first.issued]
        dropped = [site for key, site in first.issued.items() if key not in second.issued]
        if changed or dropped:
            # Repeating a first pass's extra work can be harmless, as with a cache filled on demand.
            report(
                "unsupported-on-device",
                f"Python {'changes' if changed else 'drops'} this instruction after the first pass "
                "of a dynamic loop, but the device repeats the first pass",
                _HELP,
                notes=[f"the loop is at {self._site}"],
                severity="error" if changed else "warning",
                site=(changed or dropped)[0],
            )


def _compiled(operand: Any) -> Hashable:
    """What the compiler fixes of an operand. Names and explicit addresses may well rotate."""
    if isinstance(operand, View):
        label, dynamic = operand.storage.label, operand.dynamic
        index = dynamic and _compiled(dynamic.chosen_by)
        return label.site or label.name, operand.offset, operand.shape, operand.strides, index
    if isinstance(operand, (tuple, list)):
        return tuple(map(_compiled, operand))
    if isinstance(operand, (Number, Enum)):
        return repr(operand)
    return operator_of(operand)
