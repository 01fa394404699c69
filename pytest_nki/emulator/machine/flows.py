"""Flows: which input elements each element of a step's result depends on.

``forward`` carries marks of garbage along with the values. It is called only where there are
some, so a step without garbage costs its arithmetic alone. ``backward`` serves the analysis of a
trace, and asks which inputs some elements of the result came from.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.sanitizers.definedness import (
    Undefined,
    contracted,
    either,
    multiplied,
    reduced,
    scanned,
    selected,
)
from pytest_nki.emulator.state.run import current_core

Function = Callable[..., Any]
Marked = tuple[Any, Undefined]  # values, and the marks of those that are garbage
Shapes = Sequence[tuple[int, ...]]
Known = Sequence[Any]  # the inputs that are conditions or positions, and None for the others
Masks = Sequence[Array | None]


class Flow:
    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        """The step's result. Its marks need only broadcast to it."""
        raise NotImplementedError

    def backward(self, function: Function, shapes: Shapes, known: Known, wanted: Array) -> Masks:
        """A mask for each input. Unless a flow knows better, inputs that fit are element-wise."""
        return [merged_to(wanted, shape) for shape in shapes]


def _having_hidden(values: Any, plain: Array) -> Any:
    """Put on the tape a result in which a zero hid garbage, since a playback cannot redo that."""
    core = current_core()
    if core.run.recorder and not np.isfinite(plain).all():
        core.run.recorder.hid_garbage(core, values)
    return values


def merged_to(mask: Array, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from ``shape``. If there can have been none, every element is marked."""
    extra = mask.ndim - len(shape)
    if mask.shape == shape:
        return mask
    if extra < 0 or any(size not in (1, mask.shape[extra + at]) for at, size in enumerate(shape)):
        return np.broadcast_to(mask.any(), shape)
    axes = (*range(extra), *(extra + at for at, size in enumerate(shape) if size == 1))
    return np.asarray(mask.any(axis=axes)).reshape(shape)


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
        return _having_hidden(np.where(hidden, values.dtype.type(0), values), values), undefined


class Select(Flow):
    """The first input chooses between the second and the third."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        chosen = selected(np.asarray(inputs[0] != 0), marks[1], marks[2])
        return function(*inputs), either(marks[0], chosen)

    def backward(self, function: Function, shapes: Shapes, known: Known, wanted: Array) -> Masks:
        chosen = np.asarray(known[0] != 0)
        masks = wanted, wanted & chosen, wanted & ~chosen
        return [merged_to(mask, shape) for mask, shape in zip(masks, shapes, strict=True)]


class Move(Flow):
    """The function only rearranges its first input, so it can rearrange anything else alike.

    A second input holds an index for each element of the result.
    """

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        taken = None if marks[0] is None else function(marks[0], *inputs[1:])
        return function(*inputs), either(None, taken, *marks[1:])

    def backward(self, function: Function, shapes: Shapes, known: Known, wanted: Array) -> Masks:
        mask = np.zeros(shapes[0], bool)
        moved = function(mask, *known[1:])
        if moved.base is mask and moved.flags.writeable:
            np.copyto(moved, True, where=wanted)
        else:
            # Counted from 1, since the function may pad with zeros.
            numbers = np.arange(1, mask.size + 1, dtype=np.int32).reshape(mask.shape)
            sources = function(numbers, *known[1:])[wanted]
            mask.reshape(-1)[sources[sources > 0] - 1] = True
        return [mask, *(merged_to(wanted, shape) for shape in shapes[1:])]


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
            plain = values.copy()
            values[has_zero] = undefined[has_zero] = 0
            _having_hidden(values, plain)
        return values, undefined

    def backward(self, function: Function, shapes: Shapes, known: Known, wanted: Array) -> Masks:
        return [np.broadcast_to(wanted.reshape(*shapes[0][:-1], 1), shapes[0])]


class Scan(Flow):
    """Each element comes from those up to it in the first input, and from a starting column."""

    def forward(
        self, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
    ) -> Marked:
        return function(*inputs), either(scanned(marks[0]), marks[1])

    def backward(self, function: Function, shapes: Shapes, known: Known, wanted: Array) -> Masks:
        so_far = np.logical_or.accumulate(wanted[..., ::-1], axis=-1)[..., ::-1]
        return [merged_to(so_far, shape) for shape in shapes]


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
            values = _having_hidden(np.where(undefined != 0, values, function(*cleared)), values)
        return values, undefined

    def backward(self, function: Function, shapes: Shapes, known: Known, wanted: Array) -> Masks:
        left, right = shapes
        return [np.broadcast_to(wanted.any(1), left), np.broadcast_to(wanted.any(0), right)]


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

    def backward(self, function: Function, shapes: Shapes, known: Known, wanted: Array) -> Masks:
        rows = wanted.reshape(len(wanted), -1).any(axis=1)
        return [
            np.broadcast_to(rows.reshape(-1, *[1] * (len(shape) - 1)), shape)
            if not self.across_partitions and shape[:1] == rows.shape
            else np.ones(shape, bool)
            for shape in shapes
        ]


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
# A routine tells these two by identity. They stand for memory, not for arithmetic.
READ = Flow()
WRITE = Flow()
