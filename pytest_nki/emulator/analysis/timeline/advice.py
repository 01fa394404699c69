"""What to say beside an estimate: how far to trust it, and what its numbers suggest."""

from collections.abc import Callable, Iterator

import numpy as np

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.estimate import Estimate, microseconds
from pytest_nki.emulator.analysis.timeline import rates
from pytest_nki.emulator.analysis.timeline.lines import Lines
from pytest_nki.emulator.analysis.timeline.placement import Timeline
from pytest_nki.emulator.analysis.timeline.prices import DMA, GPSIMD, TENSOR, Price, is_rewritten
from pytest_nki.emulator.machine.costs import Transfer, Work
from pytest_nki.emulator.memory.storage import PARTITIONS
from pytest_nki.emulator.state.run import Run

_UNCHECKED = "has never been checked against a device"
_UNCHECKED_DEVICES = {"inf2": "Inf2", "trn3": "Trn3"}

_WORTH_A_HINT = 0.15  # of the timeline's length
_IDLE = 0.25  # of the busiest core's work
_STALLED = 0.5  # of the timeline's length, for the busiest engine
_SHORT_RUN_BYTES = 1024


def caveats_of(run: Run, timeline: Timeline, spills: bool) -> Iterator[str]:
    launch, prices = run.launch, timeline.stream.prices
    if spills:
        yield (
            "this is a lower bound: the live tiles do not fit SBUF (sbuf-pressure), "
            "and the compiler's spills are not modelled"
        )
    if device := _UNCHECKED_DEVICES.get(launch.device.name):
        yield f"the model of {device} {_UNCHECKED}"
    if launch.options.lnc > 1:
        yield f"the model of LNC 2 {_UNCHECKED}"
    if any(price.engine == GPSIMD for price in prices):
        yield f"the model of GpSimd {_UNCHECKED}"
    if any(isinstance(price.cost, Transfer) and price.cost.is_indirect for price in prices):
        yield f"the model of indirect DMA {_UNCHECKED}"
    guessed = {
        price.plan.name
        for price in prices
        if (price.plan.engine and price.plan.cost is None)
        or (isinstance(price.cost, Work) and not price.cost.is_documented)
    }
    if guessed:
        yield f"AWS documents no cost for {', '.join(sorted(guessed))}, so the model guesses"
    if run.rank is not None:
        yield "this is rank 0 alone, and leaves out the network and the waits for other ranks"
    if is_rewritten(launch):
        yield "the legacy compiler rewrites kernels, so a device may be far faster or slower"


def hints_of(estimate: Estimate, timeline: Timeline, lines: Lines) -> Iterator[str]:
    span_us = timeline.span / 1000
    work = [max(core.values()) for core in estimate.busy_us]
    for core, time in enumerate(work):
        if time < _IDLE * max(work):
            state = f"works for {microseconds(time)} of {microseconds(span_us)}"
            yield (
                f"core {core} is idle{f' but for a while: it {state}' if time else ''}; "
                "share the work between the cores with nl.program_id"
            )
    for applies, describe in _HINTS:
        if found := _weigh(applies, timeline, lines):
            time_us, price, source = found
            yield f"{describe(price)} ({microseconds(time_us)}, most of it at {source})"
    if len(timeline.start) > 16 and max(work) < _STALLED * span_us:
        waits = [line for line in estimate.by_line if line.engine == estimate.bound_by]
        longest = max(waits, key=lambda line: line.waited_us)
        yield (
            f"no engine works for more than {max(work) / span_us:.0%} of the time, and "
            f"{longest.engine} waits longest before {longest.location}; a tile that is allocated "
            "inside its loop lets the passes overlap"
        )


def _weigh(
    applies: Callable[[Price], bool], timeline: Timeline, lines: Lines
) -> tuple[float, Price, SourceLine] | None:
    """The matching instructions' time, costliest price and line. None if not worth a hint."""
    stream = timeline.stream
    chosen = np.flatnonzero(np.array([applies(each) for each in stream.prices], bool)[stream.price])
    duration = timeline.duration[chosen]
    time = np.bincount(stream.core[chosen], duration).max(initial=0)
    if time <= _WORTH_A_HINT * timeline.span:
        return None
    line = np.bincount(lines.line[chosen], duration).argmax()
    price = np.bincount(stream.price[chosen], duration * (lines.line[chosen] == line)).argmax()
    return float(time) / 1000, stream.prices[price], lines.sources[line]


def _run_bytes(price: Price) -> float:
    cost = price.cost
    return cost.bytes_per_partition / cost.runs_per_partition if isinstance(cost, Transfer) else 0


def _partitions(price: Price) -> int:
    if isinstance(price.cost, Transfer):
        return price.cost.partitions
    operands = price.plan.reads + price.plan.writes
    return max((form.shape[0] for form in operands if form.on_chip), default=PARTITIONS)


def _uses_few_partitions(price: Price) -> bool:
    if price.engine == TENSOR and price.plan.reads:  # those of its inputs are the contraction
        return price.tile is None and price.plan.reads[0].shape[0] <= PARTITIONS // 2
    return _partitions(price) <= PARTITIONS // 2


def _few_partitions(price: Price) -> str:
    count = price.plan.reads[0].shape[0] if price.engine == TENSOR else _partitions(price)
    if price.engine == DMA:
        engines = -(-count // rates.PARTITIONS_PER_DMA_ENGINE)
        loss = f"so it uses {engines} of the {rates.DMA_ENGINES} DMA engines"
    else:
        loss = f"and {PARTITIONS} would take no longer"
    return f"{price.plan.name} works on only {count} of {PARTITIONS} partitions, {loss}"


_HINTS: list[tuple[Callable[[Price], bool], Callable[[Price], str]]] = [
    (
        lambda price: 0 < _run_bytes(price) < _SHORT_RUN_BYTES,
        lambda price: (
            f"short DMA runs: {_run_bytes(price):,.0f} contiguous bytes at a time, "
            "where the peak needs 2 to 4 KiB in each partition"
        ),
    ),
    (_uses_few_partitions, _few_partitions),
    (
        lambda price: isinstance(price.cost, Work) and price.cost.is_float32_matmul,
        lambda _: "a float32 matmul takes 4 times as long as one in bfloat16 or tfloat32",
    ),
]
