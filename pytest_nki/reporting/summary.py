"""The sentences that every report shares: what ran the kernels, and how it ended."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_nki.core.records import BaselineChange, LaunchRecord
from pytest_nki.core.text import plural
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.run_record import HARDWARE_BACKEND, RunRecord

_RUNNERS = {
    HARDWARE_BACKEND: "on hardware",
    "emulator": "emulated on the CPU, not hardware",
    "simulator": "simulated on the CPU by nki.simulate, not hardware",
}


def launch_lines(runs: Sequence[RunRecord]) -> list[str]:
    """One line for each back end and device."""
    groups: dict[tuple[str, str], list[LaunchRecord]] = defaultdict(list)
    for run in runs:
        for launch in run.all_launches():
            groups[launch.device, launch.backend].append(launch)
    lines = [_launch_line(groups[key]) for key in sorted(groups)]
    return lines or ["no kernel was launched"]


def _launch_line(launches: list[LaunchRecord]) -> str:
    backend, device = launches[0].backend, launches[0].device
    executed = sum(launch.executed for launch in launches)
    stopped = sum(launch.stopped and not launch.executed for launch in launches)
    count = plural(executed, "launch", "launches")
    if executed:
        parts = [f"{count} {_RUNNERS.get(backend, 'on a back end that another plugin provides')}"]
    else:
        parts = ["no kernel ran" + ("" if backend == HARDWARE_BACKEND else " (not hardware)")]
    if only_compiled := len(launches) - executed - stopped:
        parts.append(f"{only_compiled:,} only compiled")
    if stopped:
        parts.append(f"{stopped:,} stopped by a set-up error")
    cached = Counter(launch.neff_cached for launch in launches)
    if cached[True] or cached[False]:
        parts.append(f"NEFFs: {cached[False]:,} fresh, {cached[True]:,} cached")
    return f"{backend}, {device}: {'; '.join(parts)}"


def notices_of(runs: Sequence[RunRecord]) -> list[str]:
    of_runs = [notice for run in runs for notice in run.notices]
    of_tests = [notice for run in runs for test in run.tests for notice in test.notices]
    return list(dict.fromkeys(of_runs + of_tests))


def verdict_of(matrix: Matrix) -> str:
    failing = sum(row.failing for row in matrix.rows)
    tests = plural(len(matrix.rows), "kernel test")
    verdict = f"{failing:,} of {tests} failed" if failing else f"{tests}, none failed"
    if matrix.problems:
        verdict += f"; {plural(len(matrix.problems), 'other problem')}"
    if not hardware_devices(matrix.runs):
        verdict += "; nothing ran on hardware"
    return verdict


def hardware_devices(runs: Sequence[RunRecord]) -> set[str]:
    return {
        launch.device
        for run in runs
        for launch in run.all_launches()
        if launch.executed and launch.backend == HARDWARE_BACKEND
    }


def change_columns(change: BaselineChange) -> tuple[str, str, str]:
    """The baseline, the measurement and the step between them."""
    before, after = change.baseline, change.measured
    if before is None:
        return "-", _quantity(after, change.unit), "new"
    step = "from zero" if after else "none"
    if before:
        step = f"{(after - before) / abs(before):+.1%}"
    verdict = f"{step}, regressed" if change.regressed else step
    return _quantity(before, change.unit), _quantity(after, change.unit), verdict


def _quantity(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if value % 1 == 0 or abs(value) >= 1000 else f"{value:.4g}"
    return f"{number} {unit}".rstrip()
