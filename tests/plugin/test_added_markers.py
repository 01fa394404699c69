"""Markers hold however they reach a test, and a misspelt one never passes unnoticed."""


def test_markers_that_are_added_while_a_test_runs_hold(project, chip):
    chip()
    result = project(
        """
        @pytest.fixture
        def strict(request):
            request.applymarker(nki_options(fail_on_nan=True))

        @pytest.fixture
        def add(request):
            request.node.add_marker(request.param)

        @nki_options(fail_on_nan=False)
        def test_fails_by_option(strict, nki_run):
            nki_run(scale, TABLE * np.nan)

        def test_fails_by_expectation(request):
            request.applymarker(nki_expect_oob)
            gather(TABLE, GOOD)

        def test_fails_after_its_launch(request):
            gather(TABLE, GOOD)
            request.node.add_marker("nki_expect_oob")

        def test_fails_with_no_launch(request):
            request.applymarker(nki_expect_oob)

        @pytest.mark.xfail
        def test_fails_by_mistake(request):
            request.applymarker(nki_options(lnc=3))

        def test_expected(nki_run, request):
            request.applymarker(nki_expect_oob)
            nki_run(gather, TABLE, BAD)

        @pytest.mark.parametrize("add", [nki_devices("trn1"), nki_backends("chip")], indirect=True)
        def test_skipped(add):
            assert False
        """,
        "-rf",
    )
    result.assert_outcomes(failed=5, xfailed=1, skipped=2)
    assert all("test_fails_" in line for line in result.outlines if line.startswith("FAILED"))


def test_a_misspelt_marker_fails_a_test_with_no_fixture(project, pytester):
    pytester.makeini("[pytest]\nmarkers = nki_option: the project's own")
    names = "nki_expect_obb nki_expects_error nki_device nik_expect_oob nki_option nki_kernel slow"
    pytester.makepyfile(
        test_it=f"""
        import pytest

        CASES = [pytest.param(n, marks=getattr(pytest.mark, n)) for n in {names.split()}]

        @pytest.mark.parametrize("name", CASES)
        def test_it(name):
            pass
        """
    )
    result = pytester.runpytest("--nki-device=trn2")
    result.assert_outcomes(errors=4, passed=3)
    result.stdout.fnmatch_lines(
        ["@nki_expect_obb: unknown marker (did you mean 'nki_expect_oob'?)"]
    )
    pytester.runpytest().assert_outcomes(errors=2, passed=5)
