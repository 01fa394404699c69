import subprocess
import sys
from pathlib import Path

import pytest

from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.settings import Settings
from pytest_nki.plugin.report_collector import Collector
from tests.reporting.builders import result


def report(when, outcome="passed", **extra):
    longrepr = "boom" if outcome == "failed" else None
    return pytest.TestReport("t.py::t", ("t.py", 0, "t"), {}, outcome, longrepr, when, **extra)


def collected(*reports):
    collector = Collector(Settings(), Path("/project"))
    for each in reports:
        collector.add(each)
    return collector.run_record(0)


def test_adding_a_report_twice_counts_it_once():
    teardown = report("teardown", nki_record=to_plain(result()))
    assert collected(teardown, teardown).tests == [result()]


def test_a_failed_subtest_outranks_a_record_that_says_passed():
    calls = report("call", "failed"), report("call")
    (test,) = collected(*calls, report("teardown", nki_record=to_plain(result()))).tests
    assert (test.outcome, test.reason) == ("failed", "boom")


def test_workers_that_run_the_same_test_are_kept_apart():
    record, first, second = to_plain(result()), object(), object()
    run = collected(
        report("call", "failed", node=first),
        report("teardown", node=second, nki_record=record),
        report("teardown", node=first, nki_record=record),
    )
    assert [test.outcome for test in run.tests] == ["passed", "failed"]


def test_a_record_from_a_mismatched_worker_is_a_problem_and_no_crash():
    run = collected(report("teardown", nki_record={"nodeid": 3}))
    assert run.tests == []
    assert run.problems[0].startswith("the result of t.py::t cannot be read")


def test_reporting_loads_neither_numpy_nor_yaml():
    script = (
        "import sys, pytest_nki.plugin.reports, pytest_nki.cli.matrix;"
        "print(sorted({'numpy', 'yaml'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
