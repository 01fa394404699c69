"""The text of ``--nki-cost``, which the terminal and the page share."""

from collections.abc import Iterator

from pytest_nki.core.estimate import ENGINES, CostReport, Estimate, microseconds
from pytest_nki.core.records import LaunchRecord
from pytest_nki.core.text import plural
from pytest_nki.reporting.run_record import RunRecord

_LINES_SHOWN = 5
_LONGEST_SOURCE = 70


def cost_lines(run: RunRecord) -> Iterator[str]:
    groups = [("outside any test", run.launches)] + [(t.nodeid, t.launches) for t in run.tests]
    for name, launches in groups:
        for launch, count in distinct_costs(launches):
            assert launch.cost is not None
            yield f"{name}: {launch_title(launch, count)}"
            yield from (f"  {line}" for line in (*times_of(launch), *details_of(launch.cost)))
            if launch.cost.timeline_file:
                yield f"  timeline: {launch.cost.timeline_file}"
            yield ""


def distinct_costs(launches: list[LaunchRecord]) -> list[tuple[LaunchRecord, int]]:
    """The launches that have a cost report. Equal ones in a row appear once, with a count."""
    found: list[tuple[LaunchRecord, int]] = []
    for launch in launches:
        if launch.cost is None:
            continue
        if found and _identity(found[-1][0]) == _identity(launch):
            found[-1] = found[-1][0], found[-1][1] + 1
        else:
            found.append((launch, 1))
    return found


def _identity(launch: LaunchRecord) -> object:
    return launch.kernel, launch.device, launch.latency_ms, launch.cost and launch.cost.estimate


def launch_title(launch: LaunchRecord, count: int) -> str:
    repeats = f" ({count:,} launches)" if count > 1 else ""
    return f"{launch.kernel} on {launch.device}, LNC {launch.lnc}{repeats}"


def times_of(launch: LaunchRecord) -> Iterator[str]:
    cost = launch.cost
    assert cost is not None
    if estimate := cost.estimate:
        yield (
            f"estimate: {microseconds(estimate.total_us)}, bound by {estimate.bound_by} "
            "(from a model, not a measurement)"
        )
    else:
        yield f"estimate: none, because {cost.why_none}"
    if cost.compiler_us is not None:
        yield f"the compiler's estimate: {microseconds(cost.compiler_us)}"
    if launch.latency_ms is not None:
        yield f"measured on the device: {microseconds(1000 * launch.latency_ms)}"


def details_of(cost: CostReport) -> Iterator[str]:
    estimate = cost.estimate
    if estimate is None:
        return
    yield (
        f"{cost.compute_share:.1%} of peak compute, {cost.bandwidth_share:.1%} of peak DMA "
        f"bandwidth, {plural(cost.instructions, 'instruction')} unrolled"
    )
    yield from _engine_table(estimate)
    if estimate.by_line:
        yield "costliest lines:"
    for line in estimate.by_line[:_LINES_SHOWN]:
        source = line.location.text.strip()[:_LONGEST_SOURCE]
        yield f"{microseconds(line.busy_us):>14}  {line.engine:6}  {line.location}  {source}"
    yield from (f"hint: {hint}" for hint in cost.hints)
    yield from (f"caveat: {caveat}" for caveat in estimate.caveats)


def _engine_table(estimate: Estimate) -> Iterator[str]:
    yield "busy  " + "".join(f"{engine:>14}" for engine in ENGINES)
    for core, busy in enumerate(estimate.busy_us):
        times = (microseconds(busy[engine]) if busy.get(engine) else "-" for engine in ENGINES)
        yield f"core {core}" + "".join(f"{time:>14}" for time in times)
