"""Access patterns: ``ap``, ``vector_select`` and ``indirect``.

Source of the rules: the guide NKI Access Patterns, and these methods of ``NkiTensor``.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pytest_nki.core.releases import RUN_TIME_PATTERNS
from pytest_nki.emulator.api.views.remembered import spelling_of, spells
from pytest_nki.emulator.api.views.reshaping import checked_axis, is_contiguous, unusable
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.machine.addressing import (
    ColumnOffsets,
    ScalarOffset,
    VectorOffset,
    check_index_tile,
)
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.memory.layout import Shape, reach
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.view import Addressing, V, View
from pytest_nki.emulator.rules.values import checked_shape, checked_type, whole_number
from pytest_nki.emulator.state.findings import not_emulated, refuse, rule, rule_or_refusal, warn
from pytest_nki.emulator.state.versions import may_use

_UNKNOWN = None, 0, 0  # no form, at no offset


def ap(
    self: V,
    pattern: Sequence[Sequence[int]],
    offset: int | None = None,
    scalar_offset: Any = None,
    vector_offset: Any = None,
    indirect_dim: int = 0,
    dtype: object = None,
) -> V:
    __tracebackhide__ = True
    spelling = None
    if scalar_offset is vector_offset is dtype is None and (offset is None or type(offset) is int):
        spelling, start = spelling_of(pattern), self.offset + (offset or 0)
        known, first, stop = self.form.derived.get(spelling, _UNKNOWN)
        if first <= start < stop and self.array is not None:
            return self.in_form(known, start)
    shape, strides = _parsed(pattern)
    form, start = self.form, self.offset
    new_type = form.dtype if dtype is None else checked_type(dtype)
    if new_type is not form.dtype:
        start, misaligned = divmod(start * form.itemsize, new_type.itemsize)
        if misaligned or (form.on_chip and form.home.row_bytes % new_type.itemsize):
            refuse("tile-shape", f"{self!r} does not divide into aligned {new_type} elements")
    if offset is not None:
        start += offset if type(offset) is int else whole_number(offset, "the offset of .ap")
    if form.on_chip:
        if len(shape) == 1:
            shape, strides = (*shape, 1), (*strides, 1)
        row = form.home.row_bytes // form.itemsize
        if strides[0] != row and shape[0] > 1 and new_type is form.dtype:
            spelling = None  # A finding must be reported at every use.
            strides = _with_partition_step(self, strides, row)
    dynamic: Addressing | None = None
    if scalar_offset is not None or vector_offset is not None:
        if scalar_offset is not None and vector_offset is not None:
            refuse("tile-shape", "an access pattern takes scalar_offset or vector_offset, not both")
        axis = checked_axis(self, indirect_dim or 0, ".ap")
        step, limit = self.strides[axis] * self.dtype.itemsize, _steps_along(self, axis)
        if scalar_offset is not None:
            dynamic = ScalarOffset.checked(scalar_offset, step, limit)
        else:
            if axis != 0:
                rule("tile-shape", f"vector_offset needs indirect_dim=0, but it is {axis}")
            dynamic = VectorOffset.checked(self, vector_offset, shape[0], step, limit)
    view = _bounded(self, start, shape, strides, new_type, dynamic)
    if view.array is not None and (spelling in form.derived or spells(spelling, pattern)):
        form.derived[spelling] = view.form, *_offsets_of_its_form(view)
    return view


def with_layout(
    tensor: V,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    offset: int | None = None,
    dtype: object = None,
) -> V:
    return _bounded(
        tensor,
        tensor.offset if offset is None else offset,
        tensor.shape if shape is None else checked_shape(shape),
        tensor.strides if strides is None else tuple(strides),
        tensor.dtype if dtype is None else checked_type(dtype),
        tensor.dynamic,
    )


def vector_select(self: V, dim: int, vector_offset: View) -> V:
    if dim != 0:
        refuse("tile-shape", f"vector_select works on dimension 0, not {dim}")
    if self.on_chip:
        refuse("wrong-buffer", f"vector_select works on HBM tensors, not on {self!r}")
    _check_direct(self)
    check_index_tile(vector_offset, "vector_offset")
    rows = vector_offset.shape[0]
    step = self.strides[0] * self.dtype.itemsize
    dynamic = VectorOffset.checked(self, vector_offset, rows, step, self.shape[0])
    return self.derive(self.offset, (rows, *self.shape[1:]), self.strides, self.dtype, dynamic)


def indirect(self: V, index: View, num_elem: int | None = None) -> V:
    needs_generation(4, "an .indirect() view")
    if not self.on_chip:
        refuse("wrong-buffer", f".indirect() works on SBUF and PSUM tiles, not on {self!r}")
    _check_direct(self)
    check_index_tile(index, "the index of .indirect()")
    if index.shape[0] != self.shape[0]:
        refuse("tile-shape", f"{self!r} and its index {index!r} must have the same partitions")
    if index.start_partition % 32:  # Source: "Tensor indirection" under each instruction.
        rule(
            "start-partition",
            f"the index of .indirect() starts at partition {index.start_partition}, "
            "but must start at a multiple of 32",
        )
    shape = checked_shape((self.shape[0], index.size if num_elem is None else num_elem))
    return self.derive(
        self.offset, shape, (self.strides[0], 0), self.dtype, ColumnOffsets(index, self)
    )


def _steps_along(view: View, axis: int) -> int:
    """How far an index may go. An axis of one element stands for the next outer one of its stride.

    AWS's kernel library finds ``indirect_dim`` by its stride, and so can name either.
    """
    while view.shape[axis] == 1 and axis > view.on_chip:
        if view.strides[axis - 1] != view.strides[axis]:
            break
        axis -= 1
    return view.shape[axis]


def _with_partition_step(view: View, strides: Shape, row: int) -> Shape:
    """AWS's kernel library steps by the width of a slice, where the guide asks for its tile's."""
    if strides[0] != view.free_size or not is_contiguous(view):
        return strides
    warn(
        "tile-shape",
        f"the first step of this pattern is {strides[0]}, the width of the slice, but a partition "
        f"of {view.storage.label} holds {row} elements",
        f"the emulator takes it as one partition; write {row}, as AWS's guide asks",
    )
    return (row, *strides[1:])


def _check_direct(tensor: View) -> None:
    if tensor.dynamic is not None:
        refuse("tile-shape", f"{tensor!r} can have only one run-time index")


def _parsed(pattern: Any) -> tuple[Shape, Shape]:
    try:
        strides, shape = zip(*pattern, strict=True)
    except (TypeError, ValueError):
        refuse("tile-shape", f"an access pattern is a list of [step, count] pairs, not {pattern!r}")
    if {*map(type, strides), *map(type, shape)} != {int} or min(shape) < 1:
        if any(isinstance(each, Register) for each in (*strides, *shape)) and may_use(
            RUN_TIME_PATTERNS
        ):
            not_emulated("access patterns whose step or count is known only at run time")
        return checked_shape(shape), tuple(whole_number(each, "a step") for each in strides)
    return shape, strides


def _bounded(
    tensor: V,
    offset: int,
    shape: Shape,
    strides: Shape,
    dtype: NkiType,
    dynamic: Addressing | None,
) -> V:
    """The view. If it lies outside its storage, that is reported when an instruction uses it."""
    label, on_chip = tensor.storage.label, tensor.form.on_chip
    row = label.row_bytes // dtype.itemsize
    if on_chip:
        if shape[0] == 1 or (dynamic is not None and isinstance(dynamic, VectorOffset)):
            strides = (row, *strides[1:])
        elif strides[0] != row:
            rule_or_refusal(
                strides[0] % row == 0,
                "tile-shape",
                f"the first step of a pattern on {label} must be {row}, its elements per "
                f"partition, but it is {strides[0]}",
                "an instruction reads consecutive partitions, each with the same pattern",
            )
    if dynamic is not None:
        return tensor.derive(offset, shape, strides, dtype, dynamic)
    starts = divmod(offset, row) if on_chip else (offset,)
    for axis, (unit, low, high) in enumerate(_reaches(shape, strides, row if on_chip else None)):
        first, available = starts[axis], label.shape[0] if unit == "partitions" else row
        if first + low < 0 or first + high >= available:
            tensor = unusable(
                tensor,
                "static-oob",
                f"an access pattern reaches {unit} {first + low} to {first + high} of {label}, "
                f"which has {available}",
                "the last element touched is offset + the sum of step * (count - 1)",
            )
            break
    return tensor.derive(offset, shape, strides, dtype, None)


def _offsets_of_its_form(view: View) -> tuple[int, int]:
    """The start and stop of the offsets at which this pattern lies inside, in the same form."""
    form = view.form
    if form.grain == 1:
        return view.offset, view.offset + 1
    row = form.home.row_bytes // form.itemsize
    _, low, high = _reaches(form.shape, form.strides, row if form.on_chip else None)[-1]
    return form.partition * row - low, (form.partition + 1) * row - high


@lru_cache(maxsize=4096)
def _reaches(shape: Shape, strides: Shape, row: int | None) -> list[tuple[str, int, int]]:
    """How far a pattern goes from its first element. On chip, a partition has ``row`` elements."""
    if row is None:
        return [("elements", *reach(shape, strides))]
    return [
        ("partitions", *reach(shape[:1], (strides[0] // row,))),
        ("free elements", *reach(shape[1:], strides[1:])),
    ]
