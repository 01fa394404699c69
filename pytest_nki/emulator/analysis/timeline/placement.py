"""Gives each instruction of a launch its engine, its duration and its start."""

from dataclasses import dataclass

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.estimate import ENGINES
from pytest_nki.emulator.analysis.timeline import rates
from pytest_nki.emulator.analysis.timeline.cores import waits_between_cores
from pytest_nki.emulator.analysis.timeline.dependences import dependences
from pytest_nki.emulator.analysis.timeline.prices import SCALAR, TENSOR, VECTOR
from pytest_nki.emulator.analysis.timeline.rectangles import rectangles
from pytest_nki.emulator.analysis.timeline.scheduler import start_times
from pytest_nki.emulator.analysis.timeline.stream import Stream, read_stream
from pytest_nki.emulator.state.run import Run


@dataclass
class Timeline:
    """The arrays have an element for each instruction of the stream. Times are nanoseconds."""

    stream: Stream
    engine: Array
    start: Array
    duration: Array

    @property
    def span(self) -> float:
        return float((self.start + self.duration).max(initial=0))

    def on(self, core: int, engine: int) -> Array:
        """The instructions of one engine, in the order in which they run."""
        chosen = np.flatnonzero((self.engine == engine) & (self.stream.core == core))
        return chosen[np.argsort(self.start[chosen], kind="stable")]


def timeline_of(run: Run) -> Timeline:
    stream = read_stream(run)
    count = len(stream.price)
    engine = stream.column("engine", np.int64)
    duration = np.maximum(stream.column("ns") * stream.moved, stream.column("least_ns"))
    _balance_engines(stream, engine, duration)
    _overlap_tiled_matmuls(stream, engine, duration)

    edges = [dependences(rectangles(run, stream)), *waits_between_cores(stream)]
    keys = np.sort(np.concatenate([earlier * count + later for earlier, later in edges]))
    earlier, later = np.divmod(keys[np.diff(keys, prepend=-1) != 0], max(count, 1))
    waiting = _first_matmuls_to_wait(engine, earlier, later)
    duration[waiting] += stream.column("load_ns")[waiting]

    ghz = rates.RATES[run.launch.device.generation].ghz
    delays = [rates.START_CYCLES[each] / ghz[each] for each in ENGINES[:-1]]
    delay = np.array([*delays, rates.DMA_START_NS, 0.0])[engine]  # the last is NO_ENGINE's
    lane = stream.core * len(ENGINES) + engine
    return Timeline(stream, engine, start_times(lane, duration, delay, earlier, later), duration)


def _balance_engines(stream: Stream, engine: Array, duration: Array) -> None:
    """The legacy compiler moves work from Vector to Scalar, where the kernel leaves it free to."""
    if not any(price.scalar_ns for price in stream.prices):
        return
    on_scalar = stream.column("scalar_ns")
    lead = np.where(engine == VECTOR, duration, 0) - np.where(engine == SCALAR, duration, 0)
    for core in range(stream.cores):
        own = np.flatnonzero(stream.core == core)
        leads = np.cumsum(lead[own]) - lead[own]
        movable = np.flatnonzero((on_scalar[own] > 0) & (engine[own] == VECTOR))
        places, moved, closed = own[movable], [], 0.0
        columns = places, leads[movable], duration[places], on_scalar[places]
        for place, ahead, here, there in zip(*(each.tolist() for each in columns), strict=True):
            if ahead - closed > there:
                closed += here + there
                moved.append(place)
        engine[moved], duration[moved] = SCALAR, on_scalar[moved]


def _overlap_tiled_matmuls(stream: Stream, engine: Array, duration: Array) -> None:
    """Matmuls on different parts of the array run side by side."""
    if not any(price.tile for price in stream.prices):
        return
    parts: dict[object, int] = {None: 0}
    part = [parts.setdefault(each.tile and each.tile[0], len(parts)) for each in stream.prices]
    share = np.array([each.tile[1] if each.tile else 1.0 for each in stream.prices])
    matmuls = np.flatnonzero(engine == TENSOR)
    price = stream.price[matmuls]
    own, previous = np.array(part)[price[1:]], np.array(part)[price[:-1]]
    beside = (own != previous) & (previous != 0)
    duration[matmuls[1:][beside]] *= share[price[1:][beside]]


def _first_matmuls_to_wait(engine: Array, earlier: Array, later: Array) -> Array:
    """For each instruction of another engine, the first on the Tensor Engine that waits for it.

    A wait stands between two matmuls, so the second cannot load its stationary tile during the
    first. Source: the Trainium architecture guide, on the background LoadStationary.
    """
    crosses = (engine[later] == TENSOR) & (engine[earlier] > TENSOR)
    earlier, later = earlier[crosses], later[crosses]
    return np.unique(later[np.diff(earlier, prepend=-1) != 0])
