"""Errors that end in threads, futures and helpers, and faults of the host."""

import pytest

HELPERS = """
import contextlib, logging, unittest
import numpy as np
import pytest
from pytest import raises as must_raise
from kernels import *
from pytest_nki import assert_close

def beside_the_name(config):
    try:
        return gather(TABLE, BAD)
    except Exception:
        if config.raises:
            raise

def without_traceback():
    try:
        return gather(TABLE, BAD)
    except Exception as error:
        error.with_traceback(None)

def suppressed():
    with contextlib.suppress(Exception):
        gather(TABLE, BAD)

def after_a_real_raises():
    with pytest.raises(ZeroDivisionError):
        1 / 0
    suppressed()

def refused_by_alias():
    with must_raise(Exception):
        gather(TABLE, BAD)

def refused_by_variable(expectation=None):
    expectation = pytest.raises(Exception)
    with expectation:
        gather(TABLE, BAD)

def refused_by_unittest():
    case = unittest.TestCase()
    with case.assertRaises(Exception):
        gather(TABLE, BAD)

def refused_by_numpy():
    with np.testing.assert_raises(Exception):
        gather(TABLE, BAD)

def refused_by_call():
    pytest.raises(Exception, gather, TABLE, BAD)

def is_close(one, other):
    with contextlib.suppress(AssertionError):
        return assert_close(one, other) is None

def translated():
    try:
        gather(TABLE, BAD)
    except Exception:
        raise LookupError from None
"""
IMPORTS = """
        import asyncio, threading, types
        from concurrent.futures import ThreadPoolExecutor
        from multiprocessing.pool import ThreadPool
        import helpers
"""


@pytest.fixture(autouse=True)
def helpers(pytester):
    pytester.makepyfile(helpers=HELPERS)


def test_what_the_test_never_hears_of_fails_it(project):
    tests = """
        def in_thread(work):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()

        def in_pool(work):
            with ThreadPoolExecutor(2) as pool:
                pool.submit(work)

        def in_unread_map(work):
            with ThreadPoolExecutor(2) as pool:
                pool.map(lambda _: work(), range(2))

        def fault():
            gather(TABLE, BAD)

        def mismatch():
            assert_close(TABLE, TABLE + 1)

        def assertion():
            np.testing.assert_allclose(scale(TABLE), TABLE)

        @pytest.mark.parametrize("work", [fault, mismatch, assertion, helpers.translated])
        @pytest.mark.parametrize("elsewhere", [in_thread, in_pool, in_unread_map])
        def test_other_thread(elsewhere, work):
            elsewhere(work)

        @pytest.mark.parametrize("work", [fault, mismatch])
        def test_unread_async_result(work):
            with ThreadPool(1) as pool:
                pool.apply_async(work).wait()

        @pytest.mark.parametrize("work", [fault, mismatch])
        def test_forgotten_task(work):
            async def launch():
                work()
            async def main():
                asyncio.create_task(launch())
                await asyncio.sleep(0)
            asyncio.run(main())

        def test_beside_the_name():
            helpers.beside_the_name(types.SimpleNamespace(raises=False))

        @pytest.mark.parametrize("name", ["without_traceback", "suppressed", "after_a_real_raises"])
        def test_helper(name):
            getattr(helpers, name)()

        @nki_expect_error("tile-shape")
        def test_before_the_expected_fault():
            helpers.suppressed()
            too_tall(TABLE)
    """
    result = project(IMPORTS + tests)
    result.assert_outcomes(failed=21)
    result.stdout.fnmatch_lines(["*swallowed-error: a future that nobody read swallowed*"])
    result.stdout.fnmatch_lines(["*in suppressed swallowed*", "*--> helpers.py:* in suppressed"])
    project(IMPORTS + tests, "-o", "nki_allow=swallowed-error").assert_outcomes(
        passed=20, xfailed=1
    )


def test_what_the_test_hears_of_does_not(project):
    tests = """
        @pytest.mark.parametrize("how", ["alias", "variable", "unittest", "numpy", "call"])
        def test_helper(how):
            getattr(helpers, f"refused_by_{how}")()

        @pytest.mark.parametrize("work", [lambda: gather(TABLE, BAD), helpers.translated])
        def test_result(work):
            with ThreadPoolExecutor() as pool, pytest.raises(Exception):
                pool.submit(work).result()

        def test_map():
            with ThreadPoolExecutor() as pool, pytest.raises(NkiError):
                list(pool.map(gather, [TABLE] * 2, [BAD, BAD]))

        def test_exception():
            with ThreadPoolExecutor() as pool:
                assert pool.submit(gather, TABLE, BAD).exception().number == 1006

        def test_other_pool():
            with ThreadPool(1) as pool, pytest.raises(NkiError):
                pool.apply(gather, (TABLE, BAD))

        def test_awaited():
            with pytest.raises(NkiError):
                asyncio.run(asyncio.to_thread(gather, TABLE, BAD))

        def test_gathered():
            async def launch():
                gather(TABLE, BAD)
            async def main():
                return await asyncio.gather(launch(), return_exceptions=True)
            assert asyncio.run(main())[0].number == 1006

        def test_awaited_mismatch():
            async def compare():
                assert_close(TABLE, TABLE + 1)
            with pytest.raises(AssertionError):
                asyncio.run(compare())

        def test_a_helper_may_try_a_comparison():
            assert not helpers.is_close(TABLE, TABLE + 1)

        def test_clean_threads():
            with ThreadPoolExecutor() as pool:
                pool.map(scale, [TABLE] * 3)

        @nki_expect_error("swallowed-error")
        def test_expected():
            helpers.suppressed()
    """
    project(IMPORTS + tests).assert_outcomes(passed=15, xfailed=1)


def test_a_launch_that_outlives_its_test_fails_it(project):
    tests = """
        def test_it(request):
            started, released = threading.Event(), threading.Event()
            request.config.add_cleanup(lambda: (released.set(), thread.join()))

            def slow(x):
                started.set()
                released.wait()

            thread = threading.Thread(target=nki.jit(slow), args=[TABLE])
            thread.start()
            started.wait()
    """
    result = project(IMPORTS + tests)
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*another thread was still running slow*"])


@pytest.mark.parametrize("options", [(), ("-n1",)])
def test_a_launch_that_starts_after_its_test_fails_the_run(project, options):
    tests = """
        waiting = []

        def test_first(nki_run):
            waiting.append(threading.Thread(target=nki_run, args=[gather, TABLE, BAD]))

        def test_second():
            waiting[0].start()
            waiting[0].join()
    """
    result = project(IMPORTS + tests, *options)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["test_it.py::test_first made a launch after*NRT_EXEC_OOB*"])


def test_a_bare_raises_that_catches_a_mistake_in_the_call_warns(project):
    result = project("""
        @pytest.mark.parametrize("arguments", [(TABLE.astype(float), BAD), (TABLE,)])
        def test_warns(nki_run, arguments):
            with pytest.raises(NkiError):
                nki_run(gather, *arguments)

        def test_means_it(nki_run):
            with pytest.raises(NkiError, match="rows"):
                nki_run(gather, TABLE)
            with pytest.raises(NkiSetupError):
                nki_run(gather, TABLE)
            with pytest.raises(NkiError):
                nki_run(gather, TABLE, BAD)
    """)
    result.assert_outcomes(passed=3, warnings=2)
    result.stdout.fnmatch_lines(["*test_it.py:8: *weak-check: pytest.raises accepts bad-argument*"])


BROKEN = """
from pytest_nki import Diagnostic, LaunchResult

class Broken:
    name = "neuron"
    def run(self, launch):
        return LaunchResult(diagnostics=[{}])
    def looks_for(self, code):
        return code.startswith(("NRT_", "NCC_", "F"))
    def close(self):
        pass

def pytest_nki_backends():
    return Broken()
"""


@pytest.mark.parametrize(
    ("code", "diagnostic"),
    [
        ("F137", "Diagnostic('F137', 'killed', 'compile', fault='host')"),
        ("backend-unavailable", "Diagnostic.of('backend-unavailable', 'no device')"),
        ("worker-crash", "Diagnostic('worker-crash', 'SIGSEGV', 'compile')"),
    ],
)
def test_a_fault_of_the_host_satisfies_only_a_test_that_names_it(
    project, pytester, code, diagnostic
):
    pytester.makeconftest(BROKEN.format(diagnostic))
    tests = f"""
        import unittest

        @pytest.mark.parametrize("marker", [
            pytest.param(0, marks=nki_expect_compile_error),
            pytest.param(1, marks=nki_expect_error("core-race")),
            pytest.param(2, marks=pytest.mark.xfail),
            pytest.param(3, marks=[pytest.mark.xfail, nki_expect_oob]),
        ])
        def test_no_marker(marker):
            scale(TABLE)

        @pytest.mark.parametrize("kind", [NkiError, Exception])
        def test_no_raises(kind):
            with pytest.raises(kind):
                scale(TABLE)

        def test_no_except():
            try:
                scale(TABLE)
            except NkiError:
                pytest.xfail("known")

        @nki_options(allow="swallowed-error")
        def test_no_waiver():
            import helpers
            helpers.suppressed()

        class TestOld(unittest.TestCase):
            @unittest.expectedFailure
            def test_no_expected_failure(self):
                scale(TABLE)

        @nki_expect_error({code!r})
        def test_marker():
            scale(TABLE)

        def test_match():
            with pytest.raises(NkiError, match={code!r}):
                scale(TABLE)

        def test_attribute():
            with pytest.raises(NkiError) as caught:
                scale(TABLE)
            assert caught.value.code == {code!r}

        def test_skip():
            try:
                scale(TABLE)
            except NkiError:
                pytest.skip("no host")
    """
    result = project(tests, "--nki-backend=neuron", "-rf")
    result.assert_outcomes(failed=9, passed=2, xfailed=1, skipped=1)
    assert all("test_no_" in line for line in result.outlines if line.startswith("FAILED"))
