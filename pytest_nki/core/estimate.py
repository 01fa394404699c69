"""A launch's time by the emulator's model of a NeuronCore. Nothing here is a measurement."""

from dataclasses import dataclass, field

from pytest_nki.core.diagnostic import SourceLine

ENGINES = ("tensor", "vector", "scalar", "gpsimd", "dma")

# Raise this with any change that moves an estimate. Baselines of another version compare by
# counts, so that an upgrade fails no unchanged kernel.
MODEL_VERSION = 1


@dataclass(frozen=True)
class LineTime:
    """What one kernel line costs one engine, summed over the cores."""

    location: SourceLine
    engine: str
    instructions: int
    busy_us: float
    waited_us: float  # how long the engine stood idle just before these instructions


@dataclass(frozen=True)
class Estimate:
    """How long a launch would take on a device, by a model. It is not a measurement."""

    total_us: float  # with the fixed time of a launch
    bound_by: str  # the busiest engine of any core
    busy_us: tuple[dict[str, float], ...]  # for each core, by engine
    by_line: tuple[LineTime, ...] = ()  # the costliest first
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Lane:
    """One engine's timeline in equal slices, which is as much as a picture can show."""

    core: int
    engine: str
    busy_percent: list[int]
    lines: list[int]  # for each slice, a place in ``by_line``; -1 if the engine is idle


@dataclass
class CostReport:
    """A launch's estimate, with what ``--nki-cost`` shows beside it."""

    estimate: Estimate | None = None
    why_none: str = ""
    launch_us: float = 0.0  # the fixed part of the estimate, which the lanes leave out
    is_lower_bound: bool = False
    instructions: int = 0  # with every loop unrolled
    compute_share: float = 0.0  # of the Tensor Engines' peak for 16-bit floats
    bandwidth_share: float = 0.0  # of the DMA engines' peak
    hints: list[str] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)
    compiler_us: float | None = None  # the Neuron compiler's own estimate
    timeline_file: str = ""


def microseconds(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1}f} us"
