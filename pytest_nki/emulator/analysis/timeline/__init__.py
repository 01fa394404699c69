"""Estimates a launch's time by scheduling its log on each core's engines.

``stream`` reads the log and ``prices`` times each plan. ``buffers``, ``rectangles``,
``dependences`` and ``cores`` find what waits for what, and ``placement`` hands that to the
``scheduler``. The other modules describe the result.
"""

import numpy as np

from pytest_nki.core.estimate import ENGINES, CostReport, Estimate
from pytest_nki.emulator.analysis.liveness import spills
from pytest_nki.emulator.analysis.timeline import rates
from pytest_nki.emulator.analysis.timeline.advice import caveats_of, hints_of
from pytest_nki.emulator.analysis.timeline.chrome_trace import chrome_trace
from pytest_nki.emulator.analysis.timeline.lines import Lines, in_microseconds
from pytest_nki.emulator.analysis.timeline.placement import Timeline, timeline_of
from pytest_nki.emulator.state.run import Run


def cost_of(run: Run) -> tuple[CostReport, str]:
    """The report, and with ``--nki-cost`` its Chrome trace. The logs must have been kept whole."""
    launch, timeline = run.launch, timeline_of(run)
    lines = Lines(timeline)
    busy_us, is_lower_bound = lines.busy_us(), any(map(spills, run.cores))
    estimate = Estimate(
        in_microseconds(rates.LAUNCH_NS + timeline.span),
        max(ENGINES, key=lambda engine: max(core[engine] for core in busy_us)),
        busy_us,
        lines.by_line,
        tuple(caveats_of(run, timeline, is_lower_bound)),
    )
    report = CostReport(estimate, launch_us=rates.LAUNCH_NS / 1000, is_lower_bound=is_lower_bound)
    if not launch.settings.cost:
        return report, ""
    _add_shares(report, timeline, rates.RATES[launch.device.generation])
    report.hints, report.lanes = list(hints_of(estimate, timeline, lines)), lines.lanes()
    return report, chrome_trace(launch.name, estimate, timeline, lines)


def _add_shares(report: CostReport, timeline: Timeline, table: rates.Rates) -> None:
    stream = timeline.stream
    uses = np.bincount(stream.price, minlength=len(stream.prices)).tolist()
    plans = [(price.plan, count) for price, count in zip(stream.prices, uses, strict=True)]
    core_ns = stream.cores * (rates.LAUNCH_NS + timeline.span)
    operations = sum(plan.matmul_operations * count for plan, count in plans)
    moved = float(np.array([plan.dma_bytes or 0 for plan, _ in plans])[stream.price] @ stream.moved)
    peak_operations = rates.MULTIPLY_ACCUMULATES_PER_CYCLE * table.ghz["tensor"]
    report.instructions = sum(count for plan, count in plans if plan.engine)
    report.compute_share = operations / (peak_operations * core_ns)
    report.bandwidth_share = moved / (rates.DMA_ENGINES * table.dma_bytes_per_ns * core_ns)
