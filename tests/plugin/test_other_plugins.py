import json


def test_coverage_sees_kernel_lines(project, pytester):
    tests = """
        def test_it(nki_run):
            nki_run(scale[2], TABLE)
    """
    project(tests, "--cov=kernels", "--cov-report=json", subprocess=True).assert_outcomes(passed=1)
    lines = json.loads((pytester.path / "coverage.json").read_text())["files"]["kernels.py"]
    source = (pytester.path / "kernels.py").read_text().splitlines()
    assert any("tensor_scalar" in source[line - 1] for line in lines["executed_lines"])
    assert any("dma_copy" in source[line - 1] for line in lines["missing_lines"])


def test_pytest_timeout_stops_a_kernel_whose_inputs_are_then_kept(project, pytester):
    tests = """
        @pytest.mark.timeout(0.3)
        def test_it(nki_run):
            nki_run(endless, TABLE)
    """
    result = project(tests)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Timeout*"])
    assert list(pytester.path.glob("nki-artifacts/run-1/test_it/*/inputs.npz"))


def test_last_failed_remembers_the_device_and_no_cache_is_needed(project):
    tests = """
        def test_it(nki_run):
            nki_run(scale[2], TABLE)
    """
    project(tests, device="trn1,trn2").assert_outcomes(passed=1, failed=1)
    project(tests, "--lf", device="trn1,trn2").assert_outcomes(failed=1)
    project(tests, "-p", "no:cacheprovider").assert_outcomes(passed=1)


def test_pdb_opens_where_the_kernel_raised(project, pytester):
    pytester.makeconftest("""
        import pdb

        class Looks(pdb.Pdb):
            def cmdloop(self, intro=None):
                print("stopped in", self.curframe.f_code.co_name)
    """)
    tests = """
        def test_it(nki_run):
            nki_run(raises, TABLE)
    """
    result = project(tests, "--pdb", "--pdbcls=conftest:Looks", subprocess=True)
    result.stdout.fnmatch_lines(["*stopped in raises"])
