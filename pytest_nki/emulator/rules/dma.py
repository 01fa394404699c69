"""The rules that the DMA instructions share."""

from enum import Enum
from typing import Any, TypeVar

from pytest_nki.core import releases
from pytest_nki.emulator import enums
from pytest_nki.emulator.machine.addressing import ColumnOffsets, VectorOffset
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.memory.storage import PARTITIONS, PSUM
from pytest_nki.emulator.rules.addresses import check_dma_address
from pytest_nki.emulator.rules.operands import check_member, check_tensor
from pytest_nki.emulator.state.findings import not_emulated, refuse, rule, warn
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import (
    holds,
    refused_in,
)

Member = TypeVar("Member", bound=Enum)

_DGE_NUMBERS = {mode.value: mode for mode in enums.dge_mode}


def gathers(tensor: Operand) -> bool:
    """True if each row of the view has an index of its own."""
    return tensor.dynamic is VectorOffset


def check_dma_operand(name: str, tensor: Any) -> None:
    """Source: "Memory types" of ``dma_copy`` and ``dma_compute``, and the NKI 0.3 release notes."""
    check_tensor(name, tensor)
    check_dma_address(name, tensor)
    # Source: the compiler's error EVRF051. Only a warning, since a flag reads it as float8_e4m3.
    if (
        tensor.dtype.name == "float8_e4m3fn"
        and not tensor.on_chip
        and current_core().generation < 4
    ):
        warn(
            "wrong-dtype",
            f"`{name}` is {tensor!r}, but float8_e4m3fn is not supported before trn3",
            "convert it to float8_e4m3, whose largest value is 240, or to a 16-bit float",
        )
    if tensor.buffer is PSUM and (name == "dst" or holds(releases.DMA_CANNOT_READ_PSUM)):
        rule(
            "wrong-buffer",
            f"DMA reaches only HBM and SBUF, but `{name}` is {tensor!r}",
            "go through an SBUF tile, with nisa.tensor_copy",
            notes=[] if name == "dst" else [f"this rule holds {releases.DMA_CANNOT_READ_PSUM}"],
            legacy=False,
        )
    # Source: the NKI 0.5 release notes, which list the instructions that take such views.
    if tensor.dynamic is ColumnOffsets:
        rule(
            "unsupported-on-device",
            f"DMA cannot use an .indirect() view, but `{name}` is one",
            "gather with nisa.tensor_copy, or index rows of HBM with vector_select",
        )


def check_transfer(dst: Operand, src: Operand, src_name: str = "src") -> None:
    """Source: "Tile size" of ``dma_copy`` and ``dma_compute``."""
    if dst.size != src.size:
        refuse(
            "tile-shape",
            f"a DMA needs as many elements on both sides, but `dst` is {dst!r} "
            f"({dst.size:,}) and `{src_name}` is {src!r} ({src.size:,})",
            "slice both to the same size; at a ragged edge, slice the tile too",
        )
    if dst.dtype is not src.dtype and (dst.dtype.is_packed or src.dtype.is_packed):
        not_emulated(
            f"a DMA that converts {src.dtype} to {dst.dtype}, which AWS does not define",
            "to copy the bits, give both sides one dtype with .view()",
        )


def check_batching(dst: Operand, src: Operand) -> None:
    """More rows than partitions of indices. Source: "DMA Batching" of ``dma_copy``."""
    if gathers(dst) and dst.shape[0] > dst.index.shape[0]:
        message = f"only a gather takes several columns of indices, and this scatters to {dst!r}"
        rule("tile-shape", message, "scatter once for each column", legacy=False)
    if gathers(src) and src.shape[0] > src.index.shape[0]:
        what = "dma_copy through several columns of indices"
        refused_in(releases.NO_BATCHED_GATHER, what, "gather once for each column")
        if src.index.shape[0] != PARTITIONS:
            message = f"several columns of indices need {PARTITIONS} partitions, not {src.index!r}"
            rule("tile-shape", message, legacy=False)


def check_priority(priority: Any) -> None:
    """Source: the parameter ``priority`` of ``dma_copy`` and ``dma_transpose``."""
    if priority is not None:
        needs_generation(4, "a DMA priority")
        if priority not in (0, 1, 2, 3):
            refuse("kernel-exception", f"a DMA priority is 0, 1, 2 or 3, not {priority!r}")


def checked_dge_mode(mode: Any, *operands: Operand) -> enums.dge_mode:
    """Source: the DGE reference, "Mode Selection Summary" and "How .ap() Affects DGE Mode"."""
    if type(mode) is int:  # AWS's kernel library passes the numbers.
        mode = _DGE_NUMBERS.get(mode, mode)
    check_member("dge_mode", mode, enums.dge_mode)
    if mode is enums.dge_mode.hwdge:
        needs_generation(3, "dge_mode.hwdge")
    if mode in (enums.dge_mode.hwdge, enums.dge_mode.none) and any(map(gathers, operands)):
        rule(
            "unsupported-on-device",
            f"dge_mode.{mode.name} cannot gather or scatter with a vector_offset",
            "pass dge_mode=nisa.dge_mode.swdge, or leave it out",
        )
    return enums.dge_mode(mode)


def skips(oob_mode: Any) -> bool:
    check_member("oob_mode", oob_mode, enums.oob_mode)
    return oob_mode is enums.oob_mode.skip


def check_skip_is_indirect(*operands: Operand) -> None:
    """Source: ``oob_mode`` of ``dma_transpose``; for ``dma_compute``, the NKI 0.4 release notes."""
    if all(operand.dynamic is None for operand in operands):
        rule(
            "unsupported-on-device",
            "oob_mode.skip needs a run-time index, and this DMA has none",
            "leave oob_mode out",
            legacy=False,
        )


def chosen(default: Member, *arguments: object) -> Member:
    """The member of ``default``'s enum among arguments that an older NKI took in another order."""
    kind = type(default)
    others = (each for each in arguments if isinstance(each, kind) and each is not default)
    return next(others, default)
