import pytest

EVERY_ROW = """
    @nki_expect_oob
    def test_expected(nki_run):
        nki_run(gather, TABLE, BAD)

    @nki_expect_oob()
    def test_no_failure(nki_run):
        nki_run(gather, TABLE, GOOD)

    @nki_expect_oob
    def test_different(nki_run):
        nki_run(too_tall, TABLE)

    @nki_expect_oob
    def test_setup_error(nki_run):
        nki_run(gather, TABLE.astype(np.float64), BAD)

    @nki_expect_oob
    def test_assertion(nki_run):
        assert nki_run(gather, TABLE, GOOD).sum() == 0
"""


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["alone", "xdist"])
def test_only_the_expected_failure_is_an_xfail(project, options):
    result = project(EVERY_ROW, "-rx", *options)
    result.assert_outcomes(xfailed=1, failed=4)
    result.stdout.fnmatch_lines_random(
        [
            "XFAIL test_it.py::test_expected - NRT_EXEC_OOB (1006): *",
            "expected NRT_EXEC_OOB, but nothing failed",
            "expected NRT_EXEC_OOB, but got tile-shape: *",
            "expected NRT_EXEC_OOB, but got bad-argument: *",
            "expected NRT_EXEC_OOB, but got AssertionError",
        ]
    )


def test_runxfail_ignores_the_markers(project):
    result = project(EVERY_ROW, "--runxfail")
    result.assert_outcomes(passed=1, failed=4)
    result.stdout.no_fnmatch_line("expected NRT_EXEC_OOB*")


def test_one_parameter_can_carry_the_marker(project):
    project("""
        @pytest.mark.parametrize("rows", [GOOD, pytest.param(BAD, marks=nki_expect_oob)])
        def test_rows(nki_run, rows):
            nki_run(gather, TABLE, rows)
    """).assert_outcomes(passed=1, xfailed=1)


@pytest.mark.parametrize(
    ("marker", "call", "outcome"),
    [
        ("nki_expect_error(1006)", "gather, TABLE, BAD", "xfailed"),
        ("nki_expect_error(code='NRT_EXEC_OOB')", "gather, TABLE, BAD", "xfailed"),
        ("nki_expect_error(NrtStatus.NRT_EXEC_OOB)", "gather, TABLE, BAD", "xfailed"),
        ("nki_expect_error('unwritten-output')", "forgetful, TABLE", "xfailed"),
        ("nki_expect_oob(match='index 8 ')", "gather, TABLE, BAD", "xfailed"),
        ("nki_expect_oob(match='index 9 ')", "gather, TABLE, BAD", "failed"),
        ("nki_expect_oob", "lambda x: nl.load(x[0:9, :]), TABLE", "failed"),
        ("nki_expect_compile_error", "too_tall, TABLE", "xfailed"),
        ("nki_expect_compile_error", "scale, TABLE", "failed"),
        ("nki_expect_compile_error", "raises, TABLE", "failed"),
        ("nki_expect_compile_error('kernel-exception')", "raises, TABLE", "xfailed"),
        ("nki_expect_compile_error('NCC_EVRF059')", "scale, TABLE", "skipped"),
        ("nki_expect_compile_error('NCC_EVRF059')", "raises, TABLE", "failed"),
        ("nki_expect_compile_error('NCC_EVRF059')", "scale, TABLE.astype(float)", "failed"),
        ("nki_expect_error(1203)", "scale, TABLE", "skipped"),
        ("nki_expect_nan", "scale, TABLE, float('inf')", "xfailed"),
        ("nki_options(fail_on_nan=False)", "scale, TABLE, float('inf')", "passed"),
        ("nki_options(fail_on_nan=True)", "scale, TABLE, float('inf')", "failed"),
        ("nki_expect_oob(devices='trn1')", "gather, TABLE, GOOD", "passed"),
        ("nki_expect_oob(devices='trn1')", "gather, TABLE, BAD", "failed"),
        ("nki_expect_oob(devices=['inf2', 'TRN2'])", "gather, TABLE, BAD", "xfailed"),
        ("nki_expect_oob(backends='neuron')", "gather, TABLE, GOOD", "passed"),
        ("nki_expect_oob(nki_version='<0.4')", "gather, TABLE, GOOD", "passed"),
        ("nki_expect_oob(nki_version='>=0.4')", "gather, TABLE, BAD", "xfailed"),
        ("nki_devices('trn1', 'trn3')", "raises, TABLE", "skipped"),
        ("nki_devices('trn2')", "scale, TABLE", "passed"),
        ("nki_backends('neuron')", "raises, TABLE", "skipped"),
        ("nki_options(allow=['unwritten-output'])", "forgetful, TABLE", "passed"),
    ],
)
def test_outcome(project, marker, call, outcome):
    project(f"""
        @{marker}
        def test_it(nki_run):
            nki_run({call})
    """).assert_outcomes(**{outcome: 1})


def test_timeout(project):
    tests = """
        @nki_expect_timeout
        def test_it(nki_run):
            nki_run(endless, TABLE)
    """
    project(tests, "--nki-timeout=0.05").assert_outcomes(xfailed=1)


def test_a_sanitizer_code_is_skipped_where_nothing_looks_for_it(project, chip):
    chip()
    tests = """
        @nki_expect_error("unwritten-output")
        def test_it(nki_run):
            assert_close(nki_run(forgetful, TABLE), TABLE)
    """
    result = project(tests, "--nki-backend=chip", "-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*the chip back end does not look for unwritten-output"])


def test_markers_stack_and_reach_fixtures_classes_and_wrapped_errors(project):
    project("""
        import unittest

        @nki_expect_oob
        @nki_expect_compile_error
        def test_either(nki_run):
            nki_run(too_tall, TABLE)

        @pytest.fixture
        def gathered(nki_run):
            return nki_run(gather, TABLE, BAD)

        @nki_expect_oob
        def test_in_a_fixture(gathered):
            pass

        @nki_expect_oob
        class TestOldStyle(unittest.TestCase):
            def test_direct(self):
                gather(TABLE, BAD)

            def test_wrapped(self):
                try:
                    gather(TABLE, BAD)
                except NkiError as error:
                    raise RuntimeError("the layer failed") from error
    """).assert_outcomes(xfailed=4)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_passing_subtest_is_not_the_missing_failure(project):
    result = project("""
        @nki_expect_oob
        def test_it(nki_run, subtests):
            for rows in (GOOD, BAD):
                with subtests.test():
                    nki_run(gather, TABLE, rows)
    """)
    assert result.ret == 0


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("nki_expect_oob(matches='x')", "*unknown argument 'matches' (did you mean 'match'?)*"),
        ("nki_expect_oob('x')", "*takes no code*"),
        ("nki_expect_oob(match='(')", "*is no pattern*"),
        ("nki_expect_oob(nki_version='0.6')", "*is no specifier*"),
        ("nki_expect_oob(devices='trn9')", "*unknown device 'trn9'*inf2, trn1, trn2, trn3"),
        ("nki_expect_error", "*needs a code*"),
        ("nki_expect_error('NRT_EXEC_OBB')", "*did you mean 'NRT_EXEC_OOB'*"),
        ("nki_expect_error('weak-check')", "*is a warning*"),
        ("nki_expect_error(0)", "*no failure*"),
        ("nki_expect_compile_error('NRT_EXEC_OOB')", "*is no compile error*"),
        ("nki_backends('emu')", "*unknown back end 'emu'*"),
        ("nki_devices", "*unknown device ''*"),
        ("nki_options(lnc=3)", "*lnc must be 1 or 2*"),
        ("nki_options(timeout=-1)", "*positive number of seconds*"),
        ("nki_options(allow='core-races')", "*did you mean 'core-race'*"),
        ("nki_options(env={'A=': 1})", "*env cannot set*"),
        ("nki_options(cc_flags=3)", "*cc_flags must be*"),
    ],
)
def test_a_wrong_marker_gets_one_message(project, marker, message):
    result = project(f"""
        @{marker}
        def test_it(nki_run):
            pass
    """)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"@{marker.partition('(')[0]}: {message}"])
    result.stdout.no_fnmatch_line("*pytest_nki/*")


def test_a_misspelt_marker_is_an_error_even_without_strict_markers(pytester):
    pytester.makeini("[pytest]\nmarkers = nki_slow: the project's own")
    pytester.makepyfile("""
        import pytest

        @pytest.mark.nki_expect_obb
        def test_typo(nki_run): pass

        @pytest.mark.nki_slow
        def test_own(nki_run): pass
    """)
    result = pytester.runpytest()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["@nki_expect_obb: unknown marker*'nki_expect_oob'*"])


@pytest.mark.parametrize(
    ("log", "outcome"),
    [("", "xfailed"), ("[MLA 0][NC 0] DMA TX engine 0 is in an abort state", "failed")],
)
def test_a_broken_device_is_not_the_expected_timeout(project, log, outcome):
    project(f"""
        @nki_expect_timeout
        def test_it():
            print("2026-Dec-01 09:30:00.0001 7:7 ERROR TDRV:dma_check {log}")
            raise RuntimeError("NRT Error NRT_TIMEOUT(5): Failed to execute model")
    """).assert_outcomes(**{outcome: 1})
