"""Where direct allocation puts each block. Source: ``nki.compiler.sbuf.alloc`` and its kin."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_nki.emulator.memory.storage import PSUM, PSUM_BANK_BYTES, MemoryRegion
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import Core

# A block's index, its partitions and its bytes per partition, to its place.
Placement = Callable[..., Any]
_PARAMETERS = ("idx", "pdim_size", "fdim_size")


@dataclass(frozen=True)
class Allocator:
    buffer: MemoryRegion
    place: Placement

    @cached_property
    def _takes_keywords(self) -> bool:
        """AWS's samples pass partials that can be called only with the documented names."""
        try:
            return set(_PARAMETERS) <= set(inspect.signature(self.place).parameters)
        except (TypeError, ValueError):
            return False

    def address(self, block: tuple[int, ...], partitions: int, row_bytes: int) -> tuple[int, int]:
        if self._takes_keywords:
            place = self.place(idx=block, pdim_size=partitions, fdim_size=row_bytes)
        else:
            place = self.place(block, partitions, row_bytes)
        parts = ("bank_id",) * (self.buffer is PSUM) + ("start_partition", "byte_addr")
        if not isinstance(place, (tuple, list)) or len(place) != len(parts):
            refuse(
                "kernel-exception",
                f"the function of {self.buffer.name}.alloc must return ({', '.join(parts)}), "
                f"but returned {place!r}",
            )
        *bank, partition, byte = place
        return partition, byte + sum(bank) * PSUM_BANK_BYTES


def physical_tile(block: tuple[int, ...], counts: Sequence[int]) -> int:
    """The number of the physical tile, when each block axis wraps around at its count."""
    if block and counts and len(counts) != len(block):
        refuse(
            "tile-shape",
            f"mod_alloc needs a number of tiles for each of {len(block)} block axes, "
            f"but has {tuple(counts)}",
        )
    number = 0
    for index, count in zip(block, counts, strict=False):
        number = number * count + index % count
    return number


def ignores_addresses(core: Core) -> bool:
    kernel = core.run.launch.kernel
    return kernel is not None and any(each.name == "force_auto_alloc" for each in kernel.directives)
