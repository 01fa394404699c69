from itertools import permutations

import pytest

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.records import BaselineChange
from pytest_nki.reporting import terminal
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.summary import change_columns, launch_lines, notices_of, verdict_of
from tests.reporting.builders import launch, result, run_of


def cells_of(*runs):
    (row,) = Matrix(runs).rows
    return {str(column): str(cell) for column, cell in row.cells.items()}


def text_of(lines):
    return ["".join(piece.text for piece in line) for line in lines]


def test_hardware_and_emulation_of_one_device_are_separate_columns():
    runs = run_of(result()), run_of(result(outcome="failed", backend="neuron"))
    assert cells_of(*runs) == {"trn2 emulated": "passed", "trn2 hardware": "failed"}


@pytest.mark.parametrize("outcomes", list(permutations(["passed", "failed", "skipped"])))
def test_no_order_of_runs_lets_a_pass_hide_a_failure(outcomes):
    runs = [run_of(result(outcome=outcome), exit_status=0) for outcome in outcomes]
    assert cells_of(*runs) == {"trn2 emulated": "failed 1/3"}
    assert Matrix(runs).failed


def test_a_compile_only_run_is_not_hardware():
    compiled = [launch(backend="neuron", executed=False)]
    run = run_of(result(outcome="skipped", backend="neuron", launches=compiled), compile_only=True)
    assert cells_of(run) == {"trn2 compile": "compiled"}
    assert verdict_of(Matrix([run])) == "1 kernel test, none failed; nothing ran on hardware"


def test_a_kernel_simulated_on_a_device_host_is_not_hardware():
    run = run_of(result(backend="neuron", launches=[launch(backend="simulator")]))
    assert cells_of(run) == {"trn2 simulated": "passed"}


@pytest.mark.parametrize(
    ("launches", "state"), [([], "no launch"), ([launch(executed=False)], "compiled")]
)
def test_a_pass_that_ran_no_kernel_says_so(launches, state):
    assert cells_of(run_of(result(backend="neuron", launches=launches))) == {"trn2 hardware": state}


@pytest.mark.parametrize(
    ("status", "problem"),
    [
        (None, "did not finish"),
        (1, "failed (exit status 1)"),
        (2, "was interrupted"),
        (5, "collected no tests"),
    ],
)
def test_a_run_can_fail_though_its_tests_passed(status, problem):
    matrix = Matrix([run_of(result(), exit_status=status)])
    assert matrix.failed
    assert problem in matrix.problems[0]


def test_rows_put_failures_then_disagreements_first_and_count_naturally():
    tests = [result(name) for name in ("t10", "t9", "y", "z")]
    tests += [result("y", "xfailed", "trn1"), result("z", "error", "trn1")]
    assert [row.name for row in Matrix([run_of(*tests)]).rows] == ["z", "y", "t9", "t10"]


def test_the_table_is_bounded_and_counts_what_it_leaves_out():
    tests = [result(f"t{n}", "failed" if n < 3 else "passed") for n in range(1500)]
    matrix = Matrix([run_of(*tests, result("t1", device="inf2", backend="neuron"))])
    assert text_of(terminal.table_lines(matrix, 2, "see more")) == [
        "inf2      trn2      ",
        "hardware  emulated  test",
        "passed    failed    t1",
        "-         failed    t0",
        "...       ...       1,498 more tests, 1 failing; see more",
        "0         3         total failed",
        "1         1,497     total passed",
    ]


def test_launch_lines_say_what_ran_the_kernels():
    on_device = [launch("trn1", "neuron", neff_cached=cached) for cached in (True, True, False)]
    refused = [Diagnostic.of("bad-argument", "no")]
    run = run_of(
        result(launches=[launch(), launch(executed=False)]),
        result(launches=on_device),
        result(
            launches=[launch("trn3", "neuron", executed=False, stopped=True)], diagnostics=refused
        ),
        launches=[launch()],
    )
    assert launch_lines([run]) == [
        "neuron, trn1: 3 launches on hardware; NEFFs: 1 fresh, 2 cached",
        "emulator, trn2: 2 launches emulated on the CPU, not hardware; 1 only compiled",
        "neuron, trn3: no kernel ran; 1 stopped by a set-up error",
    ]


def test_each_notice_appears_once():
    run = run_of(result(notices=["a", "b"]), result(notices=["b"]), notices=["c", "a"])
    assert notices_of([run]) == ["c", "a", "b"]


def test_kept_folders_are_bounded_with_failures_first():
    tests = [result(artifacts=f"kept/run-1/t{n}") for n in range(5)]
    run = run_of(*tests, result(outcome="failed", artifacts="kept/run-1/bad"))
    assert text_of(terminal.kept_lines(run, 1)) == [
        "kept: kept/run-1/bad",
        "kept: 5 more folders in kept/run-1/",
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\x1b[2Jb\r", "a\\x1b[2Jb\\r"),
        ("a\n::error::b", "a\\n::error::b"),
        ("  ::error::b", "  \\x3a:error::b"),
        ("t[##[error]b]", "t[##\\x5berror]b]"),
    ],
)
def test_lines_hold_nothing_that_a_terminal_or_a_runner_obeys(text, shown):
    assert terminal.one_line(text) == shown


@pytest.mark.parametrize(
    ("before", "after", "regressed", "columns"),
    [
        (2.0, 2.5, True, ("2 ms", "2.5 ms", "+25.0%, regressed")),
        (4000.0, 1000.0, False, ("4,000 ms", "1,000 ms", "-75.0%")),
        (None, 0.125, False, ("-", "0.125 ms", "new")),
        (0.0, 3.0, True, ("0 ms", "3 ms", "from zero, regressed")),
    ],
)
def test_baseline_changes(before, after, regressed, columns):
    assert change_columns(BaselineChange("k", "mean", "ms", before, after, regressed)) == columns
