"""``tensor[...] = value``, ``tensor[...] += value`` and ``nl.loop_reduce``."""

import dis
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from pytest_nki.emulator.api.legacy.broadcasting import paired, places_in
from pytest_nki.emulator.api.legacy.language.elementwise import function_named
from pytest_nki.emulator.api.legacy.parallel_loops import note_write
from pytest_nki.emulator.api.legacy.regions import (
    NOTHING,
    Region,
    region_where,
    source_part,
    target_part,
)
from pytest_nki.emulator.api.legacy.results import (
    fill_with,
    latest_if,
    redirect,
    release,
    tile_argument,
    tile_or_number,
)
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import OPERATORS, operator_of
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.isa.copies import tensor_copy
from pytest_nki.emulator.isa.dma import dma_copy
from pytest_nki.emulator.isa.transpose import matmul_store
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, read, write
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.memory.shadow import MARK, marked, marks_of
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import current_core

__all__ = ["loop_reduce"]


@dataclass(frozen=True)
class LoopReduction:
    """Waits for the assignment that names its other operand."""

    x: NkiTensor
    function: Callable[..., Any]
    dtype: Any
    mask: Any

    def apply_to(self, total: NkiTensor) -> None:
        total, x = paired(total, self.x)
        # Source: published kernels that ran on devices, and reduce into a tile that nothing wrote.
        if total.dynamic is None and np.all(marks_of(total.storage.undefined, total) == UNWRITTEN):
            assign(
                total,
                function_named("copy")(x, dtype=self.dtype or total.dtype, mask=self.mask),
                is_reduction=True,
            )
            return
        assign(
            total,
            self.function(total, x, dtype=self.dtype or total.dtype, mask=self.mask),
            is_reduction=True,
        )

    def __repr__(self) -> str:
        return "the result of nl.loop_reduce"


class _Updated:
    view: NkiTensor | None = None


def assign(target: Any, value: Any, is_reduction: bool = False) -> None:
    __tracebackhide__ = True
    target = tile_argument("the target of an assignment", target)
    if isinstance(value, LoopReduction):
        value.apply_to(target)
    elif not isinstance(value, NkiTensor):
        fill_with(target_part(target, None), tile_or_number("the assigned value", value))
        note_write(target)
    elif not _is_write_back(target, value):
        latest = latest_if(value)
        dst, src = paired(target, value)
        region = _carried(latest.region, value.shape, src.shape) if latest else None
        if region is NOTHING:
            return
        dst, src = target_part(dst, region), source_part(src, region)
        if not (dst.on_chip and src.on_chip):
            dma_copy(dst, src)
        elif latest:
            redirect(value, dst, src)
        else:
            tensor_copy(dst, src)
        if region is None and not is_reduction:
            note_write(dst)


def _is_write_back(target: NkiTensor, value: NkiTensor) -> bool:
    """Python ends ``t[i] += x`` by assigning the view that was updated to its own place."""
    updated = current_core().part(_Updated)
    was_updated, updated.view = updated.view is value, None
    return (
        was_updated
        and target.storage is value.storage
        and (target.offset, target.shape, target.strides)
        == (value.offset, value.shape, value.strides)
    )


def _carried(region: Region | None, shape: Shape, new_shape: Shape) -> Region | None:
    """A result's region, once the result is reshaped or broadcast."""
    if region is None or region is NOTHING or shape == new_shape:
        return region
    mask = region.as_mask(shape)
    if mask.size == np.prod(new_shape):
        return region_where(mask.reshape(new_shape))
    sizes = [1] * len(new_shape)
    for place, size in zip(places_in(shape, new_shape) or (), shape, strict=True):
        if size > 1:
            sizes[place] = size
    return region_where(np.broadcast_to(mask.reshape(sizes), new_shape))


def update(target: NkiTensor, function: Callable[..., Any], value: Any) -> None:
    """``target = function(target, value)``, in place, where ``value`` was computed."""
    __tracebackhide__ = True
    current_core().part(_Updated).view = None
    latest, operand, dst, region = latest_if(value), value, target, None
    if isinstance(value, NkiTensor):
        dst, operand = paired(target, value)
        region = _carried(latest.region, value.shape, operand.shape) if latest else None
    if region is not NOTHING:
        if isinstance(operand, NkiTensor):
            operand = source_part(operand, region)
        adds = operator_of(function) is OPERATORS["add"]
        if adds and latest and latest.by_matmul and dst.buffer is PSUM:
            _accumulate(target_part(dst, region), operand)
            release(value)
        else:
            result = function(source_part(dst, region), operand, dtype=dst.dtype)
            redirect(result, target_part(dst, region), result)
    current_core().part(_Updated).view = target


def _accumulate(dst: NkiTensor, product: NkiTensor) -> None:
    """The compiler lets the first matmul overwrite, so PSUM that nothing wrote needs no zeros."""
    storage = dst.storage
    if dst.dynamic is None:
        written = marks_of(storage.undefined, dst) != UNWRITTEN
        started = int(written) if isinstance(written, bool) else written.astype(MARK)
        storage.started = marked(storage.started, dst, None, started)
    accumulation(dst, product)


@instruction("")
def accumulation(dst: Operand, product: Operand) -> None:
    values = lanes.as_floats(read(product), product.dtype)
    write(dst, values, by=matmul_store(None if dst.dynamic is None else True))


def loop_reduce(
    x: Any, op: Any, loop_indices: Any, *, dtype: Any = None, mask: Any = None, **hints: Any
) -> Any:
    operator = operator_of(op)
    if operator is None or operator.unary:
        refuse("unsupported-on-device", f"nl.loop_reduce cannot reduce with {op!r}")
    reduction = LoopReduction(tile_argument("x", x), function_named(operator.name), dtype, mask)
    # In the reference's own example, `b = nl.loop_reduce(a, ...)` accumulates into `b`.
    caller = sys._getframe(1)
    name = _variable_assigned(caller.f_code, caller.f_lasti)
    total = caller.f_locals.get(name) if name else None
    if not isinstance(total, NkiTensor):
        return reduction
    reduction.apply_to(total)
    return total


@lru_cache(maxsize=256)
def _variable_assigned(code: CodeType, call_offset: int) -> str:
    following = next(
        each
        for each in dis.get_instructions(code)
        if each.offset > call_offset and each.opname not in ("EXTENDED_ARG", "CALL")
    )
    if not following.opname.startswith(("STORE_FAST", "STORE_DEREF")):
        return ""
    # Python 3.13 joins a store with the next instruction.
    return str(following.argval[0] if isinstance(following.argval, tuple) else following.argval)
