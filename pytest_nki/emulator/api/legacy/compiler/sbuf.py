"""``neuronxcc.nki.compiler.sbuf``."""

from collections.abc import Sequence

from pytest_nki.emulator.api.legacy.allocators import Allocator, Placement, physical_tile
from pytest_nki.emulator.memory.storage import SBUF, MemoryRegion

__all__ = ["alloc", "auto_alloc", "mod_alloc"]


def auto_alloc() -> MemoryRegion:
    return SBUF


def alloc(func: Placement) -> Allocator:
    return Allocator(SBUF, func)


def mod_alloc(
    *,
    base_addr: int,
    base_partition: int = 0,
    num_par_tiles: Sequence[int] = (),
    num_free_tiles: Sequence[int] = (),
) -> Allocator:
    return alloc(
        lambda block, partitions, row_bytes: (
            base_partition + physical_tile(block, num_par_tiles) * partitions,
            base_addr + physical_tile(block, num_free_tiles) * row_bytes,
        )
    )
