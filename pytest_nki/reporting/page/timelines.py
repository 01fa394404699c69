"""Draws each launch's estimated timeline, with a lane for each engine of each core."""

import itertools
from collections.abc import Iterator

from pytest_nki.core.estimate import ENGINES, CostReport, Lane, LineTime, microseconds
from pytest_nki.core.records import LaunchRecord
from pytest_nki.core.text import plural
from pytest_nki.reporting.costs import details_of, distinct_costs, launch_title, times_of
from pytest_nki.reporting.markup import element, escape
from pytest_nki.reporting.matrix import Matrix

# In pixels.
_LEFT, _WIDTH, _RIGHT = 100, 720, 8
_LANE, _BAR, _AXIS = 20, 16, 18

_MOST_SHOWN = 100
_MOST_OPEN = 5


def timelines(matrix: Matrix) -> str:
    launches = [
        (test.name, launch, count)
        for _, test in matrix.results()
        for launch, count in distinct_costs(test.launches)
    ]
    launches.sort(key=lambda each: -_total_us(each[1]))
    parts = [
        _entry(name, launch, count, is_open=place < _MOST_OPEN)
        for place, (name, launch, count) in enumerate(launches[:_MOST_SHOWN])
    ]
    if rest := launches[_MOST_SHOWN:]:
        shorter = plural(len(rest), "shorter launch is", "shorter launches are")
        parts.append(element("p", f"{shorter} only in the terminal and the JSON report."))
    return "".join(parts)


def _total_us(launch: LaunchRecord) -> float:
    return launch.cost.estimate.total_us if launch.cost and launch.cost.estimate else 0.0


def _entry(name: str, launch: LaunchRecord, count: int, *, is_open: bool) -> str:
    cost = launch.cost
    assert cost is not None
    title = f"{name}: {launch_title(launch, count)}"
    if cost.estimate:
        title += f": an estimated {microseconds(cost.estimate.total_us)}"
    details = list(details_of(cost))
    if cost.timeline_file:
        details.append(f"timeline, for Perfetto: {cost.timeline_file}")
    return (
        f"<details{' open' if is_open else ''}>{element('summary', title)}"
        + element("pre", "\n".join(times_of(launch)))
        + _figure(cost)
        + element("pre", "\n".join(details))
        + "</details>"
    )


def _figure(cost: CostReport) -> str:
    if cost.estimate is None or not cost.lanes:
        return ""
    parts = []
    for place, lane in enumerate(cost.lanes):
        kind = lane.engine if lane.engine in ENGINES else ""
        parts.append(
            f'<g class="lane {kind}" transform="translate({_LEFT} {place * _LANE})">'
            f'<text x="-6" y="{_BAR - 4}">{escape(f"core {lane.core} {lane.engine}")}</text>'
            f'<rect width="{_WIDTH}" height="{_BAR}"/>'
            f"{''.join(_bars(lane, cost.estimate.by_line))}</g>"
        )
    height, span_us = len(cost.lanes) * _LANE, cost.estimate.total_us - cost.launch_us
    for share, anchor in (0, "start"), (0.25, ""), (0.5, ""), (0.75, ""), (1, "end"):
        parts.append(
            f'<text x="{_LEFT + share * _WIDTH:g}" y="{height + 10}" '
            f'text-anchor="{anchor or "middle"}">{microseconds(share * span_us)}</text>'
        )
    caption = (
        "The estimated timeline, without the launch's fixed time. A bar's height is the share of "
        "its slice in which the engine works. Point at a bar for its kernel line."
    )
    return (
        '<figure><svg class="timeline" role="img" aria-label="Estimated timeline" '
        f'width="{_LEFT + _WIDTH + _RIGHT}" height="{height + _AXIS}">{"".join(parts)}</svg>'
        f"{element('figcaption', caption)}</figure>"
    )


def _bars(lane: Lane, by_line: tuple[LineTime, ...]) -> Iterator[str]:
    """One path for each kernel line."""
    step = _WIDTH / max(1, len(lane.lines))
    outlines: dict[int, str] = {}
    x = 0.0
    for (line, percent), run in itertools.groupby(zip(lane.lines, lane.busy_percent, strict=False)):
        width = step * len(list(run))
        if 0 <= line < len(by_line):
            height = max(1, round(_BAR * percent / 100))
            bar = f"M{x:g} {_BAR}v-{height}h{width:g}v{height}z"
            outlines[line] = outlines.get(line, "") + bar
        x += width
    for place, (line, outline) in enumerate(outlines.items()):
        where = by_line[line].location
        title = element("title", f"{where}  {where.text.strip()}")
        yield f'<path opacity="{0.65 if place % 2 else 1}" d="{outline}">{title}</path>'
