"""Waivers by place, from each source and wherever the kernel runs."""

import json
import shutil

import pytest

from pytest_nki.cli.main import main

TWO_TESTS = """
    @nki.jit
    def also_forgetful(x):
        return nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)

    {}
    @pytest.mark.parametrize("kernel", [forgetful, forgetful, also_forgetful])
    def test_it(nki_run, kernel):
        nki_run(kernel, TABLE)
"""
THERE = "unwritten-output:kernels.py:33"


@pytest.mark.parametrize(
    ("marker", "options"),
    [
        ("", [f"--nki-allow={THERE}", "--nki-allow=core-race"]),
        ("", ["-o", f"nki_allow={THERE}", "--nki-allow=core-race", "-n1"]),
        ("@nki_options(allow='unwritten-output:kernels.py')", []),
    ],
)
def test_a_waiver_holds_at_its_place_and_is_counted(project, pytester, marker, options):
    result = project(TWO_TESTS.format(marker), *options, "--nki-json=report.json")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        [
            "  to waive it: --nki-allow=unwritten-output:test_it.py:7",
            "waived in 2 tests: unwritten-output at kernels.py:33 in forgetful",
        ]
    )
    first = json.loads((pytester.path / "report.json").read_text())["runs"][0]["tests"][0]
    assert [each["location"]["path"] for each in first["waived"]] == ["kernels.py"]


def test_a_waiver_holds_in_the_emulators_worker(project, monkeypatch):
    monkeypatch.setattr("pytest_nki.backends.emulated.sdk_installed", lambda: True)
    result = project(TWO_TESTS.format(""), f"--nki-allow={THERE}")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["waived in 2 tests: unwritten-output at kernels.py:33*"])


def test_a_waiver_of_a_path_that_is_gone_is_an_error(project):
    result = project(TWO_TESTS.format(""), "--nki-allow=core-race:gone.py")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--nki-allow: cannot waive core-race: there is no *gone.py"])
    project(TWO_TESTS.format("@nki_options(allow='core-race:gone')")).assert_outcomes(errors=3)


def test_a_weak_check_is_waived_at_the_line_that_compares(project):
    tests = "def test_it():\n    assert_close(TABLE, TABLE, rtol=1)\n    assert_close(1, 1, atol=9)"
    result = project(tests, "--nki-allow=weak-check:test_it.py:5")
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines(["waived in 1 test: weak-check at test_it.py:5 in test_it"])


def test_no_waiver_is_offered_where_the_kernel_cannot_go_on(project):
    result = project("""
        def uneven(x):
            nisa.tensor_copy(nl.ndarray((8, 3), nl.float32), nl.load(x))

        def test_it(nki_run):
            nki_run(uneven, TABLE)
    """)
    result.stdout.fnmatch_lines(["1 test failed with tile-shape at test_it.py:6 in uneven"])
    result.stdout.no_fnmatch_line("*to waive it*")


def test_replay_applies_the_waivers_of_the_run(project, pytester, tmp_path, monkeypatch, capsys):
    project("def test_it(): assert_close(forgetful(TABLE), TABLE)", f"--nki-allow={THERE}")
    monkeypatch.chdir(shutil.copytree(pytester.path, tmp_path / "another checkout"))
    (pytester.path / "kernels.py").unlink()
    for source in ("kept", "current"):
        capsys.readouterr()
        assert main(["replay", "nki-artifacts/run-1/test_it", f"--source={source}"]) == 1
        assert "launch 1 (forgetful) has no fault" in capsys.readouterr().out
