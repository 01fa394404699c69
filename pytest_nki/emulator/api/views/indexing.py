"""``tensor[...]``, ``slice`` and ``select``.

Unlike NumPy, NKI does not clip a slice that runs past the end: the compiler and AWS's simulator
both report "Out-of-bound access for tensor".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

from pytest_nki.core.releases import NO_RUN_TIME_SUBSCRIPT
from pytest_nki.emulator.api.views.reshaping import checked_axis, unusable
from pytest_nki.emulator.machine.addressing import ScalarOffset, is_runtime_value
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.memory.view import V, View
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.state.findings import refuse, rule, rule_or_refusal
from pytest_nki.emulator.state.versions import refused_in

_new = object.__new__
_ALL = slice(None)
_ZERO = 0
_ADD_OR_SKIP_AXES = frozenset({type(None), type(...)})


@dataclass(frozen=True)
class DynamicSlice:
    """``size`` elements from a start that is known only at run time."""

    start: Any
    size: int


def ds(start: Any, size: int) -> slice | DynamicSlice:
    if type(start) is not int and is_runtime_value(start):
        if whole_number(size, "the size of nl.ds") < 1:
            refuse("tile-shape", f"the size of nl.ds at a run-time start cannot be {size}")
        return DynamicSlice(start, int(size))
    return slice(start, start + size)


def subscript(self: V, key: Any) -> V:
    """Integers and slices that plainly lie inside. ``by_the_rules`` has all the rules."""
    if key is ...:
        return self
    form = self.form
    cut, offset, place = form.cut, self.offset, None
    try:
        for part in key if type(key) is tuple else (key,):
            if type(part) is slice:
                if part.step is not None and index(part.step) != 1:
                    break
                start, stop = part.start, part.stop
                # Most slices take all of an axis. Identity is a quick test that no float passes.
                if (stop is None or stop is cut.size) and (start is None or start is _ZERO):
                    cut = cut.entire or cut.taking(cut.size)
                    continue
                if type(start) is not int or type(stop) is not int:
                    start = 0 if start is None else index(start)
                    stop = cut.size if stop is None else index(stop)
                if start < 0 or stop <= start or stop > cut.size:
                    break
                offset += start * cut.stride
                cut = cut.by_count.get(stop - start) or cut.taking(stop - start)
            elif type(part) is int and 0 <= part < cut.size:
                offset += part * cut.stride
                cut = cut.by_count.get(None) or cut.taking(None)
            elif part is ...:
                cut = cut.skipping(len(form.shape) + 1 - len(key))
            else:
                break
        else:
            if cut.is_whole:
                return self
            array = self.array[key]
            place = offset // form.grain
            part_form = cut.forms.get(place)
            if part_form is not None:
                # NumPy drops the axis of every integer, but a tile keeps some.
                if cut.has_integer and array.shape != part_form.shape:
                    array = part_form.array_in(self.storage.memory, offset)
                view = _new(type(self))
                view.storage = self.storage
                view.form = part_form
                view.offset = offset
                view.dynamic = None
                view.array = array
                return view
    except (IndexError, TypeError):  # Too many parts, a bound that is no integer, or no array.
        pass
    __tracebackhide__ = True
    view = by_the_rules(self, key)
    if place is not None:
        cut.forms[place] = view.form
    return view


def by_the_rules(tensor: V, key: Any) -> V:
    __tracebackhide__ = True
    parts: Sequence[Any] = key if type(key) is tuple else (key,)
    sizes, steps = tensor.shape, tensor.strides
    if len(parts) != len(sizes) or not _ADD_OR_SKIP_AXES.isdisjoint(map(type, parts)):
        adds_first = bool(parts) and parts[0] is None
        parts = spelled_out(tensor, parts)
        if adds_first and (tensor.on_chip or tensor.dynamic):
            refuse("tile-shape", f"no dimension can come before the first of {tensor!r}")
    offset, dynamic = tensor.offset, tensor.dynamic
    fixed_axes = dynamic.fixed_axes if dynamic else 0
    shape, strides = [], []
    axis = -1
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(0)
            continue
        axis += 1
        size, stride = sizes[axis], steps[axis]
        count, step = None, 1  # no count drops the axis
        if type(part) is range:  # Source: a published kernel that ran on trn2, under NKI 0.4.
            part = slice(part.start, part.stop, part.step)
        if type(part) is slice:
            start, count, step = (0, size, 1) if part == _ALL else _span(tensor, axis, part)
            if not count:
                tensor = unusable(
                    tensor,
                    "tile-shape",
                    f"a slice of dimension {axis} of {tensor!r} is empty",
                    "skip the instruction when there is nothing left to do",
                )
        elif type(part) is int or not (isinstance(part, DynamicSlice) or is_runtime_value(part)):
            start = _position(tensor, axis, part)
        else:
            if dynamic is not None:
                refuse("tile-shape", f"{tensor!r} can have only one run-time index")
            if axis == 0 and tensor.on_chip:
                refuse("tile-shape", f"the partitions of {tensor!r} cannot be chosen at run time")
            start, count = 0, part.size if isinstance(part, DynamicSlice) else None
            source = part.start if isinstance(part, DynamicSlice) else part
            if source is not part or isinstance(source, Register):  # `select` took a tile before
                help = "use .ap(scalar_offset=...)"
                refused_in(
                    NO_RUN_TIME_SUBSCRIPT, "a register or a run-time nl.ds as an index", help
                )
            limit = size - (count or 1) + 1
            dynamic = ScalarOffset.checked(source, stride * tensor.dtype.itemsize, limit)
        if axis < fixed_axes and (count != size or step != 1):
            refuse("tile-shape", f"dimension {axis} of {tensor!r} is indirect and cannot be sliced")
        offset += start * stride
        if count is not None or (axis == 0 and tensor.on_chip):
            shape.append(1 if count is None else count)
            strides.append(stride * step)
    if len(shape) < (2 if tensor.on_chip else 1):
        shape.append(1)
        strides.append(1)
    if tensor.on_chip and shape[0] > 1 and strides[0] != steps[0]:
        rule(  # Source: NKI Access Patterns, "Restriction on SBUF/PSUM Tensors".
            "tile-shape",
            f"this slice of {tensor!r} skips or reverses partitions",
            "an instruction reads consecutive partitions: use a step of 1 in dimension 0",
            legacy=False,
        )
    return tensor.derive(offset, tuple(shape), tuple(strides), tensor.dtype, dynamic)


def slice_dim(self: V, dim: int, start: int, end: int, step: int = 1) -> V:
    axis = checked_axis(self, dim, "slice")
    if step < 1:
        refuse("tile-shape", f"the step of slice must be 1 or more, but it is {step}")
    if start < 0 or end < 0:
        refuse("static-oob", _outside(self, axis, f"the slice {start}:{end}"))
    return subscript(self, (*[_ALL] * axis, slice(start, end, step)))


def select(self: V, dim: int, index: Any) -> V:
    axis = checked_axis(self, dim, "select")
    if not is_runtime_value(index) and index < 0:
        refuse("static-oob", _outside(self, axis, f"index {index}"))
    return subscript(self, (*[_ALL] * axis, index))


def spelled_out(owner: Any, key: Any) -> list[Any]:
    """One part for each dimension of ``owner.shape``, and None where a dimension is added."""
    parts = list(key) if isinstance(key, tuple) else [key]
    rank = len(owner.shape)
    dots = [place for place, part in enumerate(parts) if part is ...]
    given = sum(part is not None for part in parts) - len(dots)
    if given > rank or len(dots) > 1:
        refuse("tile-shape", f"{owner!r} has {rank} dimensions, but {given} indices")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [_ALL] * (rank - given)
    return parts


def _position(tensor: View, axis: int, part: Any) -> int:
    size = tensor.shape[axis]
    position = part if type(part) is int else whole_number(part, "an index")
    if not -size <= position < size:
        refuse("static-oob", _outside(tensor, axis, f"index {position}"))
    return position % size


def _span(tensor: View, axis: int, part: slice) -> tuple[int, int, int]:
    """The first index of a slice, how many there are, and the step."""
    size = tensor.shape[axis]
    start, stop, step = part.start, part.stop, part.step
    if step is None and type(start) is type(stop) is int and 0 <= start < stop <= size:
        return start, stop - start, 1
    start, stop, step = (
        bound if bound is None else whole_number(bound, "each bound of a slice")
        for bound in (start, stop, step)
    )
    text = f"the slice {'' if start is None else start}:{'' if stop is None else stop}"
    if step == 0:
        refuse("tile-shape", f"{text} has a step of 0")
    chosen = range(size)[start:stop:step]
    past_end = (
        stop is not None
        and chosen.step > 0
        and (chosen[-1] + chosen.step if chosen else size) < stop
    )
    if past_end or (start is not None and not -size <= start < size):
        rule_or_refusal(
            bool(chosen),
            "static-oob",
            _outside(tensor, axis, text),
            f"NKI does not clip slices as NumPy does: end a ragged last tile at min(stop, {size})",
        )
    elif stop is not None and stop > size and chosen.step > 1:  # Source: NkiTensor.slice.
        rule(
            "static-oob",
            _outside(tensor, axis, f"{text}:{step}"),
            f"the stop of a stepped slice must lie inside too: end it at {chosen[-1] + 1}",
            legacy=False,
        )
    return chosen.start, len(chosen), chosen.step


def _outside(tensor: View, axis: int, what: str) -> str:
    return f"{what} is outside {describe_dimension(tensor, axis)}"


def describe_dimension(tensor: View, axis: int) -> str:
    label = tensor.storage.label
    owner = str(label) if tensor.shape == label.shape else f"a {tensor.shape} view of {label}"
    return f"dimension {axis} of {owner}, whose size is {tensor.shape[axis]}"
