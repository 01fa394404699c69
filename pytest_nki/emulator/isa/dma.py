"""``dma_copy`` and ``dma_compute``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.casts import to_float32
from pytest_nki.emulator.arithmetic.operators import OPERATORS, operator_of
from pytest_nki.emulator.checks.definedness import either, moved
from pytest_nki.emulator.checks.operands import check_member
from pytest_nki.emulator.dtypes import tfloat32
from pytest_nki.emulator.findings import refuse, rule, warn
from pytest_nki.emulator.instruction import count_dma, instruction
from pytest_nki.emulator.isa import constants, dma_rules
from pytest_nki.emulator.isa.lanes import check_exact, check_fit_float32, is_wide_integer
from pytest_nki.emulator.memory.access import access_directly, in_bounds, read, write
from pytest_nki.emulator.memory.addressing import VectorOffset
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.runtime.loops import must_stop
from pytest_nki.emulator.state import current_core

__all__ = ["dma_compute", "dma_copy"]

_ERROR = constants.oob_mode.error
_ANY_DGE = constants.dge_mode.unknown
_ANY_ENGINE = constants.engine.unknown
_MOST_SOURCES = 16


@instruction("dma")
def dma_copy(
    dst: NkiTensor,
    src: NkiTensor,
    priority: Any = None,
    oob_mode: constants.oob_mode = _ERROR,
    dge_mode: constants.dge_mode = _ANY_DGE,
    engine: constants.engine = _ANY_ENGINE,
    name: str | None = None,
    *,
    dst_rmw_op: Any = None,  # this and the next are NKI 0.2's
    unique_indices: bool = True,
) -> None:
    # Nearly every DMA is a plain copy between like tiles, which breaks no rule.
    if (
        isinstance(dst, NkiTensor)
        and isinstance(src, NkiTensor)
        and priority is dst_rmw_op is dst.dynamic is src.dynamic is None
        and oob_mode is _ERROR
        and dge_mode is _ANY_DGE
        and engine is _ANY_ENGINE
        and dst.shape == src.shape
        and dst.dtype is src.dtype is not tfloat32
        and dst.buffer is not PSUM is not src.buffer
    ):
        if access_directly(dst, src, src):
            dst.array[...] = src.array
        else:
            write(dst, *read(src))
        count_dma(src.array.nbytes)
        return

    if isinstance(priority, constants.oob_mode):  # NKI 0.3: (oob_mode, dge_mode, engine, name)
        options = priority, oob_mode, dge_mode, engine
        priority, oob_mode = None, priority
        dge_mode = dma_rules.chosen(_ANY_DGE, *options)
        engine = dma_rules.chosen(_ANY_ENGINE, *options)
    if operator_of(priority):  # NKI 0.2: (dst_rmw_op, oob_mode, dge_mode, unique_indices, name)
        priority, dst_rmw_op = None, priority
    if isinstance(engine, bool):
        engine, unique_indices = _ANY_ENGINE, engine

    dma_rules.check_dma_operand("dst", dst)
    dma_rules.check_dma_operand("src", src)
    dma_rules.check_transfer(dst, src)
    dma_rules.check_priority(priority)
    _check_descriptors(dst, src, dma_rules.checked_dge_mode(dge_mode, dst, src), engine)
    where = _reachable(dst, src) if dma_rules.skips(oob_mode) else None
    if dst_rmw_op is None:
        transfer(dst, src, where)
    else:
        _check_adds("dst_rmw_op", dst_rmw_op)
        for rows in [where] if unique_indices else _rounds_without_repeats(dst, where):
            add_up(dst, [dst, src], [1.0, 1.0], rows)
    _count(dst, [src], where)


@instruction("dma")
def dma_compute(
    dst: NkiTensor,
    srcs: Sequence[NkiTensor],
    reduce_op: Any,
    scales: Any = None,
    unique_indices: bool = True,
    oob_mode: constants.oob_mode = _ERROR,
    name: str | None = None,
) -> None:
    if isinstance(reduce_op, list | tuple):  # NKI 0.2: (scales, reduce_op)
        reduce_op, scales = scales, reduce_op
    _check_sources(dst, srcs)
    _check_adds("reduce_op", reduce_op)
    scales = _checked_scales(scales, len(srcs))
    if any(each.dynamic is not None for each in (dst, *srcs)):
        _check_read_modify_write(dst, srcs, unique_indices)
    where = None
    if dma_rules.skips(oob_mode):
        dma_rules.check_skip_is_indirect(dst, *srcs)
        where = _reachable(dst, *srcs)
    add_up(dst, srcs, scales, where)
    if unique_indices:
        _check_scatter_is_unique(dst)
    _count(dst, srcs, where)


def transfer(dst: NkiTensor, src: NkiTensor, where: Array | None = None) -> None:
    """Copy element by element, in row-major order, converting through float32."""
    values, undefined = read(src, where)
    if src.dtype is not dst.dtype and is_wide_integer(src):
        check_fit_float32(values, undefined)
    write(dst, values, undefined, where)


def add_up(
    dst: NkiTensor, srcs: Sequence[NkiTensor], scales: Sequence[float], where: Array | None = None
) -> None:
    """The scaled sum of the sources, taken in their order in float32."""
    total, undefined = np.full(dst.shape, -0.0, np.float32), None
    exact = np.zeros(dst.shape) if is_wide_integer(dst) else None
    for src, scale in zip(srcs, scales, strict=True):
        values, marks = read(src, where)
        if is_wide_integer(src):
            check_fit_float32(values, marks)
        total += to_float32(values).reshape(dst.shape) * np.float32(scale)
        if exact is not None:
            exact += values.astype(np.float64).reshape(dst.shape) * scale
        undefined = either(undefined, moved(marks, lambda each: each.reshape(dst.shape)))
    if exact is not None:
        check_exact((total, undefined), exact)
    write(dst, total, undefined, where)


def _reachable(dst: NkiTensor, *srcs: NkiTensor) -> Array | None:
    """The elements that ``oob_mode.skip`` moves, in the shape of ``dst``; None for all."""
    masks = [mask.reshape(dst.shape) for mask in map(in_bounds, (dst, *srcs)) if mask is not None]
    return np.all(masks, axis=0) if masks else None


def _rounds_without_repeats(dst: NkiTensor, where: Array | None) -> list[Array | None]:
    """Masks that split a scatter so that rows with the same index are added one after another."""
    if dst.dynamic is None or not dma_rules.gathers(dst):
        return [where]
    indices = dst.dynamic.resolve(dst).indices
    earlier = np.tril(indices.reshape(-1, 1) == indices.reshape(1, -1), -1).sum(axis=1)
    rounds = [(earlier == turn).reshape(indices.shape) for turn in range(earlier.max() + 1)]
    return [rows if where is None else rows & where for rows in rounds]


def _count(dst: NkiTensor, srcs: Sequence[NkiTensor], where: Array | None) -> None:
    """Bytes are counted as they are read."""
    elements = dst.size if where is None else int(np.count_nonzero(where))
    count_dma(elements * sum(src.itemsize for src in srcs))


def _check_descriptors(
    dst: NkiTensor, src: NkiTensor, dge_mode: constants.dge_mode, engine: constants.engine
) -> None:
    by_hardware = dge_mode is constants.dge_mode.hwdge
    if by_hardware and dst.dtype is not src.dtype:  # Source: the NKI 0.3 release notes.
        rule(
            "wrong-dtype",
            f"dge_mode.hwdge cannot convert {src.dtype} to {dst.dtype}",
            "leave dge_mode out, or reinterpret one side with .view()",
            legacy=False,
        )
    if engine is not _ANY_ENGINE:  # Source: the parameter `engine` of dma_copy.
        check_member("engine", engine, constants.engine)
        if not by_hardware or engine not in (constants.engine.sync, constants.engine.scalar):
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


def _check_sources(dst: NkiTensor, srcs: Sequence[NkiTensor]) -> None:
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


def _check_read_modify_write(dst: NkiTensor, srcs: Sequence[NkiTensor], unique: bool) -> None:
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


def _check_scatter_is_unique(dst: NkiTensor) -> None:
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


def _same_elements(first: NkiTensor, second: NkiTensor) -> bool:
    return (
        first.storage is second.storage
        and (first.offset, first.size) == (second.offset, second.size)
        and dma_rules.gathers(first) == dma_rules.gathers(second)
    )
