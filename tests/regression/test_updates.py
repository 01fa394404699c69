"""--nki-update stores only what a test that held produced."""

import pytest

STORE = "nki_golden(nki_benchmark(scale, X).outputs)"
TESTS = f"""
    @pytest.fixture
    def checks_afterwards():
        yield
        assert False

    def test_passes(nki_golden, nki_benchmark):
        {STORE}

    @nki_expect_oob
    def test_faults_as_expected(nki_golden, nki_benchmark):
        {STORE}
        gather(X, np.int32([[99]]))

    def test_asserts(nki_golden, nki_benchmark):
        {STORE}
        assert_close(scale(X), X)

    def test_faults(nki_golden, nki_benchmark):
        {STORE}
        gather(X, np.int32([[99]]))

    def test_fails_in_teardown(checks_afterwards, nki_golden, nki_benchmark):
        {STORE}

    @pytest.mark.xfail
    def test_known_to_be_wrong(nki_golden, nki_benchmark):
        {STORE}
        assert False

    def test_gives_up(nki_golden, nki_benchmark):
        {STORE}
        pytest.xfail("wrong")

    @nki_expect_oob
    def test_misses_its_fault(nki_golden, nki_benchmark):
        {STORE}
"""


def stored(project):
    return sorted(path.name for path in project.path.glob("nki_*/test_it/*"))


def test_a_failing_test_stores_nothing(project):
    project.write(TESTS)
    result = project.update()
    result.assert_outcomes(passed=2, failed=3, errors=1, xfailed=3)
    result.stdout.fnmatch_lines(["--nki-update stored nothing for the tests that failed"])
    assert stored(project) == [
        "test_faults_as_expected.npz",
        "test_faults_as_expected.yaml",
        "test_passes.npz",
        "test_passes.yaml",
    ]


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="subtests came with pytest 9")
def test_a_failed_subtest_stores_nothing(project):
    project.write(f"""
        def test_it(nki_golden, nki_benchmark, subtests):
            with subtests.test():
                assert False
            {STORE}
    """)
    assert project.update().ret == 1
    assert stored(project) == []


def test_the_golden_is_the_output_as_it_was_at_the_call(project):
    project.write("""
        def test_it(nki_golden):
            output = scale(X)
            nki_golden(output)
            output[:] = 0
    """)
    project.update().assert_outcomes(passed=1)
    project.run().assert_outcomes(passed=1)


def test_comparing_nothing_but_nan_warns(project):
    project.write("""
        import ml_dtypes

        def test_golden(nki_golden):
            nki_golden((X, (X * np.nan).astype(ml_dtypes.bfloat16)))

        def test_reference():
            assert_close(scale(X * np.nan), X * np.nan, equal_nan=True)

        def test_some_nan_is_a_real_check():
            assert_close(np.float32([np.nan, 0]), [np.nan, 0], equal_nan=True)
    """)
    for result in (project.update(), project.run()):
        result.assert_outcomes(passed=3, warnings=2)
        result.stdout.fnmatch_lines(["*weak-check: output[[]1] is NaN throughout*"])


def test_what_ran_on_another_back_end_than_is_required_is_not_stored(project):
    project.write(f"def test_it(nki_golden, nki_benchmark): {STORE}")
    assert project.update("--nki-require=neuron").ret == 1
    assert stored(project) == []
