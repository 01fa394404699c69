"""``Trace`` and ``Step``: what ``nki_trace`` returns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_nki.backends.caller import Caller
from pytest_nki.backends.divergence_text import describe_divergence, describe_step
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import setup_error
from pytest_nki.core.estimate import Estimate
from pytest_nki.core.launch import LaunchResult
from pytest_nki.core.nesting import map_leaves, named_leaves
from pytest_nki.core.text import did_you_mean, plural, printable
from pytest_nki.core.torch_tensors import is_torch_tensor, to_torch
from pytest_nki.core.traces import Budget, StepFacts

if TYPE_CHECKING:
    from pytest_nki.emulator.analysis.tracing.recording import Recording

_STEPS_AT_ONCE = 512  # whose values one playback fetches


def trace_of(
    caller: Caller, kernel: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> "Trace":
    __tracebackhide__ = True
    device = replace(caller.device, backend="emulator")
    return Trace(caller.launch(kernel, args, kwargs, "benchmark", device=device, trace=Budget()))


class Step:
    """One execution of one instruction."""

    def __init__(self, facts: StepFacts, values: Callable[[], Array], text: str = "") -> None:
        self.instruction: str = facts.instruction
        self.location: SourceLine = facts.location
        self.core: int = facts.core
        self._facts, self._values, self._text = facts, values, text

    @cached_property
    def values(self) -> Array:
        """What it wrote, in the shape of its destination."""
        return self._values()

    def __repr__(self) -> str:
        return printable(self._text or describe_step(self._facts))


class _Steps(list[Step]):
    def __repr__(self) -> str:
        by_line: dict[SourceLine, list[Step]] = {}
        for step in self:
            by_line.setdefault(step.location, []).append(step)
        rows = [
            (str(line), f"{len(steps):,}x", line.text.strip() or steps[0].instruction)
            for line, steps in by_line.items()
        ]
        widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
        lines = [f"  {at:<{widths[0]}}  {count:>{widths[1]}}  {text}" for at, count, text in rows]
        heading = f"{plural(len(self), 'step')} on {plural(len(rows), 'line')}, the last first"
        return printable("\n".join([heading, *lines]))


class Trace:
    """One launch on the emulator, with where each of its values came from."""

    def __init__(self, result: LaunchResult) -> None:
        self.outputs: Any = result.outputs
        self.estimate: Estimate | None = result.cost.estimate if result.cost else None
        self._recording: Recording = result.recording

    @cached_property
    def unrounded(self) -> Any:
        """The outputs, had no float been rounded to a narrow type. Floats are float32."""
        arrays = self._recording.unrounded().outputs[0]
        names = (name for name, _ in named_leaves(self.outputs, "output"))

        def exchanged(leaf: Any) -> Any:
            array = arrays.get(next(names))
            if array is None:
                return leaf
            return to_torch(array) if is_torch_tensor(leaf) else array

        return map_leaves(self.outputs, exchanged)

    def values(self, name: str) -> list[Array]:
        """What the tiles bound to that variable held after each write, in order."""
        __tracebackhide__ = True
        found = self._recording.values(name) if isinstance(name, str) else []
        if not found:
            known = self._recording.variables()
            raise setup_error(
                "bad-argument",
                f"nothing was written to a tile in a variable {name!r:.60}"
                + did_you_mean(str(name), known),
                f"the variables that hold such tiles are {', '.join(known)}" if known else "",
            )
        return found

    def why(self, index: Any, output: int = 0) -> list[Step]:
        """The steps that fed that element of that output, and no others, the last first."""
        __tracebackhide__ = True
        shapes = list(self._recording.output_shapes().items())
        if not isinstance(output, int | np.integer) or not -len(shapes) <= output < len(shapes):
            message = f"there is no output {output!r:.40}: the launch has {len(shapes)}"
            raise setup_error("bad-argument", message)
        name, shape = shapes[output]
        mask = np.zeros(shape, bool)
        try:
            mask[tuple(index) if isinstance(index, list) else index] = True
        except (IndexError, TypeError, ValueError) as error:
            message = f"{index!r:.60} is no index of {name}, whose shape is {shape}: {error}"
            raise setup_error("bad-argument", message) from None
        facts = self._recording.why(name, mask)
        batches = _Batches(self._recording, facts)
        return _Steps(Step(each, partial(batches.values_of, at)) for at, each in enumerate(facts))

    def first_divergence(self, good: "Trace") -> Step | None:
        """The earliest step, on the way to outputs that differ, whose values ``good`` lacks."""
        __tracebackhide__ = True
        if not isinstance(good, Trace):
            raise setup_error(
                "bad-argument",
                f"first_divergence takes a Trace, not a {type(good).__name__}",
                "pass nki_trace(good_kernel, ...) of the same inputs",
            )
        found = self._recording.divergence(good._recording)
        if found is None:
            return None
        text = "\n".join(describe_divergence(found, "the good run"))
        return Step(found.step, lambda: found.values, text)


class _Batches:
    """Values come from playing the launch again, so each playback serves many steps."""

    def __init__(self, recording: "Recording", steps: Sequence[StepFacts]) -> None:
        self._recording, self._steps = recording, steps
        self._start, self._values = -1, list[Array]()

    def values_of(self, position: int) -> Array:
        start = position - position % _STEPS_AT_ONCE
        if start != self._start:
            some = self._steps[start : start + _STEPS_AT_ONCE]
            self._values = self._recording.written_by([(each.number, each.write) for each in some])
            self._start = start
        return self._values[position - start]
