"""The rules that many instructions share. Operands are passed by their parameter names."""

from collections.abc import Collection
from enum import Enum
from typing import Any

from pytest_nki.core import releases
from pytest_nki.core.text import plural
from pytest_nki.emulator.dtypes import NkiType, int64
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.memory.storage import (
    HBM,
    ON_CHIP,
    PARTITIONS,
    PSUM,
    SBUF,
    MemoryRegion,
    partitions_taken,
)
from pytest_nki.emulator.rules.addresses import check_fixed_offset
from pytest_nki.emulator.state.findings import not_emulated, refuse, report, rule
from pytest_nki.emulator.state.run import current_core, current_instruction
from pytest_nki.emulator.state.versions import (
    holds,
)

_MOVE_IT = {
    (HBM[0], SBUF): "load it with nisa.dma_copy",
    (HBM[1], SBUF): "load it with nisa.dma_copy",
    (PSUM, SBUF): "copy it to SBUF with nisa.tensor_copy",
    (SBUF, PSUM): "allocate it with buffer=nl.psum",
}


def _operand(name: str) -> str:
    return f"`{name}` of {current_instruction()}" if current_core().calls else f"`{name}`"


def check_tensor(name: str, operand: Any) -> None:
    if not isinstance(operand, Operand):
        is_array = type(operand).__name__ == "ndarray"
        refuse(
            "wrong-buffer",
            f"{_operand(name)} must be a tensor, but its type is {type(operand).__name__}",
            "pass the array as an argument, or through nl.shared_constant" if is_array else "",
        )


def check_buffer(name: str, operand: Any, *buffers: MemoryRegion) -> None:
    """Source: "Memory types" under each instruction."""
    if isinstance(operand, Operand) and operand.buffer in buffers:
        return
    check_tensor(name, operand)
    places = dict.fromkeys("HBM" if each in HBM else each.name.upper() for each in buffers)
    wanted = "shared HBM" if buffers == HBM[:1] else " or ".join(places)
    advice = [_MOVE_IT.get((operand.buffer, buffer)) for buffer in buffers]
    rule(
        "wrong-buffer",
        f"{_operand(name)} must be in {wanted}, but it is {operand!r}",
        next(filter(None, advice), ""),
    )


def check_dtype(name: str, operand: Operand, allowed: Collection[NkiType]) -> None:
    """Source: "Data types" under each instruction."""
    if operand.dtype not in allowed:
        wanted = ", ".join(sorted(map(str, allowed)))
        rule("wrong-dtype", f"{_operand(name)} is {operand.dtype}, but must be one of: {wanted}")


def check_start_partition(name: str, tile: Operand) -> None:
    """For the compute engines; DMA may start anywhere.

    Source: the Trainium/Inferentia2 architecture guide, on accessing SBUF and PSUM.
    """
    if not (tile.on_chip and tile.start_partition):
        return
    count, start = tile.shape[0], tile.start_partition
    alignment = partitions_taken(count)
    if start % alignment:
        allowed = " or ".join(map(str, range(0, PARTITIONS, alignment)))
        report(
            "start-partition",
            f"{_operand(name)} starts at partition {start}, but a compute engine can reach "
            f"{plural(count, 'partition')} only from partition {allowed}",
            "move the rows with nisa.dma_copy, which may start at any partition",
            # AWS's tests of neuronxcc.nki start anywhere, so that compiler may move the rows.
            severity="warning" if current_core().legacy else "error",
        )


def check_tiles(**tiles: Any) -> None:
    """Operands of a compute engine: on chip, well started, with the same number of partitions.

    An operand that is None is skipped.
    """
    partitions = 0
    for name, tile in tiles.items():
        if not (isinstance(tile, Operand) and tile.on_chip):
            if tile is None and name != "dst":
                continue
            check_buffer(name, tile, *ON_CHIP)
        if tile.start_partition:
            check_start_partition(name, tile)
        check_fixed_offset(name, tile)
        if tile.dtype is int64:  # Source: ``scalar_load``.
            refuse("wrong-dtype", f"{_operand(name)} is int64, which only DMA and scalars take")
        if tile.shape[0] != partitions:
            if partitions:
                check_same_partitions(**tiles)
            partitions = tile.shape[0]


def check_same_partitions(**tiles: Operand | None) -> None:
    given = {name: tile for name, tile in tiles.items() if tile is not None}
    if len({tile.shape[0] for tile in given.values()}) > 1:
        _refuse_mismatch(
            "partitions",
            {name: tile.shape[0] for name, tile in given.items()},
            "engines do not broadcast across partitions: slice every operand to the same rows",
        )


def check_same_free_size(**tiles: Operand | None) -> None:
    shape = None
    for tile in tiles.values():
        if tile is not None and tile.shape != shape:
            if shape is not None:
                break
            shape = tile.shape
    else:
        return
    sizes = {name: tile.free_size for name, tile in tiles.items() if tile is not None}
    if len(set(sizes.values())) > 1:
        _refuse_mismatch("elements per partition", sizes, "")


def check_member(name: str, value: Any, kind: type[Enum]) -> None:
    if not isinstance(value, kind):
        span = releases.NO_INTEGER_FOR_ENUM
        if type(value) is int and not holds(span):
            not_emulated(f"the numbers that stood for nisa.{kind.__name__}", "name the member")
        choices = ", ".join(f"nisa.{kind.__name__}.{member}" for member in kind.__members__)
        refuse(
            "kernel-exception",
            f"{_operand(name)} is {value!r}, but must be one of: {choices}",
            notes=[f"a number for an enum is refused {span}"] if type(value) is int else [],
        )


def _refuse_mismatch(unit: str, counts: dict[str, int], help: str) -> None:
    listed = ", ".join(f"`{name}` has {count}" for name, count in counts.items())
    name = current_instruction()
    refuse("tile-shape", f"the operands of {name} need the same number of {unit}: {listed}", help)
