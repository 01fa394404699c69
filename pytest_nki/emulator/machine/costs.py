"""What an instruction asks of a NeuronCore, in units that no clock rate enters."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Target(NamedTuple):
    """What a cost formula may know, besides its instruction's arguments."""

    generation: int
    engine: str
    legacy: bool


@dataclass(frozen=True, slots=True)
class Work:
    """Cycles of the plan's engine."""

    cycles: float
    is_documented: bool = True
    # If the kernel leaves the engine open: the cycles that it would take on the Scalar Engine.
    scalar_cycles: float | None = None
    # For a matmul: loading the stationary tile, which is hidden unless the engine had to wait.
    load_cycles: float = 0.0
    is_float32_matmul: bool = False
    # For a matmul on a part of the array: which part, and its share of the whole.
    tile: tuple[Hashable, float] | None = None


@dataclass(frozen=True, slots=True)
class Transfer:
    """Data for the DMA engines to move."""

    partitions: int
    bytes_per_partition: float
    runs_per_partition: float  # contiguous pieces, each of which needs a descriptor
    efficiency: float = 1.0  # the share of a plain copy's rate
    is_indirect: bool = False
    sends: tuple[int, Hashable] | None = None  # to which core, on which pipe


@dataclass(frozen=True, slots=True)
class Wait:
    """For a message from that core on that pipe; or, with none, for the other core's barrier."""

    receives: tuple[int, Hashable] | None = None


Cost = Work | Transfer | Wait

# A function of a Target and these arguments. It is called only if a launch is estimated.
Formula = tuple[Callable[..., Cost], tuple[Any, ...]]
