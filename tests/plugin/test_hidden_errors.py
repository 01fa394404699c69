"""Launch errors that something catches must not be lost, nor excuse another failure."""

import json

import pytest

LAYER = """
from kernels import *

def with_fallback(rows):
    try:
        return gather(TABLE, rows)
    except Exception:
        return None

def translated(rows):
    try:
        return gather(TABLE, rows)
    except Exception:
        raise LookupError("no such row")
"""


@pytest.fixture(autouse=True)
def layer(pytester):
    pytester.makepyfile(layer=LAYER)


def test_a_failure_after_a_swallowed_fault_shows_that_fault(project):
    result = project("""
        import layer

        def test_it():
            assert layer.with_fallback(BAD) is not None
    """)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["E*assert None*", "*an earlier launch failed*", "NRT_EXEC_OOB*", "*with_fallback swallow*"]
    )


def test_a_skip_does_not_hide_a_swallowed_fault(project):
    project("""
        import layer

        def test_swallowed():
            if layer.with_fallback(BAD) is None:
                pytest.skip("no kernel here")

        def test_caught_by_the_test():
            try:
                gather(TABLE, BAD)
            except NkiError:
                pytest.skip("known")
    """).assert_outcomes(failed=1, skipped=1)


def test_a_mistake_in_the_tests_own_handler_is_not_the_expected_failure(project):
    result = project("""
        import layer
        pytestmark = nki_expect_oob

        def test_mistake():
            try:
                gather(TABLE, BAD)
            except NkiError as error:
                print(error.no_such_thing)

        def test_verdict():
            try:
                gather(TABLE, BAD)
            except NkiError:
                pytest.fail("the wrong line")

        def test_translated_by_a_layer():
            layer.translated(BAD)
    """)
    result.assert_outcomes(failed=2, xfailed=1)
    result.stdout.fnmatch_lines(["expected NRT_EXEC_OOB, but got AttributeError"])


def test_a_probe_that_fails_at_import_is_in_the_summary(project):
    result = project("""
        import layer
        USABLE = layer.with_fallback(BAD) is not None

        def test_it():
            assert not USABLE
    """)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["a launch outside any test failed: NRT_EXEC_OOB*(kernels.py:14)"])


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="subtests came with pytest 9")
def test_a_failed_subtest_is_reported_and_the_others_run(project, pytester):
    tests = """
        def test_it(nki_run, subtests):
            for rows in (BAD, GOOD):
                with subtests.test():
                    nki_run(gather, TABLE, rows)
    """
    project(tests, "--nki-json=report.json").stdout.no_fnmatch_line("*TypeError*")
    (test,) = json.loads((pytester.path / "report.json").read_text())["runs"][0]["tests"]
    assert (test["outcome"], len(test["launches"])) == ("failed", 2)


def test_a_doctest_may_show_an_error(project):
    tests = '''
        def lookup():
            """
            >>> gather(TABLE, BAD)  # doctest: +ELLIPSIS
            Traceback (most recent call last):
            pytest_nki.NkiRuntimeError: NRT_EXEC_OOB (1006)...
            """
    '''
    project(tests, "--doctest-modules").assert_outcomes(passed=1)


def test_a_call_that_is_refused_before_its_launch_can_be_swallowed_too(project, pytester):
    pytester.makepyfile(quiet="def attempt(f):\n try: f()\n except Exception: pass")
    project("""
        from quiet import attempt

        def test_compiled_for_another_shape(nki_compile):
            compiled = nki_compile(scale, TABLE)
            attempt(lambda: compiled(TABLE[:2]))

        def test_subscript():
            attempt(lambda: scale[3](TABLE))

        def test_heard_from_inside_a_kernel(nki_run):
            with pytest.raises(NkiError, match="LNC"):
                nki_run(lambda x: scale[3](x), TABLE)
    """).assert_outcomes(failed=2, passed=1)


def test_an_expected_fault_does_not_excuse_the_rest_of_its_group(project):
    result = project("""
        from hypothesis import example, given, settings, strategies

        @nki_expect_oob
        @settings(deadline=None, database=None, phases=["explicit"])
        @example(GOOD)
        @example(BAD)
        @given(strategies.none())
        def test_it(rows):
            assert_close(gather(TABLE, rows), TABLE[:2])
    """)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*expected NRT_EXEC_OOB, but got AssertionError*"])
