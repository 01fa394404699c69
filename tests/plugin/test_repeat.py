"""nki_options(repeat=N)."""

import numpy as np
import pytest

from pytest_nki.cli.main import main

# Stands for a device on which a race changes one bit, or faults, in the third launch.
FLAKY = """
import numpy as np
from pytest_nki import Diagnostic, LaunchResult

class Flaky:
    name, launches = "flaky", 0
    def run(self, launch):
        self.launches += 1
        x, trouble = launch.args
        x += 1
        out = np.ones((4, 8), np.float32)
        if self.launches == 3:
            if trouble == "fault":
                return LaunchResult(diagnostics=[Diagnostic.of("NRT_EXEC_OOB", "outside")])
            (out if trouble == "output" else x).view(np.uint32)[1:3, 2] += trouble != "none"
        return LaunchResult(outputs=(None, out))
    def looks_for(self, code):
        return False
    def nki_version(self, settings):
        return None
    def close(self):
        print("launches:", self.launches)

def pytest_nki_backends():
    return Flaky()
"""


@pytest.fixture
def flaky(project, pytester):
    pytester.makeconftest(FLAKY)
    return lambda tests: project(tests, "--nki-backend=flaky", "-s")


def test_each_launch_starts_from_the_same_inputs_and_the_test_sees_one_update(flaky):
    result = flaky(
        """
        @nki_options(repeat=5)
        def test_it(nki_run):
            x = TABLE.copy()
            nki_run(lambda x, trouble: None, x, "none")
            assert (x == TABLE + 1).all()
        """
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["launches: 5"])


@pytest.mark.parametrize(
    ("trouble", "lines"),
    [
        (
            "output",
            [
                "*nondeterministic: launch 3 of 5 gave other bits than the first*",
                "*output[[]1] (float32[[]4, 8]) differs in 2 of 32 elements, within [[]1:3, 2:3]",
                "*at [[]1, 2] it was 1 (0x3f800000), and then 1.00000012 (0x3f800001)",
            ],
        ),
        ("argument", ["*argument `x` (float32[[]8, 4]) differs in 2 of 32 elements*"]),
        (
            "fault",
            ["*NRT_EXEC_OOB*", "*this was launch 3 of 5; on the same inputs, the first passed"],
        ),
    ],
)
def test_a_later_launch_that_differs_says_where_and_leaves_the_inputs(flaky, trouble, lines):
    result = flaky(
        f"""
        @nki_options(repeat=5)
        def test_it(nki_run):
            x = TABLE.copy()
            with pytest.raises(NkiRuntimeError) as raised:
                nki_run(lambda x, trouble: None, x, {trouble!r})
            print(raised.value)
            assert (x == TABLE).all()
        """
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([*lines, "launches: 3"])


def test_the_code_is_looked_for_on_every_back_end(flaky):
    flaky(
        """
        @nki_options(repeat=2)
        @nki_expect_error("nondeterministic")
        def test_it(nki_run):
            nki_run(lambda x, trouble: None, TABLE.copy(), "none")
        """
    ).assert_outcomes(failed=1)


def test_the_same_nan_twice_is_no_difference(project):
    project(
        """
        @nki_options(repeat=3)
        def test_it(nki_run):
            assert np.isnan(nki_run(scale, TABLE, float("nan"))).all()
        """
    ).assert_outcomes(passed=1)


def test_a_count_that_is_no_count_is_refused(project):
    result = project(
        """
        @pytest.mark.parametrize(
            "case", [pytest.param(0, marks=nki_options(repeat=n)) for n in (0, True, 2.5, "3")]
        )
        def test_it(nki_run, case): pass
        """
    )
    result.assert_outcomes(errors=4)
    result.stdout.fnmatch_lines(["*repeat must be a whole number from 1, not 2.5"])


def test_the_emulator_varies_which_core_starts_and_the_failure_replays(project, pytester, capsys):
    result = project(
        """
        def last_one_wins(x):
            out = nl.ndarray((1, 4), dtype=x.dtype, buffer=nl.shared_hbm)
            nisa.dma_copy(out, x[nl.ds(nl.program_id(0), 1)])
            return out

        def each_its_own(x):
            out = nl.ndarray((2, 4), dtype=x.dtype, buffer=nl.shared_hbm)
            mine = nl.ds(nl.program_id(0), 1)
            nisa.dma_copy(out[mine], x[mine])
            return out

        @nki_options(repeat=2, lnc=2, allow="core-race")
        @pytest.mark.parametrize("kernel", [last_one_wins, each_its_own])
        def test_it(nki_run, kernel):
            nki_run(kernel, TABLE)
        """
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*at [[]0, 0] it was 4 (0x40800000), and then 0 (0x00000000)"])
    (folder,) = pytester.path.glob("nki-artifacts/run-*/*last_one_wins*")
    assert len(np.load(folder / "launch-1" / "operands.npz").files) >= 2
    capsys.readouterr()
    assert main(["replay", str(folder)]) == 1
    assert "nondeterministic" in capsys.readouterr().out
