"""``dma_transpose``. The source of its rules is its reference, unless another is named."""

from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import enums
from pytest_nki.emulator.dtypes import uint32
from pytest_nki.emulator.isa import costs
from pytest_nki.emulator.isa.dma import count_transfer, reachable
from pytest_nki.emulator.machine.addressing import VectorOffset
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.flows import INSPECT, MOVE, UNMARKED
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, read, step, takes, write
from pytest_nki.emulator.memory.storage import PARTITIONS, SBUF
from pytest_nki.emulator.rules import dma as dma_rules
from pytest_nki.emulator.rules.operands import check_buffer, check_dtype
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import (
    refused_in,
    rule_in,
    rule_or_warning,
)

__all__ = ["dma_transpose"]

_AXES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}
_ROWS_AT_ONCE = 16


_GATHERED_TOGETHER = 16  # rows
_ALIGNMENT = 32  # bytes


@instruction("dma")
def dma_transpose(
    dst: Operand,
    src: Operand,
    axes: Any = None,
    priority: Any = None,
    dge_mode: enums.dge_mode = enums.dge_mode.unknown,
    oob_mode: enums.oob_mode = enums.oob_mode.error,
    name: str | None = None,
) -> None:
    if isinstance(priority, enums.dge_mode):  # NKI 0.3: (dge_mode, oob_mode, name)
        what = "dma_transpose with `dge_mode` as its fourth argument"
        refused_in(releases.NO_ORDERS_OF_0_3, what, "pass it by keyword")
        oob_mode = dma_rules.chosen(enums.oob_mode.error, dge_mode, oob_mode)
        priority, dge_mode = None, priority
    check_buffer("dst", dst, SBUF)
    dma_rules.check_dma_operand("src", src)
    dma_rules.check_priority(priority)
    _check_layout(dst, src, axes)
    if dge_mode is not enums.dge_mode.hwdge:  # whose shapes the reference lists in full
        _check_alignment(dst)
    _check_descriptors(src, dma_rules.checked_dge_mode(dge_mode, src))
    inside = None
    if dma_rules.skips(oob_mode):
        dma_rules.check_skip_is_indirect(src)
        inside = reachable(src)
        if dma_rules.gathers(src):
            step(INSPECT, _check_whole_groups, inside)
    written = None if inside is None else step(UNMARKED, _transposed, inside)
    write(dst, step(MOVE, _transposed, read(src, inside)), written)
    count_transfer(src, [src], inside)
    takes(costs.transposing_copy, dst, src)


def _check_whole_groups(inside: Array | None, undefined: object = None) -> None:
    """Source: a public report, which AWS reproduced."""
    if inside is None or len(inside) % _GATHERED_TOGETHER:
        return
    groups = inside.reshape(len(inside), -1)[:, 0].reshape(-1, _GATHERED_TOGETHER)
    if (is_mixed := groups.any(axis=1) & ~groups.all(axis=1)).any():
        first = int(is_mixed.argmax()) * _GATHERED_TOGETHER
        warn(
            "unsupported-on-device",
            f"this gather-transpose skips only some of the indices {first} to "
            f"{first + _GATHERED_TOGETHER - 1}, which can abort the DMA (status 1203) and hang "
            "the device",
            "point the unused indices at a valid row and mask the result, or skip whole groups "
            f"of {_GATHERED_TOGETHER}",
        )


def _check_alignment(dst: Operand) -> None:
    """Source: comments on NCC_IBIR155 in AWS's kernel library and in one other project."""
    core = current_core()
    free = zip(dst.shape[1:], dst.form.byte_strides[1:], strict=True)
    strides = [stride for count, stride in free if count > 1]
    odd = [stride for stride in strides[:-1] if stride % _ALIGNMENT]
    if odd and core.generation >= 3 and not core.legacy:
        warn(
            "tile-shape",
            f"`dst` of dma_transpose has a step of {odd[0]} bytes, and the compiler is reported "
            f"to need a multiple of {_ALIGNMENT}",
            f"pad the last dimension of the tile to a multiple of {_ALIGNMENT} bytes",
        )


def _transposed(array: Array | None) -> Array | None:
    """Rows that lie far apart share a few sets of the host's cache, so they are packed first."""
    return None if array is None else np.ascontiguousarray(array).swapaxes(0, -1)


def _check_layout(dst: Operand, src: Operand, axes: Any) -> None:
    order = _AXES.get(src.ndim)
    if order is None:
        refuse("tile-shape", f"dma_transpose takes 2, 3 or 4 dimensions, but `src` is {src!r}")
    if axes is not None and not (isinstance(axes, tuple | list) and tuple(axes) == order):
        refuse("tile-shape", f"dma_transpose permutes {src.ndim} dimensions as {order}, not {axes}")
    shape = tuple(src.shape[axis] for axis in order)
    if dst.shape != shape:
        message = f"the transpose of {src!r} has shape {shape}, but `dst` is {dst!r}"
        if _without_ones(dst.shape) != _without_ones(shape) or dst.shape[0] != shape[0]:
            refuse("tile-shape", message)
        span = releases.DMA_TRANSPOSE_NEEDS_EQUAL_RANKS
        rule_or_warning(span, "tile-shape", message, "reshape `dst` to exactly that shape")
    if dst.dtype is not src.dtype:
        dma_rules.check_transfer(dst, src)
        rule(
            "wrong-dtype", f"dma_transpose cannot convert {src.dtype} to {dst.dtype}", legacy=False
        )


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _check_descriptors(src: Operand, dge_mode: enums.dge_mode) -> None:
    if src.dynamic is VectorOffset:
        _check_gather(src, src.index)
    elif dge_mode is enums.dge_mode.hwdge:
        _check_two_bytes(src, "dma_transpose with dge_mode.hwdge")
        rows = src.shape[0]
        together = rows if src.ndim == 2 else rows * src.shape[-2]
        if _ROWS_AT_ONCE % rows or together % _ROWS_AT_ONCE:
            rule(
                "tile-shape",
                f"dge_mode.hwdge cannot transpose {src!r}: it takes 16 rows, or else 1, 2, 4 or 8 "
                "whose product with the last dimension but one is a multiple of 16",
                "leave dge_mode out",
            )
        elif rows != _ROWS_AT_ONCE:
            message = f"dge_mode.hwdge transposes exactly {_ROWS_AT_ONCE} rows, not {src!r}"
            rule_in(releases.HWDGE_TRANSPOSE_NEEDS_16_ROWS, "tile-shape", message)
    # The DGE reference allows dge_mode.none, and AWS's library uses it.
    elif dge_mode is enums.dge_mode.swdge and src.dynamic is None:
        rule(
            "unsupported-on-device",
            "dge_mode.swdge transposes only through a run-time index",
            "leave dge_mode out",
        )


def _check_two_bytes(src: Operand, what: str) -> None:
    if src.itemsize != 2:
        rule("wrong-dtype", f"{what} moves 2-byte elements, but `src` is {src!r}")


def _check_gather(src: Operand, indices: Operand) -> None:
    what = "an indirect dma_transpose"
    needs_generation(3, what)
    _check_two_bytes(src, what)
    check_dtype("vector_offset", indices, [uint32])
    rows = indices.shape[0]
    for holds, demand in (
        (src.ndim < 4 or 1 in src.shape[1:3], "a middle dimension of 1"),
        (src.shape[0] % _ROWS_AT_ONCE == 0, "a multiple of 16 rows"),
        (indices.ndim == 2, "2-D indices"),
        (rows % _ROWS_AT_ONCE == 0, "indices in a multiple of 16 partitions"),
        (indices.free_size == 1 or rows == PARTITIONS, "one column of indices, or 128 partitions"),
    ):
        if not holds:
            rule("tile-shape", f"{what} needs {demand}, but has {src!r} and indices {indices!r}")
            return
