"""Flows: which input elements each element of a step's result depends on.

``forward`` carries marks of garbage along with the values. It is called only where there are
some, so a step without garbage costs its arithmetic alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_nki.emulator.sanitizers.definedness import (
    Undefined,
    contracted,
    either,
    multiplied,
    reduced,
    scanned,
    selected,
)

Function = Callable[..., Any]
Marked = tuple[Any, Undefined]  # values, and the marks of those that are garbage


class Flow:
    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        """The step's result. Its marks need only broadcast to it."""
        raise NotImplementedError


class Elementwise(Flow):
    """Each element comes from the same element of every input. Inputs broadcast."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        return function(*inputs), either(None, *marks)


class Product(Elementwise):
    """Element-wise, but a written zero decides the result alone: a product, or an `and`."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        values = function(*inputs)
        undefined = multiplied(inputs[0], marks[0], inputs[1], marks[1])
        assert undefined is not None
        # The garbage that a zero hides may have become inf or NaN on its way here.
        hidden = (either(marks[0], marks[1]) != 0) & (undefined == 0)
        return np.where(hidden, values.dtype.type(0), values), undefined


class Select(Flow):
    """The first input chooses between the second and the third."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        chosen = selected(np.asarray(inputs[0] != 0), marks[1], marks[2])
        return function(*inputs), either(marks[0], chosen)


class Move(Flow):
    """The function only rearranges its first input, so it can rearrange anything else alike.

    A second input holds an index for each element of the result.
    """

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        taken = None if marks[0] is None else function(marks[0], *inputs[1:])
        return function(*inputs), either(None, taken, *marks[1:])


@dataclass(frozen=True)
class Reduce(Flow):
    """Each element comes from all of the input's last axis."""

    zero_decides: bool = False

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        values, undefined = function(*inputs), reduced(marks[0], keepdims=False)
        assert undefined is not None
        if self.zero_decides:
            has_zero = ((inputs[0] == 0) & (marks[0] == 0)).any(axis=-1)
            values[has_zero] = undefined[has_zero] = 0
        return values, undefined


class Scan(Flow):
    """Each element comes from those up to it in the first input, and from a starting column."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        return function(*inputs), either(scanned(marks[0]), marks[1])


class Contract(Flow):
    """``left.T @ right``. A written zero hides the garbage that it multiplies."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        values = function(*inputs)
        undefined = contracted(inputs[0], marks[0], inputs[1], marks[1])
        if not np.isfinite(values).all():  # Hidden garbage must not surface as NaN.
            cleared = (
                each if its_marks is None else np.where(its_marks, each.dtype.type(0), each)
                for each, its_marks in zip(inputs, marks, strict=True)
            )
            values = np.where(undefined != 0, values, function(*cleared))
        return values, undefined


@dataclass(frozen=True)
class Opaque(Flow):
    """Each element may come from anything in its partition, or ``across_partitions`` anywhere.

    ``spread(inputs, marks, result)`` gives the result's marks, where they can be narrower.
    """

    spread: Callable[[Sequence[Any], Sequence[Undefined], Any], Undefined] | None = None
    across_partitions: bool = False

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        values = function(*inputs)
        if self.spread is not None:
            return values, self.spread(inputs, marks, values)
        axis = None if self.across_partitions else -1
        return values, either(None, *(reduced(each, axis) for each in marks))


class Inspect(Flow):
    """A check or an effect. Where there is garbage, the function also gets ``undefined=``."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        return function(*inputs, undefined=either(None, *marks)), None


class Unmarked(Flow):
    """The result only serves a check, so it carries no marks."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        return function(*inputs), None


class Source(Flow):
    """The values come from outside the tensors, and the function gives their marks too."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        marked: Marked = function(*inputs)
        return marked


ELEMENTWISE = Elementwise()
PRODUCT = Product()
SELECT = Select()
MOVE = Move()
SCAN = Scan()
CONTRACT = Contract()
OPAQUE = Opaque()
INSPECT = Inspect()
EFFECT = Inspect()  # it must happen even where the arithmetic is skipped
UNMARKED = Unmarked()
SOURCE = Source()
# The executor tells these two by identity. They stand for memory, not for arithmetic.
READ = Flow()
WRITE = Flow()
