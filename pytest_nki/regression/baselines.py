"""Decides whether a measurement is worse than its baseline, and says where the cost lies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_nki.core.estimate import CostReport, microseconds
from pytest_nki.core.launch import Counts, Timing
from pytest_nki.core.records import BaselineChange
from pytest_nki.regression.baseline_files import Measurement
from pytest_nki.regression.estimates import (
    StoredEstimate,
    blame_for_rise,
    engine_changes,
    only_sheds_work,
)

DEFAULT_THRESHOLD = 0.10

_CLEAR_FALL = 0.10  # the model is checked on gaps of this size; a smaller one is too close to call
_REORDERING = 0.02  # less work can lengthen a schedule a little, by changing its order
_DEVIATIONS = 2  # a change within this many standard deviations may be noise
_LINES_SHOWN = 3
# Each metric's unit, and the cost by line that adds up to it.
_TOTALS = {
    "DMA bytes": ("dma_bytes", "bytes"),
    "DMA transfers": ("dma_transfers", "transfers"),
    "matmul operations": ("matmul_operations", "operations"),
    "peak SBUF per partition": ("peak_sbuf_bytes", "bytes"),
    "peak PSUM per partition": ("peak_psum_bytes", "bytes"),
}


@dataclass
class Judgement:
    changes: list[BaselineChange] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)  # for the failure
    notices: list[str] = field(default_factory=list)  # for the summary of a run that passes
    run_notices: list[str] = field(default_factory=list)  # said once, for all the tests
    asides: list[str] = field(default_factory=list)  # said only beside other news

    @property
    def regressed(self) -> bool:
        return any(change.regressed for change in self.changes)


def judge(
    measured: Measurement,
    baseline: Measurement | None,
    threshold: float,
    count_threshold: float,
    cost: CostReport | None = None,
) -> Judgement:
    """Compare with the baseline, like with like: counts, estimates and times never mix."""
    judgement = Judgement()
    if measured.timing:
        before = baseline.timing if baseline else None
        _judge_timing(measured.kernel, measured.timing, before, threshold, judgement)
        if before and baseline and before.cores < measured.timing.cores == baseline.lnc:
            (judgement.evidence if judgement.regressed else judgement.notices).append(
                f"the baseline of {measured.kernel} averages the times of its two cores, and this "
                "run takes the slower core's; --nki-update stores one that can be compared"
            )
    if measured.counts:
        counted = baseline.counts if baseline else None
        excuse = cost and _judge_estimate(measured, cost, baseline, count_threshold, judgement)
        _judge_counts(
            measured.kernel, measured.counts, counted, count_threshold, judgement, excuse or ""
        )
    if baseline and judgement.regressed:
        judgement.evidence += _circumstances(measured.as_stored(), baseline)
    elif baseline and (baseline.kernel, baseline.lnc) != (measured.kernel, measured.lnc):
        judgement.notices.append(
            f"{measured.kernel} at LNC {measured.lnc} was compared with the baseline of "
            f"{baseline.kernel} at LNC {baseline.lnc}; --nki-update stores its own"
        )
    return judgement


def _judge_timing(
    name: str, now: Timing, before: Timing | None, threshold: float, judgement: Judgement
) -> None:
    if before is None:
        judgement.changes.append(BaselineChange(name, "latency", "ms", None, now.mean_ms, False))
        return
    margin = threshold * before.mean_ms
    noise = _DEVIATIONS * math.hypot(before.std_dev_ms, now.std_dev_ms)
    rise = now.mean_ms - before.mean_ms
    # One slow outlier widens the spread, but cannot excuse a run whose best time is too slow.
    always_slower = now.min_ms - before.mean_ms > max(margin, _DEVIATIONS * before.std_dev_ms)
    regressed = rise > max(margin, noise) or always_slower
    judgement.changes.append(
        BaselineChange(name, "latency", "ms", before.mean_ms, now.mean_ms, regressed)
    )
    change = f"{_time(before)} -> {_time(now)} ({_percent(before.mean_ms, now.mean_ms)})"
    if regressed:
        judgement.evidence.append(
            f"device time: {change}, beyond the threshold of {100 * threshold:g}% and the spread"
        )
    elif rise > margin:
        judgement.notices.append(f"{name} may be slower, but its times vary too much: {change}")
    elif -rise > max(margin, noise):
        judgement.notices.append(f"{name} is faster than its baseline: {change}")


def _judge_estimate(
    measured: Measurement,
    cost: CostReport,
    baseline: Measurement | None,
    threshold: float,
    judgement: Judgement,
) -> str:
    """Returns the news of a fall that is clear enough to let counts rise, if there is one."""
    name, now = measured.kernel, measured.estimate
    before = baseline.estimate if baseline else None
    if now is None or cost.estimate is None:
        return ""
    if before is None or before.model != now.model:
        if baseline:
            judgement.run_notices.append(
                f"a baseline has {'the estimate of another model' if before else 'no estimate'}, "
                "so only its counts were compared; --nki-update stores today's estimate"
            )
        else:
            judgement.changes.append(_estimate_change(name, None, now, regressed=False))
        return ""
    old, new = before.total_us, now.total_us
    if only_sheds_work(now, before):
        threshold = max(threshold, _REORDERING)
    regressed = new - old > threshold * old
    news = f"estimated time: {microseconds(old)} -> {microseconds(new)} ({_percent(old, new)})"
    if new != old:
        judgement.changes.append(_estimate_change(name, before, now, regressed=regressed))
    if regressed:
        judgement.evidence.append(news)
        judgement.evidence += (f"  {change}" for change in engine_changes(now, before))
        judgement.evidence += blame_for_rise(cost.estimate, before)
    elif new < old:
        is_clear = old - new >= _CLEAR_FALL * (old - cost.launch_us)
        if is_clear and not cost.is_lower_bound:
            return f"{news}, now bound by {cost.estimate.bound_by}"
        doubt = "only a lower bound, since the kernel spills" if is_clear else "too close to call"
        judgement.asides.append(f"{news}, which is {doubt}")
    return ""


def _estimate_change(
    name: str, before: StoredEstimate | None, now: StoredEstimate, *, regressed: bool
) -> BaselineChange:
    old = before.total_us if before else None
    return BaselineChange(name, "estimated time", "us", old, now.total_us, regressed)


def _judge_counts(
    name: str,
    now: Counts,
    before: Counts | None,
    threshold: float,
    judgement: Judgement,
    excuse: str,
) -> None:
    risen, fallen, excused = [], [], []
    for metric, unit, by_line, old, new in _metrics(now, before):
        if old is None:
            if new:
                judgement.changes.append(BaselineChange(name, metric, unit, None, new, False))
        elif new != old:
            regressed = new - old > threshold * old and not excuse
            judgement.changes.append(BaselineChange(name, metric, unit, old, new, regressed))
            line = f"{metric}: {old:,} -> {new:,} ({_percent(old, new)})"
            if regressed:
                judgement.evidence.append(line)
                risen.append(by_line)
            elif new < old:
                fallen.append(line)
            elif excuse:
                excused.append(line)
    if judgement.regressed:
        judgement.evidence += fallen + judgement.asides
        for cost in dict.fromkeys(risen):
            judgement.evidence += _costliest_lines(now, cost)
    elif fallen or excuse:
        gains = "; ".join(filter(None, [*fallen, excuse, *judgement.asides]))
        judgement.notices.append(f"{name} costs less than its baseline: {gains}")
        if excused:
            judgement.notices.append(
                f"{name} passes although counts rose, since its estimate clearly fell: "
                + "; ".join(excused)
            )


def _metrics(now: Counts, before: Counts | None) -> Iterator[tuple[str, str, str, int | None, int]]:
    for metric, (name, unit) in _TOTALS.items():
        yield metric, unit, name, getattr(before, name, None), getattr(now, name)
    for engine in sorted(now.instructions.keys() | (before.instructions if before else {})):
        old = before.instructions.get(engine, 0) if before else None
        new = now.instructions.get(engine, 0)
        yield f"{engine} instructions", "instructions", "instructions", old, new


def _costliest_lines(counts: Counts, cost: str) -> list[str]:
    costly = [line for line in counts.by_line if getattr(line, cost, 0)]
    costly.sort(key=lambda line: -getattr(line, cost))
    if not costly:
        return []
    return [f"lines with the most {cost.replace('_', ' ').replace('dma', 'DMA')}:"] + [
        f"  {getattr(line, cost):>12,}  {line.location}  {line.location.text.strip()[:80]}"
        for line in costly[:_LINES_SHOWN]
    ]


def _circumstances(measured: Measurement, baseline: Measurement) -> Iterator[str]:
    """What else has changed since the baseline, and may be the cause."""
    now = {"kernel": measured.kernel, "LNC": measured.lnc, **measured.versions}
    then = {"kernel": baseline.kernel, "LNC": baseline.lnc, **baseline.versions}
    for name, value in then.items():
        if now.get(name, value) != value:
            yield f"note: the baseline was made with {name} {value}, this run with {now[name]}"


def _time(timing: Timing) -> str:
    return f"{timing.mean_ms:.4g} +/- {timing.std_dev_ms:.2g} ms"


def _percent(old: float, new: float) -> str:
    return f"{100 * (new - old) / old:+,.3g}%" if 0 < new < 10 * old else _times(old, new)


def _times(old: float, new: float) -> str:
    return "new" if not old else "gone" if not new else f"{new / old:,.0f} times as much"
