"""The ``nki_benchmark`` fixture."""

from dataclasses import dataclass, replace
from typing import Any

import pytest

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.estimate import CostReport, Estimate
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Counts
from pytest_nki.core.text import printable
from pytest_nki.plugin.goldens import stored_name
from pytest_nki.plugin.states import state_of
from pytest_nki.regression.baseline_files import Measurement, read_baselines, store_baseline
from pytest_nki.regression.baselines import DEFAULT_THRESHOLD, judge
from pytest_nki.regression.estimates import StoredEstimate
from pytest_nki.regression.stored_names import baseline_path
from pytest_nki.regression.tolerance import checked_tolerance


@dataclass(frozen=True)
class BenchmarkResult:
    outputs: Any
    latency_ms: float | None  # mean device time; None off hardware
    counts: Counts | None  # None off the emulator
    estimate: Estimate | None = None  # likewise


def benchmark_fixture(request: pytest.FixtureRequest) -> "Benchmark":
    return Benchmark(request.node)


class Benchmark:
    """Measures kernels for one test. Its thresholds are shares: 0.1 allows 10% more."""

    # A misspelt threshold must not be ignored.
    __slots__ = ("_calls", "_item", "count_threshold", "threshold")

    def __init__(self, item: pytest.Item) -> None:
        self.threshold = DEFAULT_THRESHOLD
        self.count_threshold = 0.0
        self._item = item
        self._calls: list[Measurement] = []

    def __call__(self, kernel: object, /, *args: Any, **kwargs: Any) -> BenchmarkResult:
        """Run the kernel and compare its cost with the baseline; ``--nki-update`` stores it."""
        __tracebackhide__ = True
        state = state_of(self._item)
        result = state.caller.launch(kernel, args, kwargs, mode="benchmark")
        name = resolve_kernel(kernel).name
        # --nki-cost gives other back ends an estimate too, but only to show it.
        cost = result.cost if result.counts else None
        estimate = cost.estimate if cost else None
        if result.counts or result.timing:
            lnc = state.record.launches[-1].lnc
            stored = StoredEstimate.of(estimate) if estimate else None
            measured = Measurement(name, lnc, result.counts, result.timing, result.versions, stored)
            self._check(measured, cost)
        else:
            state.notice(f"the {state.device.backend} measures nothing, so no baseline was checked")
        latency_ms = result.timing.mean_ms if result.timing else None
        return BenchmarkResult(result.outputs, latency_ms, result.counts, estimate)

    def _check(self, measured: Measurement, cost: CostReport | None) -> None:
        __tracebackhide__ = True
        state, test = state_of(self._item), stored_name(self._item)
        device, backend = state.device.name, state.device.backend
        path = baseline_path(self._item.path, test)
        stored = read_baselines(path).get(device, {}).get(backend, [])
        number = len(self._calls)
        self._calls.append(measured.as_stored())
        baseline = stored[number] if number < len(stored) else None
        if baseline and (not baseline.counts, not baseline.timing) != (
            not measured.counts,
            not measured.timing,
        ):
            baseline = None
        judgement = judge(
            measured,
            baseline,
            checked_tolerance("nki_benchmark.threshold", self.threshold) or 0.0,
            checked_tolerance("nki_benchmark.count_threshold", self.count_threshold) or 0.0,
            cost,
        )
        if state.settings.update:
            accepted = [replace(change, regressed=False) for change in judgement.changes]
            state.record.baseline_changes += accepted
            if self._calls[-1] != baseline:
                # Later calls keep their baselines, in case the test skips before it reaches them.
                calls = self._calls + stored[number + 1 :]

                def store() -> None:
                    store_baseline(path, test, device, backend, calls)
                    state.notice(f"wrote the baseline {display_path(path)}")

                state.updates.append(store)
            return
        state.record.baseline_changes += judgement.changes
        for notice in judgement.notices:
            state.notice(f"{test}: {notice}")
        for notice in judgement.run_notices:
            state.notice(notice)
        place = f"{device} hardware" if backend == "neuron" else f"the {backend}, as {device}"
        if baseline is None:
            lines = [
                f"there is no baseline for {measured.kernel} on {place}, in {display_path(path)}",
                "help: run with --nki-update to store this measurement, then commit the file",
            ]
        elif judgement.regressed:
            kind = "device time" if measured.timing else "counts, not times"
            if all(change.unit == "us" for change in judgement.changes if change.regressed):
                kind = "an estimate, not a measurement"
            lines = [
                f"{measured.kernel} costs more than its baseline on {place} ({kind})",
                *judgement.evidence,
                f"baseline: {display_path(path)}",
                "help: if the new cost is intended, run with --nki-update",
            ]
        else:
            return
        raise AssertionError(printable("\n   ".join(lines)))
