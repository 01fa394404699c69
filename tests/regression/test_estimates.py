"""The gate on estimates, and --nki-cost, as a user meets them."""

import json
import re

import pytest
import yaml

from pytest_nki.core.estimate import CostReport, Estimate
from pytest_nki.core.launch import Counts
from pytest_nki.regression.baseline_files import Measurement
from pytest_nki.regression.baselines import judge
from pytest_nki.regression.estimates import StoredEstimate

KERNEL = """
    @nki.jit
    def work(x, width, loads, spare, reuse, ballast):
        result = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
        held = [nl.zeros((128, 30_000), nl.float32) for _ in range(ballast)]
        outside = nl.ndarray((128, 2048), x.dtype)
        for block in range(x.shape[0]):
            tile = outside if reuse else nl.ndarray((128, 2048 + spare), x.dtype)[:, :2048]
            for _ in range(loads):
                nisa.dma_copy(tile, x[block])
            nisa.activation(tile, nl.exp, tile)  # stays the same
            nisa.activation(tile[:, :width], nl.tanh, tile[:, :width])  # <b>varies</b>
            nisa.dma_copy(result[block], tile)
        for each in held:
            nisa.memset(each[:, :1], 0.0)
        return result

    def arguments():
        defaults = {"WIDTH": 64, "LOADS": 1, "SPARE": 0, "REUSE": 0, "BALLAST": 0}
        x = np.zeros((6, 128, 2048), np.float32)
        return x, *(int(knob(*each)) for each in defaults.items())
"""
BENCHMARK = f"""{KERNEL}
    def test_it(nki_benchmark):
        nki_benchmark.count_threshold = knob("SLACK", 0)
        result = nki_benchmark(work, *arguments())
        assert (result.latency_ms, result.estimate.bound_by) == (None, "dma")
"""
RUN = f"""{KERNEL}
    def test_it(nki_run):
        for _ in range(2):
            nki_run(work, *arguments())
"""


@pytest.fixture
def change(project, monkeypatch):
    """Stores a baseline with the first knobs, and runs with the second."""

    def run(before, after, edit=None):
        project.write(BENCHMARK)
        for knobs, action in (before, project.update), (after, project.run):
            if edit and knobs is after:
                path = project.path / "nki_baselines" / "test_it" / "test_it.yaml"
                document = yaml.safe_load(path.read_text())
                edit(document, document["devices"]["trn2"]["emulator"][0])
                path.write_text(yaml.safe_dump(document))
            with monkeypatch.context() as patch:
                for name, value in knobs.items():
                    patch.setenv(name, str(value))
                result = action()
        return result

    return run


def test_more_work_in_as_many_instructions_fails_and_names_engine_and_line(change):
    result = change({}, {"WIDTH": 2048})
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "E*work costs more than its baseline*(an estimate, not a measurement)",
            "E*estimated time: * us -> * us (+*%)",
            "E*scalar: 10.6 us -> 20.5 us",
            "E*lines whose time on scalar changed:",
            "E*10.2 us  test_it.py:*nl.tanh*",
        ]
    )
    result.stdout.no_fnmatch_line("E*stays the same*")


def test_the_threshold_of_counts_applies_to_the_estimate(change):
    change({}, {"WIDTH": 2048, "SLACK": 0.5}).assert_outcomes(passed=1)


def test_a_stall_fails_though_no_engine_works_more(change):
    result = change({}, {"REUSE": 1})
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["E*overlap less; dma waits longest*", "E*us  test_it.py:*dma_copy*"]
    )


def test_counts_may_rise_where_the_estimate_clearly_fell(change):
    result = change({"LOADS": 2}, {"SPARE": 512})
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        [
            "*costs less than its baseline: DMA bytes*; estimated time: *",
            "*passes although counts rose*peak SBUF per partition: 8,192 -> 10,240*",
        ]
    )


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({}, {"SPARE": 512}, "(counts, not times)"),
        ({"WIDTH": 2048}, {"SPARE": 512}, "too close to call"),
        ({"LOADS": 9}, {"BALLAST": 2}, "only a lower bound"),
    ],
)
def test_counts_may_not_rise_otherwise(change, before, after, words):
    result = change(before, after)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E*peak SBUF per partition: *"])
    assert words in result.stdout.str()


@pytest.mark.parametrize(
    ("total", "vector", "regressed"),
    [(101, 49, False), (103, 49, True), (100.01, 50, True), (100.01, 51, True), (100, 51, False)],
)
def test_only_a_kernel_that_sheds_work_may_rise_a_little(total, vector, regressed):
    def measured(total, vector):
        estimate = Estimate(total, "dma", ({"dma": 80, "vector": vector},))
        counts = Counts({}, 0, 0, 0, 0, 0)
        return Measurement("k", 1, counts, estimate=StoredEstimate.of(estimate)), estimate

    (before, _), (now, estimate) = measured(100, 50), measured(total, vector)
    assert judge(now, before, 0.1, 0, CostReport(estimate)).regressed == regressed


def of_another_model(document, entry):
    entry["estimate"] |= {"model": 99, "total_us": 11.0}


def of_format_1(document, entry):
    document["version"] = 1
    del entry["estimate"]


@pytest.mark.parametrize("edit", [of_another_model, of_format_1])
def test_without_a_comparable_estimate_only_counts_decide(change, edit):
    result = change({}, {"WIDTH": 2048}, edit)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*so only its counts were compared; --nki-update*"])
    change({"LOADS": 2}, {"SPARE": 512}, edit).assert_outcomes(failed=1)


def test_a_damaged_estimate_names_its_line(change):
    result = change({}, {"LOADS": 1}, lambda _, entry: entry["estimate"].update(total_us="soon"))
    result.stdout.fnmatch_lines(["E*`total_us` must be a number*", "E*--> nki_baselines/*yaml:*"])


@pytest.mark.parametrize("in_a_worker", [False, True])
def test_nki_cost_reports_each_launch_and_keeps_its_timeline(project, monkeypatch, in_a_worker):
    monkeypatch.setattr("pytest_nki.backends.emulated.sdk_installed", lambda: in_a_worker)
    project.write(RUN)
    result = project.run("--nki-cost", "--nki-json=report.json", "--nki-html=report.html")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        [
            "test_it.py::test_it: work on trn2, LNC 1 (2 launches)",
            "  estimate: * us, bound by dma (from a model, not a measurement)",
            "  0.0% of peak compute, *% of peak DMA bandwidth, 24 instructions unrolled",
            "  core 0 * - * - * 10.6 us * - * 35.2 us",
            "*17.6 us  dma     test_it.py:*",
        ]
    )
    timeline = re.search(r"timeline: (.*)", result.stdout.str())[1]
    events = json.loads((project.path / timeline).read_text())["traceEvents"]
    assert sum("nl.tanh" in each["args"].get("source", "") for each in events) == 6
    report = json.loads((project.path / "report.json").read_text())
    launch = report["runs"][0]["tests"][0]["launches"][0]
    assert (launch["latency_ms"], launch["cost"]["estimate"]["bound_by"]) == (None, "dma")
    page = (project.path / "report.html").read_text()
    assert page.count('class="timeline"') == 1
    assert "core 0 scalar" in page
    assert "<b>" not in page


def test_without_the_option_nothing_is_shown_or_kept(project):
    project.write(RUN)
    project.run().stdout.no_fnmatch_line("*estimate*")
    assert not list(project.path.rglob("timeline.json"))
