"""``dma_copy`` and ``dma_compute``."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import enums
from pytest_nki.emulator.arithmetic.casts import cast, to_float32
from pytest_nki.emulator.arithmetic.operators import OPERATORS, operator_of
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.isa.lanes import is_wide_integer
from pytest_nki.emulator.machine.access import in_bounds
from pytest_nki.emulator.machine.addressing import VectorOffset
from pytest_nki.emulator.machine.flows import EFFECT, ELEMENTWISE, INSPECT, UNMARKED, Opaque
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.loops import must_stop
from pytest_nki.emulator.machine.plans import Operand, Value, count_dma, read, step, takes, write
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules import dma as dma_rules
from pytest_nki.emulator.rules.operands import check_member
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.sanitizers.precision import check_exact, check_fit_float32
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import (
    holds,
    refused_in,
)

__all__ = ["dma_compute", "dma_copy"]

_ERROR = enums.oob_mode.error
_ANY_DGE = enums.dge_mode.unknown
_ANY_ENGINE = enums.engine.unknown
_MOST_SOURCES = 16


@instruction("dma")
def dma_copy(
    dst: Operand,
    src: Operand,
    priority: Any = None,
    oob_mode: enums.oob_mode = _ERROR,
    dge_mode: enums.dge_mode = _ANY_DGE,
    engine: enums.engine = _ANY_ENGINE,
    name: str | None = None,
    *,
    dst_rmw_op: Any = None,  # this and the next are NKI 0.2's
    unique_indices: bool | None = None,
) -> None:
    if isinstance(priority, enums.oob_mode):  # NKI 0.3: (oob_mode, dge_mode, engine, name)
        what = "dma_copy with `oob_mode` as its third argument"
        refused_in(releases.NO_ORDERS_OF_0_3, what, "pass it by keyword")
        options = priority, oob_mode, dge_mode, engine
        priority, oob_mode = None, priority
        dge_mode = dma_rules.chosen(_ANY_DGE, *options)
        engine = dma_rules.chosen(_ANY_ENGINE, *options)
    if operator_of(priority):  # NKI 0.2: (dst_rmw_op, oob_mode, dge_mode, unique_indices, name)
        priority, dst_rmw_op = None, priority
    if isinstance(engine, bool):
        engine, unique_indices = _ANY_ENGINE, engine
    if dst_rmw_op is not None or unique_indices is not None:
        what = "dma_copy with `dst_rmw_op` or `unique_indices`"
        refused_in(releases.NO_FORMS_OF_0_2, what, "use nisa.dma_compute")

    dma_rules.check_dma_operand("dst", dst)
    dma_rules.check_dma_operand("src", src)
    dma_rules.check_transfer(dst, src)
    dma_rules.check_batching(dst, src)
    dma_rules.check_priority(priority)
    _check_descriptors(dst, src, dma_rules.checked_dge_mode(dge_mode, dst, src), engine)
    where = reachable(dst, src) if dma_rules.skips(oob_mode) else None
    if dst_rmw_op is None:
        write(dst, _read_for(dst, src, where), where)
    else:
        _check_adds("dst_rmw_op", dst_rmw_op)
        if unique_indices is not False or not dma_rules.gathers(dst):
            _add_up(dst, [dst, src], [1.0, 1.0], where)
        else:
            _add_row_by_row(dst, src, where)
    count_transfer(dst, [src], where)
    takes(costs.copy, dst, *([src] if dst_rmw_op is None else [dst, src]))


@instruction("dma")
def dma_compute(
    dst: Operand,
    srcs: Sequence[Operand],
    reduce_op: Any,
    scales: Any = None,
    unique_indices: bool = True,
    oob_mode: enums.oob_mode = _ERROR,
    name: str | None = None,
) -> None:
    if isinstance(reduce_op, list | tuple):  # NKI 0.2: (scales, reduce_op)
        what = "dma_compute with `scales` before `reduce_op`"
        refused_in(releases.NO_FORMS_OF_0_2, what, "pass them by keyword")
        reduce_op, scales = scales, reduce_op
    _check_sources(dst, srcs)
    _check_adds("reduce_op", reduce_op)
    scales = _checked_scales(scales, len(srcs))
    if any(each.dynamic is not None for each in (dst, *srcs)):
        _check_read_modify_write(dst, srcs, unique_indices)
    where = None
    if dma_rules.skips(oob_mode):
        dma_rules.check_skip_is_indirect(dst, *srcs)
        where = reachable(dst, *srcs)
    _add_up(dst, srcs, scales, where)
    if unique_indices and dma_rules.gathers(dst):
        step(INSPECT, _check_scatter_is_unique, dst.live)
    count_transfer(dst, srcs, where)
    takes(costs.copy, dst, *srcs)


def _read_for(dst: Operand, src: Operand, where: Value | None) -> Value:
    """A DMA copies element by element, in row-major order, and converts through float32."""
    values = read(src, where)
    if src.dtype is not dst.dtype and is_wide_integer(src):
        step(INSPECT, check_fit_float32, values)
    return values


def _read_terms(dst: Operand, srcs: Sequence[Operand], where: Value | None) -> list[Value]:
    terms = []
    for src in srcs:
        values = read(src, where)
        if is_wide_integer(src):
            step(INSPECT, check_fit_float32, values)
        terms.append(lanes.reshaped(values, *dst.shape))
    return terms


def _add_up(
    dst: Operand, srcs: Sequence[Operand], scales: Sequence[float], where: Value | None
) -> None:
    """The scaled sum of the sources, taken in their order in float32."""
    terms, factors = _read_terms(dst, srcs, where), tuple(scales)

    def total(*arrays: Array) -> Array:
        result = np.full(arrays[0].shape, -0.0, np.float32)
        for values, scale in zip(arrays, factors, strict=True):
            result += to_float32(values) * np.float32(scale)
        return result

    def exact_total(*arrays: Array) -> Any:
        pairs = zip(arrays, factors, strict=True)
        return sum(values.astype(np.float64) * scale for values, scale in pairs)

    result = step(ELEMENTWISE, total, *terms)
    if is_wide_integer(dst):
        step(INSPECT, check_exact, result, step(UNMARKED, exact_total, *terms))
    write(dst, result, where)


def _add_row_by_row(dst: Operand, src: Operand, where: Value | None) -> None:
    """A scatter in which rows with the same index are added one after another."""
    held, added = _read_terms(dst, [dst, src], where)
    previous = step(UNMARKED, _previous_with_same_index, dst.live)

    def totals(held: Array, added: Array, previous: Array) -> Array:
        return _chained(
            lambda a, b: cast(to_float32(a) + to_float32(b), a.dtype), held, added, previous
        )

    def exact_totals(held: Array, added: Array, previous: Array) -> Array:
        return _chained(np.add, held.astype(np.float64), added, previous)

    def spread(inputs: Sequence[Any], marks: Sequence[Undefined], result: Array) -> Undefined:
        first, second = (
            np.zeros(result.shape, MARK) if each is None else each for each in marks[:2]
        )
        return _chained(np.maximum, first, second, inputs[2])

    result = step(Opaque(spread, across_partitions=True), totals, held, added, previous)
    if is_wide_integer(dst):
        step(INSPECT, check_exact, result, step(UNMARKED, exact_totals, held, added, previous))
    write(dst, result, where)  # Of the rows with one index, NumPy stores the last.


def _previous_with_same_index(dst: View) -> Array:
    """For each row of a scatter, the last earlier row with its index, or -1."""
    assert dst.dynamic is not None
    last: dict[int, int] = {}
    previous = []
    for row, index in enumerate(dst.dynamic.resolve(dst).indices.reshape(-1).tolist()):
        previous.append(last.get(index, -1))
        last[index] = row
    return np.array(previous)


def _chained(add: Callable[..., Any], held: Array, added: Array, previous: Array) -> Array:
    totals: Array = add(held, added)
    for row in np.flatnonzero(previous >= 0):
        totals[row] = add(totals[previous[row], None], added[row, None])[0]
    return totals


def reachable(dst: Operand, *srcs: Operand) -> Value:
    """The elements that ``oob_mode.skip`` moves, in the shape of ``dst``; None for all."""
    return step(UNMARKED, _reachable, dst.live, *(src.live for src in srcs))


def _reachable(dst: View, *srcs: View) -> Array | None:
    masks = [mask.reshape(dst.shape) for mask in map(in_bounds, (dst, *srcs)) if mask is not None]
    return reduce(np.logical_and, masks) if masks else None


def count_transfer(dst: Operand, srcs: Sequence[Operand], where: Value | None) -> None:
    """Bytes are counted as they are read."""
    element_bytes = sum(src.itemsize for src in srcs)
    count_dma(dst.size * element_bytes)

    def note_skipped(moved: Array | None) -> None:
        if moved is not None:
            current_core().log.note_moved(int(np.count_nonzero(moved)) * element_bytes)

    if where is not None:
        step(EFFECT, note_skipped, where)


def _check_descriptors(
    dst: Operand, src: Operand, dge_mode: enums.dge_mode, engine: enums.engine
) -> None:
    by_hardware = dge_mode is enums.dge_mode.hwdge
    span = releases.HWDGE_NEEDS_EQUAL_DTYPES
    if by_hardware and dst.dtype is not src.dtype and holds(span):
        rule(
            "wrong-dtype",
            f"dge_mode.hwdge cannot convert {src.dtype} to {dst.dtype}",
            "leave dge_mode out, or reinterpret one side with .view()",
            notes=[f"this rule holds {span}"],
            legacy=False,
        )
    if engine is not _ANY_ENGINE:  # Source: the parameter `engine` of dma_copy.
        check_member("engine", engine, enums.engine)
        if not by_hardware or engine not in (enums.engine.sync, enums.engine.scalar):
            rule(
                "unsupported-on-device",
                f"dma_copy takes engine.sync or engine.scalar, and only with dge_mode.hwdge, "
                f"but has engine.{engine.name} with dge_mode.{dge_mode.name}",
            )


# The source of the remaining rules is the reference of dma_compute.


def _check_adds(name: str, op: Any) -> None:
    operator = operator_of(op)
    if operator is not OPERATORS["add"]:
        shown = f"nl.{operator.name}" if operator else repr(op)
        refuse("unsupported-on-device", f"the DMA engines can only add, but `{name}` is {shown}")


def _check_sources(dst: Operand, srcs: Sequence[Operand]) -> None:
    if not isinstance(srcs, list | tuple) or not srcs:
        refuse("kernel-exception", f"`srcs` of dma_compute is a list of tensors, not {srcs!r}")
    if len(srcs) > _MOST_SOURCES:
        rule("tile-shape", f"dma_compute takes at most {_MOST_SOURCES} sources, not {len(srcs)}")
    dma_rules.check_dma_operand("dst", dst)
    for position, src in enumerate(srcs):
        dma_rules.check_dma_operand(f"srcs[{position}]", src)
        dma_rules.check_transfer(dst, src, f"srcs[{position}]")
    if dst.dtype.is_packed:
        refuse("wrong-dtype", f"dma_compute cannot add {dst.dtype} elements")


def _checked_scales(scales: Any, count: int) -> Sequence[float]:
    if scales is None:
        return [1.0] * count
    if not isinstance(scales, list | tuple) or len(scales) != count:
        refuse("kernel-exception", f"dma_compute needs {count} scales or None, not {scales!r}")
    if any(scale != 1 for scale in scales):
        rule(
            "unsupported-on-device",
            f"every scale of dma_compute must be 1.0, but they are {list(scales)}",
            "scale the tile with nisa.tensor_scalar",
        )
    return scales


def _check_read_modify_write(dst: Operand, srcs: Sequence[Operand], unique: bool) -> None:
    if any(each.dynamic is not None and not dma_rules.gathers(each) for each in (dst, *srcs)):
        rule(
            "unsupported-on-device",
            "dma_compute takes a vector_offset, but no scalar_offset",
            "fetch that operand with nisa.dma_copy first",
        )
        return
    if not unique:
        rule("unsupported-on-device", "an indirect dma_compute needs unique_indices=True")
    others = [src for src in srcs if not _same_elements(src, dst)]
    if len(srcs) != 2 or len(others) != 1 or others[0].on_chip == dst.on_chip:
        rule(
            "unsupported-on-device",
            "an indirect dma_compute adds one tensor to `dst`, between HBM and SBUF",
            "pass two sources, one of them the same view as `dst`",
        )


def _check_scatter_is_unique(dst: View) -> None:
    """A warning, since the rows that collide may be padding that nothing reads."""
    # Where only rules are checked, the indices are not those that a device would see.
    if not isinstance(dst.dynamic, VectorOffset) or must_stop(current_core()):
        return
    repeated = dst.dynamic.repeated_indices(dst)
    if repeated.size:
        warn(
            "unsupported-on-device",
            f"dma_compute needs unique scatter indices, but index {repeated[0]} is repeated",
            "add up the rows that share an index first, or scatter them in separate instructions; "
            "give padding an index outside the tensor, with oob_mode=nisa.oob_mode.skip",
            notes=["the emulator adds only the last of those rows"],
        )


def _same_elements(first: Operand, second: Operand) -> bool:
    return (
        first.memory() == second.memory()
        and first.size == second.size
        and dma_rules.gathers(first) == dma_rules.gathers(second)
    )
