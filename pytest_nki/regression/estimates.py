"""What a baseline remembers of an estimate, and where a later estimate differs from it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from pytest_nki.core.estimate import ENGINES, MODEL_VERSION, Estimate, LineTime, microseconds

_LINES_STORED = 8
_LINES_SHOWN = 3


@dataclass(frozen=True)
class StoredEstimate:
    model: int
    total_us: float
    busy_us: list[dict[str, float]]  # for each core, the engines that work
    # Each engine's costliest lines. A line is known by its time alone, which stays the same when
    # the line is moved or reworded.
    lines_us: dict[str, list[float]]

    @classmethod
    def of(cls, estimate: Estimate) -> "StoredEstimate":
        lines = {
            engine: [_rounded(line.busy_us) for line in lines[:_LINES_STORED]]
            for engine in ENGINES
            if (lines := _lines_of(estimate, engine))
        }
        busy = [
            {engine: _rounded(time) for engine, time in core.items() if time}
            for core in estimate.busy_us
        ]
        return cls(MODEL_VERSION, _rounded(estimate.total_us), busy, lines)


def engine_changes(now: StoredEstimate, before: StoredEstimate) -> Iterator[str]:
    for core, engine, old, new in sorted(_busy_times(now, before), key=lambda each: each[:2]):
        if new != old:
            where = f" of core {core}" if max(len(now.busy_us), len(before.busy_us)) > 1 else ""
            yield f"{engine}{where}: {microseconds(old)} -> {microseconds(new)}"


def only_sheds_work(now: StoredEstimate, before: StoredEstimate) -> bool:
    """Whether some engine works less, and none more."""
    steps = [new - old for _, _, old, new in _busy_times(now, before)]
    return max(steps, default=0) <= 0 and min(steps, default=0) < 0


def blame_for_rise(estimate: Estimate, before: StoredEstimate) -> Iterator[str]:
    """The engine that lost the most time, and the lines on which it did."""
    now = StoredEstimate.of(estimate)
    _, engine, old, new = max(_busy_times(now, before), key=lambda each: each[3] - each[2])
    if new > old:
        lines = _lines_of(estimate, engine)
        changed = _changed(lines, before.lines_us.get(engine, []))
        yield (
            f"lines whose time on {engine} changed:" if changed else f"costliest lines on {engine}:"
        )
        yield from (_shown(line.busy_us, line) for line in (changed or lines)[:_LINES_SHOWN])
    # What no engine's work explains, waiting does.
    if new - old < (now.total_us - before.total_us) / 2:
        engine = estimate.bound_by
        lines = sorted(_lines_of(estimate, engine), key=lambda line: -line.waited_us)
        if waits := [line for line in lines[:_LINES_SHOWN] if line.waited_us]:
            yield f"the engines overlap less; {engine} waits longest before these lines:"
            yield from (_shown(line.waited_us, line) for line in waits)


def _busy_times(
    now: StoredEstimate, before: StoredEstimate
) -> Iterator[tuple[int, str, float, float]]:
    nothing: dict[str, float] = {}
    for core, (old, new) in enumerate(zip_longest(before.busy_us, now.busy_us, fillvalue=nothing)):
        for engine in ENGINES:
            yield core, engine, old.get(engine, 0.0), new.get(engine, 0.0)


def _changed(lines: list[LineTime], stored: list[float]) -> list[LineTime]:
    unmatched = Counter(stored)
    too_cheap_to_be_stored = min(stored) if len(stored) >= _LINES_STORED else 0.0
    changed = []
    for line in lines:
        time = _rounded(line.busy_us)
        if unmatched[time]:
            unmatched[time] -= 1
        elif time > too_cheap_to_be_stored:
            changed.append(line)
    return changed


def _lines_of(estimate: Estimate, engine: str) -> list[LineTime]:
    return [line for line in estimate.by_line if line.engine == engine]


def _shown(time_us: float, line: LineTime) -> str:
    return f"  {microseconds(time_us):>12}  {line.location}  {line.location.text.strip()[:80]}"


def _rounded(time_us: float) -> float:
    return round(time_us, 3)
