"""These need a process of their own, since our own run has opted in."""

import pytest

from pytest_nki.backends.import_hook import sdk_installed

pytestmark = pytest.mark.skipif(sdk_installed(), reason="these are about a host with no SDK")

UNRELATED = """
    import sys

    import pytest

    def test_fails():
        assert 1 + 1 == 3

    def test_nothing_changed():
        with pytest.raises(ImportError):
            import nki
        heavy = ("numpy", "yaml", "pytest_nki.core", "pytest_nki.emulator")
        assert not [name for name in sys.modules if name.startswith(heavy)]
"""


def test_an_unrelated_suite_is_left_alone(pytester):
    pytester.makepyfile(test_it=UNRELATED)
    result = pytester.runpytest_subprocess("-p", "no:cacheprovider", "-p", "no:hypothesispytest")
    result.assert_outcomes(passed=1, failed=1)
    own_lines = [line for line in result.outlines if not line.startswith(("plugins:", "rootdir:"))]
    assert not [line for line in own_lines if "nki" in line.lower()]
    written = {path.name for path in pytester.path.iterdir()} - {"__pycache__", "stdout", "stderr"}
    assert {name for name in written if not name.startswith("runpytest-")} == {"test_it.py"}


def test_opting_in_loads_nothing_heavy_until_a_kernel_needs_it(pytester):
    pytester.makepyfile("""
        import sys

        def test_it():
            assert not {"numpy", "yaml", "pytest_nki.emulator.execute"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess("--nki-device=trn2").assert_outcomes(passed=1)


@pytest.mark.parametrize("file", ["test_it", "conftest"])
def test_a_missing_nki_gets_a_hint(pytester, file):
    pytester.makepyfile(**{file: "import nki.language"})
    result = pytester.runpytest_subprocess()
    assert "pass --nki-device=trn2" in result.stdout.str() + result.stderr.str()


def test_the_modules_are_there_before_any_conftest_and_can_be_declined(pytester):
    pytester.makeconftest("import nki.language")
    pytester.makepyfile("def test_it(): pass")
    pytester.runpytest_subprocess("--nki-device=trn2").assert_outcomes(passed=1)
    declined = pytester.runpytest_subprocess("--nki-device=trn2", "-o", "nki_provide_modules=false")
    declined.stderr.fnmatch_lines(["*No module named 'nki'"])


def test_float32_kernels_do_not_load_ml_dtypes(project):
    tests = """
        import sys

        def test_it(nki_run):
            assert_close(nki_run(scale, TABLE), 2 * TABLE)
            assert "ml_dtypes" not in sys.modules
    """
    project(tests, subprocess=True).assert_outcomes(passed=1)


def test_a_failure_that_only_speaks_of_neurons_loads_no_numpy(pytester):
    pytester.makepyfile("""
        import sys

        def test_fails():
            raise RuntimeError("neuron 7 is dead")

        def test_afterwards():
            assert "numpy" not in sys.modules
    """)
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(failed=1, passed=1)
