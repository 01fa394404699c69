"""Reports of real pytest runs, on a back end that the project under test supplies."""

import json
import shutil
import signal

import pytest

from pytest_nki.reporting.json_report import read_runs
from tests.reporting.builders import Page

CONFTEST = """
from pytest_nki import Diagnostic, LaunchResult
from pytest_nki.core.diagnostic import SourceLine

class Toy:
    name = "toy"

    def run(self, launch):
        function = launch.kernel.function
        if function.__name__ != "faulty":
            return LaunchResult(outputs=function(*launch.args), notices=["a toy ran this"])
        where = SourceLine.read(function.__code__.co_filename, 5, "faulty")
        return LaunchResult(diagnostics=[Diagnostic.of("NRT_EXEC_OOB", "outside", location=where)])

    def looks_for(self, code):
        return True

    def nki_version(self, settings):
        return None

    def close(self):
        pass

def pytest_nki_backends():
    return [Toy()]
"""
KERNELS = """\
def double(x):
    return x * 2

def faulty(x):
    return x["<b>"]
"""
PRELUDE = """
import os, signal
import numpy as np
import pytest
from pytest_nki import assert_close, nki_expect_oob
from toy_kernels import double, faulty
X = np.ones((4, 4), np.float32)

def test_passes(nki_run):
    assert_close(nki_run(double, X), X + X)
"""
FAILURES = """
def test_faults(nki_run):
    nki_run(faulty, X)

@nki_expect_oob
def test_expected(nki_run):
    nki_run(faulty, X)

def test_differs(nki_run):
    assert_close(nki_run(double, X), X)
"""


@pytest.fixture
def project(pytester):
    def run(tests, *options, subprocess=False):
        pytester.makeconftest(CONFTEST)
        pytester.makepyfile(toy_kernels=KERNELS, test_it=PRELUDE + tests)
        arguments = "--nki-backend=toy", "--nki-json=out/r.json", *options
        if subprocess:
            return pytester.runpytest_subprocess(*arguments)
        return pytester.runpytest_inprocess(*arguments, no_reraise_ctrlc=True)

    return run


def saved(pytester):
    (run,) = read_runs(pytester.path / "out/r.json")
    return run


def outcomes(run):
    return sorted((t.name.partition("::")[2], t.device, t.outcome) for t in run.tests)


def annotations(result):
    return [line for line in result.outlines if line.startswith("::")]


@pytest.fixture
def on_github(pytester, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(pytester.path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))
    return pytester.path / "summary.md"


def test_a_run_on_two_devices_fills_every_report(project, pytester, on_github):
    result = project(FAILURES, "--nki-device=trn1,trn2", "--nki-html=r.html")
    result.stdout.fnmatch_lines(
        [
            "*= NKI kernels =*",
            "trn1 *trn2*",
            "failed   failed   test_it.py::test_differs",
            "xfailed  xfailed  test_it.py::test_expected",
            "toy, trn1: 4 launches on a back end that another plugin provides",
            "toy, trn2: 4 launches *",
            "kept: nki-artifacts/*",
            "report: out/r.json",
            "report: r.html",
        ]
    )
    assert result.outlines.count("a toy ran this") == 1
    run = saved(pytester)
    assert (run.exit_status, run.problems, len(run.tests)) == (1, [], 8)
    page = Page((pytester.path / "r.html").read_text("utf-8"))
    assert '5 |     return x["<b>"]' in page.text
    assert len(page.all("svg")) == 1  # both devices share the heat map
    line = (PRELUDE + FAILURES).strip().count("\n") + 1
    assert [each.split("::")[1] for each in annotations(result)] == [
        f"error file=test_it.py,line={line},title=output mismatch",
        "error file=toy_kernels.py,line=5,title=NRT_EXEC_OOB",
    ]
    assert on_github.read_text("utf-8").count("2 of 4 kernel tests failed") == 1


def test_one_device_gets_no_table_and_a_laptop_no_annotations(project):
    result = project(FAILURES, "--nki-device=trn2")
    result.stdout.fnmatch_lines(["*= NKI kernels =*", "toy, trn2: 4 launches*"], consecutive=True)
    assert annotations(result) == []


def test_a_run_without_kernels_is_silent(pytester, on_github):
    pytester.makepyfile("def test_plain(): assert False")
    # In this process, nki has been imported.
    pytester.runpytest_subprocess("--nki-device=trn2").stdout.no_fnmatch_line("*NKI kernels*")
    assert not on_github.exists()


def test_an_empty_run_is_reported(project, pytester):
    project("", "-k", "nothing").stdout.fnmatch_lines(["no kernel was launched"])
    assert (saved(pytester).exit_status, saved(pytester).tests) == (5, [])


def test_an_interrupted_run_keeps_what_finished_and_what_did_not(project, pytester):
    project("def test_stops(nki_run): raise KeyboardInterrupt", "--nki-device=trn2")
    assert saved(pytester).exit_status == 2
    assert outcomes(saved(pytester)) == [
        ("test_passes", "trn2", "passed"),
        ("test_stops", "trn2", "error"),
    ]


def test_a_killed_run_does_not_leave_an_earlier_success(project, pytester):
    assert project("").ret == saved(pytester).exit_status == 0
    result = project("def test_dies(): os.kill(os.getpid(), signal.SIGKILL)", subprocess=True)
    assert result.ret == -signal.SIGKILL
    assert saved(pytester).exit_status is None


@pytest.mark.parametrize("listing", ["--collect-only", "--fixtures", "--help"])
def test_listing_tests_leaves_the_report_alone(project, pytester, listing):
    project("")
    project("", listing)
    assert len(saved(pytester).tests) == 1


def test_failures_outside_kernel_tests_are_problems(project, pytester):
    pytester.makepyfile(test_broken="import missing_module")
    project("def test_plain(): assert 1 == 2", "--continue-on-collection-errors")
    assert saved(pytester).problems == [
        "test_broken.py could not be collected: "
        "ModuleNotFoundError: No module named 'missing_module'",
        "test_it.py::test_plain failed: assert 1 == 2",
    ]


def test_an_unmet_requirement_reaches_the_report(project, pytester):
    project("", "--nki-require=neuron")
    assert saved(pytester).exit_status == 1
    assert "--nki-require=neuron" in saved(pytester).problems[0]


def test_a_failure_declared_during_the_summary_reaches_the_report(project, pytester):
    late = """
        import pytest
        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_sessionfinish(session):
            yield
            session.exitstatus = 1
    """
    pytester.makepyfile(late_plugin=late)
    pytester.syspathinsert()
    assert project("", "-p", "late_plugin").ret == saved(pytester).exit_status == 1


@pytest.mark.parametrize(
    ("option", "problem"),
    [
        ("--nki-html=.", "it is a folder"),
        ("--nki-html=conftest.py/r.html", "conftest.py is not a folder"),
        ("--nki-html=out/r.json", "--nki-json names the same file"),
        ("--nki-json=test_it.py", "the name of a source file"),
        (f"--nki-json={'x' * 300}", "File name too long"),
    ],
    ids=["folder", "below-a-file", "twice", "source", "long"],
)
def test_a_bad_report_path_is_refused_before_any_test(project, pytester, option, problem):
    result = project("", option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*cannot write a report to *{problem}*"])
    assert "def test_passes" in (pytester.path / "test_it.py").read_text()


def test_a_report_that_cannot_be_written_at_the_end_fails_the_run(project, pytester):
    blocks = "def test_blocks(): os.remove('r.html'); os.mkdir('r.html')"
    result = project(blocks, "--nki-html=r.html")
    result.stdout.fnmatch_lines(["--nki-html: cannot write a report to *r.html: Is a directory"])
    assert result.ret == saved(pytester).exit_status == pytest.ExitCode.USAGE_ERROR


def test_a_crashed_worker_leaves_an_error_in_its_column(project, pytester):
    crashes = """
def test_crashes(nki_run, nki_device):
    nki_run(double, X)
    if nki_device.name == "trn1":
        os._exit(1)

@pytest.fixture
def fatal():
    os._exit(1)

def test_crashes_early(fatal):
    pass
"""
    project(crashes, "-n2", "--nki-device=trn1,trn2", subprocess=True)
    run = saved(pytester)
    assert outcomes(run) == [
        ("test_crashes", "trn1", "error"),
        ("test_crashes", "trn2", "passed"),
        ("test_passes", "trn1", "passed"),
        ("test_passes", "trn2", "passed"),
    ]
    (problem,) = run.problems
    assert problem.startswith("test_it.py::test_crashes_early failed: worker 'gw")


def test_a_worker_in_another_folder_still_annotates_the_workspace(project, pytester, on_github):
    project(FAILURES, "--collect-only")
    remote = pytester.path.with_name(pytester.path.name + "-remote")
    shutil.copytree(pytester.path, remote, ignore=shutil.ignore_patterns("__pycache__"))
    options = "--dist=load", f"--tx=popen//chdir={remote}", "-k", "faults"
    result = project(FAILURES, *options, subprocess=True)
    assert annotations(result)[0].startswith("::error file=toy_kernels.py,line=5,")
    (test,) = json.loads((pytester.path / "out/r.json").read_text())["runs"][0]["tests"]
    assert test["diagnostics"][0]["location"]["path"] == "toy_kernels.py"
    assert f":{remote}/nki-artifacts/" in test["artifacts"]


def test_a_controller_that_learns_of_the_plugin_late_counts_each_launch_once(pytester):
    pytester.makepyfile(
        """
        import numpy as np, pytest

        @pytest.mark.parametrize("n", range(3))
        def test_it(nki_run, n):
            nki_run(lambda x: None, np.ones((4, 4), np.float32))
        """
    )
    result = pytester.runpytest_subprocess("-n1")
    result.stdout.fnmatch_lines(["emulator, trn2: 3 launches emulated on the CPU, not hardware"])


def test_a_launch_is_reported_with_its_shapes_and_dtypes(project, pytester):
    project(
        """
def test_nested(nki_run):
    nki_run(lambda pair, scale: (pair[1], pair[0][0]), (X, np.ones(3, np.int8)), 2)
    pytest.skip("a reason gives the row something to show")
""",
        "--nki-html=out/r.html",
    )
    (launch,) = saved(pytester).tests[-1].launches
    assert [(each.name, each.shape, each.dtype) for each in launch.inputs + launch.outputs] == [
        ("pair[0]", [4, 4], "float32"),
        ("pair[1]", [3], "int8"),
        ("output[0]", [3], "int8"),
        ("output[1]", [4], "float32"),
    ]
    page = Page((pytester.path / "out/r.html").read_text())
    assert "(pair[0]: float32[4, 4], pair[1]: int8[3]) -> int8[3], float32[4]" in page.text
