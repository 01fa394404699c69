"""What a run says about itself, in its summary and its reports."""

import json

import pytest

from pytest_nki.cli.main import main

PASSING = "def test_it(nki_run): nki_run(scale, TABLE)"


def test_launches_are_counted_past_the_findings_that_a_test_keeps(project):
    result = project("""
        def test_it(nki_run, nki_compile):
            for _ in range(25):
                with pytest.raises(NkiSetupError):
                    nki_run(scale, np.ones((4, 4)))
            with pytest.raises(NkiSetupError):
                nki_run("no kernel")
            nki_compile(scale, TABLE)
    """)
    result.stdout.fnmatch_lines(["*; 1 only compiled; 25 stopped by a set-up error"])


def test_failures_are_grouped_by_their_cause(project):
    result = project("""
        @pytest.mark.parametrize("n", range(3))
        def test_faults(n):
            with pytest.raises(NkiError):
                forgetful(TABLE)
            gather(TABLE, BAD + n)

        def test_forgets():
            forgetful(TABLE)

        def test_fails_by_itself():
            with pytest.raises(NkiError):
                gather(TABLE, BAD)
            raise ValueError
    """)
    result.stdout.fnmatch_lines(
        [
            "3 tests failed with NRT_EXEC_OOB at kernels.py:14 in gather",
            "1 test failed with unwritten-output at kernels.py:33 in forgetful",
            "  to waive it: --nki-allow=unwritten-output:kernels.py:33",
            "kept: *",
        ],
        consecutive=True,
    )


@pytest.mark.parametrize("options", [(), ("-n1",)])
def test_a_run_that_imported_nki_and_launched_nothing_says_so(project, options):
    line = "nki was imported, but no test reached a kernel*"
    project("def test_it(): pass", *options).stdout.fnmatch_lines([line])
    if not options:
        project(PASSING).stdout.no_fnmatch_line(line)


@pytest.mark.parametrize(
    "mistake", ["--nki-device=trn9", "--no-such-option", "--nki-backend=none", "absent.py", ""]
)
def test_a_run_that_fails_to_start_outdates_the_last_report(project, pytester, mistake):
    pytester.makeini("[pytest]\nnki_html = report.html")
    assert project(PASSING, "--nki-json=report.json").ret == 0
    page = (pytester.path / "report.html").read_text()
    project(PASSING, "--nki-json=report.json", "--collect-only")
    assert main(["matrix", "report.json"]) == 0
    if not mistake:
        pytester.makeconftest("import no_such_module")
    assert project(PASSING, "--nki-json=report.json", *mistake.split()).ret == 4
    assert json.loads((pytester.path / "report.json").read_text())["runs"][0]["tests"] == []
    assert (pytester.path / "report.html").read_text() != page
    assert main(["matrix", "report.json"]) == 1


@pytest.mark.parametrize(("rows", "status"), [("GOOD", 0), ("BAD", 1)])
def test_a_probe_that_fails_at_import_meets_no_requirement(project, rows, status):
    tests = f"""
        try:
            OUTPUT = gather(TABLE, {rows})
        except NkiError:
            pytestmark = pytest.mark.skip

        def test_it():
            assert OUTPUT.shape == (2, 4)
    """
    assert project(tests, "--nki-require=emulator").ret == status
