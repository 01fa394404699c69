"""A timeline in Chrome's Trace Event Format, which Perfetto opens."""

import json
from functools import cache

import numpy as np

from pytest_nki.core.estimate import ENGINES, Estimate
from pytest_nki.emulator.analysis.timeline.lines import Lines
from pytest_nki.emulator.analysis.timeline.placement import Timeline


def chrome_trace(name: str, estimate: Estimate, timeline: Timeline, lines: Lines) -> str:
    """A process for each core, a thread for each engine, and a slice for each instruction."""
    stream = timeline.stream
    events = []
    for core in range(stream.cores):
        events.append(_naming("process_name", core, 0, f"core {core} (estimated)"))
        for engine, title in enumerate(ENGINES):
            events.append(_naming("thread_name", core, _thread(core, engine), title))

    @cache
    def opening(core: int, engine: int, price: int, line: int) -> str:
        source = lines.sources[line]
        event = {
            "name": f"{stream.prices[price].plan.name} {source}",
            "cat": ENGINES[engine],
            "ph": "X",
            "pid": core + 1,
            "tid": _thread(core, engine),
            "args": {"file": source.path, "line": source.line, "source": source.text.strip()},
        }
        return json.dumps(event)[:-1]

    timed = np.flatnonzero(timeline.engine >= 0)
    timed = timed[np.argsort(timeline.start[timed], kind="stable")]
    # Both ends are rounded, since Perfetto drops a slice that overlaps the next by a nanosecond.
    start, end = np.round(timeline.start), np.round(timeline.start + timeline.duration)
    columns = stream.core, timeline.engine, stream.price, lines.line, start, end - start
    events += (
        f'{opening(core, engine, price, line)}, "ts": {ts / 1000}, "dur": {length / 1000}}}'
        for core, engine, price, line, ts, length in zip(
            *(column[timed].tolist() for column in columns), strict=True
        )
    )
    about = {
        "kernel": name,
        "kind": "an estimate by pytest-nki's model, not a measurement",
        "estimated_total_us": estimate.total_us,
        "caveats": estimate.caveats,
    }
    header = json.dumps({"displayTimeUnit": "ns", "otherData": about})[:-1]
    return f'{header}, "traceEvents": [\n' + ",\n".join(events) + "\n]}\n"


def _naming(kind: str, core: int, thread: int, name: str) -> str:
    event = {"name": kind, "ph": "M", "pid": core + 1, "tid": thread, "args": {"name": name}}
    return json.dumps(event)


def _thread(core: int, engine: int) -> int:
    return 10 * (core + 1) + engine
