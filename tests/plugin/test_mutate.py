"""--nki-mutate, from the command line to the reports."""

import json
import textwrap

import pytest

from pytest_nki.plugin.mutation import campaign

# A line's comment is the name by which the tests below know it.
KERNELS = """
import nki
import nki.isa as nisa
import nki.language as nl
import neuronxcc.nki.language as old
from helpers import tiles_in

@nki.jit
def double(x):
    out = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    for tile in range(tiles_in(x.shape[0], 4)):  # loop
        start = 4 * tile
        rows = min(4, x.shape[0] - start)  # edge
        part = nl.load(x[start : start + rows, :])  # load
        nisa.tensor_scalar(part, part, nl.multiply, 2.0)  # scale
        nl.store(out[start : start + rows, :], part)  # store
    return out

def make_legacy(shift):
    def legacy(x):
        out = old.ndarray(x.shape, dtype=x.dtype, buffer=old.shared_hbm)
        rows, columns = old.arange(4)[:, None], old.arange(2)[None, :]
        part = old.load(x[rows, columns], mask=rows < x.shape[0])  # mask
        part += shift  # closure
        if x.shape[0] > 4:
            old.store(out, part)  # never
        old.store(out[rows, columns], old.exp(part), mask=rows < x.shape[0])  # masked store
        return out
    return legacy

@nki.jit
def count_down(x):
    left = 2
    while left:  # while
        left -= 1  # step
    return double(x)
"""
HELPERS = """
def tiles_in(size, tile):
    return (size + tile - 1) // tile  # helper
"""
HEADER = """
import numpy as np, pytest
from pytest_nki import *
from mutated import *

def normal(rows):
    return np.random.default_rng(0).standard_normal((rows, 2), np.float32)

def check(nki_run, rows, **tolerance):
    assert_close(nki_run(double, normal(rows)), 2 * normal(rows), **tolerance)
"""
ONE_TILE = "def test_one_tile(nki_run): check(nki_run, 4)\n"
RAGGED = "def test_ragged(nki_run): check(nki_run, 10)\n"


class MutationRun:
    def __init__(self, pytester, result):
        self.result = result
        (self.run,) = json.loads((pytester.path / "r.json").read_text())["runs"]
        self.mutants = self.run["mutants"]
        self.notices = "\n".join(self.run["notices"])

    def at(self, name):
        return [m for m in self.mutants if m["location"]["text"].endswith(f"# {name}")]

    def gaps(self):
        survivors = [m for m in self.mutants if m["outcome"] == "survived"]
        return {(m["location"]["text"].partition("# ")[2], m["gap"]) for m in survivors}


@pytest.fixture
def mutate(pytester):
    pytester.makepyfile(mutated=KERNELS, helpers=HELPERS)
    pytester.syspathinsert()

    def run(tests, *options, subprocess=False):
        pytester.makepyfile(test_it=HEADER + textwrap.dedent(tests))
        options = "--nki-mutate", "--nki-backend=emulator", "--nki-json=r.json", *options
        if subprocess:
            return MutationRun(pytester, pytester.runpytest_subprocess(*options, timeout=300))
        return MutationRun(pytester, pytester.runpytest_inprocess(*options, no_reraise_ctrlc=True))

    return run


def test_one_tile_leaves_survivors_that_name_the_gap_and_the_run_stays_green(mutate, pytester):
    found = mutate(ONE_TILE, "--junitxml=junit.xml")
    assert found.result.ret == 0
    found.result.assert_outcomes(passed=1, warnings=0)
    assert found.gaps() == {
        ("helper", "no test has a ragged edge"),
        ("loop", "this loop never ran twice"),
        ("", "`tile` is 0 in every test"),
        ("edge", "no test has a ragged edge"),
        ("load", "`start` is 0 in every test"),
        ("store", "`start` is 0 in every test"),
    }
    assert {m["change"]: (m["caught_by"], m["code"]) for m in found.at("store")} == {
        "drop `nl.store`": ("sanitizer", "unwritten-output"),
        "shift `start:start + rows` of `out` by one": ("rule", "static-oob"),
        "freeze `start:start + rows` of `out` at offset 0": (None, None),
    }
    assert [m["caught_by"] for m in found.at("scale")] == ["comparison"] * 3
    found.result.stdout.fnmatch_lines(
        [
            "nki: trying 12 mutants",
            "SSSS.S*[[]100%]",
            "emulator, trn2: 1 launch emulated*",
            "mutated.py:10 in double",
            "   survived: run only the first pass of the loop over `tile`",
            "     likely gap: this loop never ran twice",
            "12 mutants on the emulator: 6 survived, 6 caught (3 by a comparison, 1 only by a san*",
        ]
    )
    assert len(found.run["tests"]) == 1
    assert (pytester.path / "junit.xml").read_text().count("<testcase") == 1


def test_three_tiles_and_a_ragged_edge_leave_none_and_cheap_tests_go_first(mutate):
    slow = "def test_slow(nki_run): __import__('time').sleep(0.5); check(nki_run, 10)\n"
    other = "def test_other(nki_run): nki_run(lambda x: None, normal(4))\n"
    found = mutate(slow + RAGGED + other)
    assert len(found.mutants) == 12
    assert {(m["outcome"], *m["tests"]) for m in found.mutants} == {
        ("caught", "test_it.py::test_ragged")
    }


@pytest.mark.parametrize(
    ("body", "gap"),
    [
        ("check(nki_run, 10, rtol=0.5)", "the outputs changed, but no comparison is tight enough"),
        ("assert (nki_run(double, np.zeros((10, 2), 'f')) == 0).all()", "fills `x` with a single"),
    ],
)
def test_wide_tolerances_and_constant_inputs_are_named(mutate, body, gap):
    (constant,) = [
        m for m in mutate(f"def test_it(nki_run): {body}").at("scale") if "2.25" in m["change"]
    ]
    assert constant["outcome"] == "survived"
    assert gap in constant["gap"]


def test_a_legacy_kernel_with_a_closure(mutate):
    found = mutate(
        """
        def test_it(nki_run):
            assert_close(nki_run(make_legacy(1.0), normal(4)), np.exp(normal(4) + 1))
        """
    )
    assert found.gaps() == {
        ("mask", "no test has a ragged edge"),
        ("masked store", "no test has a ragged edge"),
        ("never", "no test runs this line"),
    }
    assert [m["caught_by"] for m in found.at("closure")] == ["comparison"] * 2


def test_methods_inner_functions_and_decorated_helpers_are_changed_too(mutate):
    found = mutate(
        """
        import functools

        def wrapped(function):
            return functools.wraps(function)(lambda tile: function(tile))

        class Base(nl.NKIObject):
            def apply(self, tile):
                nisa.tensor_scalar(tile, tile, nl.multiply, 3.0)  # method

        class Derived(Base):
            def apply(self, tile):
                super().apply(tile)

        @wrapped
        def helper(tile):
            def inner():
                nisa.tensor_scalar(tile, tile, nl.add, 1.0)  # inner
            inner()

        def kernel(x, step):
            step.apply(tile := nl.load(x))
            helper(tile)
            nl.store(out := nl.ndarray(x.shape, x.dtype, nl.shared_hbm), tile)
            return out

        @nki_options(allow="python-subset")
        def test_it(nki_run):
            assert_close(nki_run(kernel, normal(4), Derived()), 3 * normal(4) + 1)
        """
    )
    assert [m["caught_by"] for m in found.at("method") + found.at("inner")] == ["comparison"] * 6


def test_a_reference_that_shares_a_helper_keeps_the_true_one(mutate):
    found = mutate(
        """
        def test_it(nki_run):
            assert tiles_in(10, 4) == 3
            nki_run(double, normal(10))
        """
    )
    assert [m["code"] for m in found.at("helper")] == ["unwritten-output"]


def test_nothing_is_written_for_a_mutant_even_with_update(mutate, pytester):
    tests = """
        def test_it(nki_benchmark, nki_golden):
            nki_golden(nki_benchmark(double, normal(10)).outputs)
        """

    def files():
        paths = (each for each in pytester.path.rglob("*") if each.is_file())
        ignored = {"r.json", "__pycache__", ".pytest_cache"}
        return {each: each.read_bytes() for each in paths if ignored.isdisjoint(each.parts)}

    pytester.makepyfile(test_it=HEADER + textwrap.dedent(tests))
    pytester.runpytest_inprocess("--nki-backend=emulator", "--nki-update").assert_outcomes(passed=1)
    before = files()
    found = mutate(tests, "--nki-update")
    assert files() == before
    assert found.gaps() == set()
    assert [m["caught_by"] for m in found.at("scale")] == ["comparison"] * 3


def test_a_mutant_that_never_ends_meets_the_time_limit(mutate, monkeypatch):
    monkeypatch.setattr(campaign, "_TIME_MARGIN_S", 0.3)
    found = mutate("def test_it(nki_run): nki_run(count_down, normal(4))")
    assert [m["caught_by"] for m in found.at("step")] == ["time limit"]


def test_a_fixture_that_launches_for_several_tests_is_made_afresh(mutate):
    found = mutate(
        """
        @pytest.fixture(scope="module")
        def doubled():
            return double(normal(10))

        def test_shape(doubled):
            assert doubled.shape == (10, 2)

        def test_values(doubled):
            assert_close(doubled, 2 * normal(10))
        """
    )
    assert {m["tests"][-1] for m in found.at("scale")} == {"test_it.py::test_values"}
    assert found.gaps() == set()


def test_other_fixtures_are_made_once_for_all_mutants(mutate):
    found = mutate(
        """
        @pytest.fixture(scope="module")
        def costly():
            open("events", "a").write("made ")
            yield
            open("events", "a").write("ended ")

        def test_it(nki_run, costly): check(nki_run, 10)
        """
    )
    assert len(found.mutants) == 12
    with open("events") as events:
        assert events.read() == "made ended made ended "


def test_an_expected_fault_that_goes_away_catches_a_mutant(mutate):
    found = mutate(
        """
        @nki_expect_nan
        def test_it(nki_run):
            x = normal(10)
            x[9] = np.nan
            nki_run(double, x)
        """
    )
    assert [m["caught_by"] for m in found.at("load") if "freeze" in m["change"]] == ["expectation"]
    assert {gap.partition(",")[0] for _, gap in found.gaps()} == {
        "only tests that expect a fault run this line"
    }


def test_hypothesis_neither_shrinks_nor_stores_a_mutants_failure(mutate, pytester):
    found = mutate(
        """
        from hypothesis import HealthCheck, database, given, settings, strategies

        @settings(max_examples=5, derandomize=False, deadline=None,
                  suppress_health_check=list(HealthCheck),
                  database=database.DirectoryBasedExampleDatabase("examples"))
        @given(rows=strategies.sampled_from([9, 10, 11]))
        def test_it(nki_run, rows): check(nki_run, rows)
        """,
        subprocess=True,
    )
    assert len(found.mutants) == 12
    assert [m["caught_by"] for m in found.at("scale")] == ["comparison"] * 3
    assert not [each for each in pytester.path.glob("examples/**/*") if each.is_file()]


def test_subtests_and_warnings_of_mutants_stay_out_of_the_run(mutate):
    found = mutate(
        """
        import unittest, warnings

        class TestIt(unittest.TestCase):
            def test_it(self):
                warnings.warn("once")
                with self.subTest():
                    assert_close(double(normal(10)), 2 * normal(10))
        """
    )
    assert (found.result.ret, found.gaps(), len(found.mutants)) == (0, set(), 12)
    found.result.assert_outcomes(passed=1, warnings=1)


def test_a_run_on_another_back_end_has_its_mutants_emulated(mutate, chip):
    chip()
    only_there = "@nki_backends('chip')\ndef test_chip(nki_run): check(nki_run, 10)\n"
    found = mutate(ONE_TILE + only_there, "--nki-backend=chip")
    assert [each["backend"] for each in found.run["tests"]] == ["chip", "chip"]
    assert ("edge", "no test has a ragged edge") in found.gaps()
    assert "left out 1 test that ended differently" in found.notices


def test_where_the_sdk_is_installed_mutants_run_in_the_emulators_worker(mutate, monkeypatch):
    monkeypatch.setattr("pytest_nki.backends.emulated.sdk_installed", lambda: True)
    found = mutate(ONE_TILE)
    assert (len(found.mutants), len(found.gaps())) == (12, 6)


def test_installed_packages_are_left_alone(mutate, pytester):
    installed = pytester.mkdir("site-packages")
    (pytester.path / "mutated.py").rename(installed / "mutated.py")
    pytester.syspathinsert(installed)
    assert [m["location"]["path"] for m in mutate(RAGGED).mutants] == ["helpers.py"]


@pytest.mark.parametrize(
    ("tests", "status", "reason"),
    [
        (RAGGED + "def test_plain(): assert False", 1, "the run has 1 failure, and only a test"),
        ("def test_plain(): pass", 0, "no test ran a kernel"),
    ],
)
def test_it_declines_and_says_why(mutate, tests, status, reason):
    found = mutate(tests)
    assert (found.result.ret, found.mutants) == (status, [])
    found.result.stdout.fnmatch_lines([f"--nki-mutate tried no mutants: {reason}*"])


INTERRUPTED = """
runs = []

def test_it(nki_run):
    runs.append(1)
    if len(runs) == 6:
        raise KeyboardInterrupt
    check(nki_run, 4)
"""


def test_ctrl_c_reports_what_is_known(mutate):
    found = mutate(INTERRUPTED)
    assert found.result.ret == pytest.ExitCode.INTERRUPTED
    assert [each["outcome"] for each in found.run["tests"]] == ["passed"]
    assert len(found.mutants) == 8
    assert "cut short, with 4 of 12 mutants not tried" in found.notices
    found.result.stdout.fnmatch_lines(["8 mutants on the emulator: 5 survived, 3 caught*"])


def test_under_xdist_a_test_from_any_worker_can_catch_a_mutant(mutate):
    found = mutate(ONE_TILE + RAGGED, "-n2", subprocess=True)
    assert (found.result.ret, len(found.mutants), found.gaps()) == (0, 12, set())
    found.result.assert_outcomes(passed=2)


def test_under_xdist_a_failing_run_is_declined(mutate):
    found = mutate(RAGGED + "def test_plain(): assert False", "-n1", subprocess=True)
    assert (found.result.ret, found.mutants) == (1, [])
    assert "the run has 1 failure" in found.notices
