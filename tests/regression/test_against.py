"""``--nki-against``, ``replay --against``, and the lines of a mismatch on hardware."""

import json

import pytest

from pytest_nki.cli.main import main
from tests.repositories import commit_all, snapshot

TESTS = """
def test_close(nki_run): assert_close(nki_run(scale, X), 2 * X)
def test_golden(nki_run, nki_golden): nki_golden(nki_run(scale, X))
def test_always_wrong(nki_run): assert_close(nki_run(scale, X), 5 * X)
"""


def test_the_report_leads_with_the_line_that_diverges(project, capsys):
    project.write(TESTS)
    project.update("-k", "golden")
    commit_all(project.path)
    kernels = project.path / "kernels.py"
    fresh = "\n@nki.jit\ndef fresh(x):\n    return scale(x)\n"
    kernels.write_text("\n" + kernels.read_text().replace("=factor)", "=factor + 1)") + fresh)
    project.write(TESTS + "def test_new(nki_run): assert_close(nki_run(fresh, X), 2 * X)")
    before = snapshot(project.path)
    result = project.run("--nki-against=HEAD", "--nki-json=run.json", "-p", "no:cacheprovider")
    result.assert_outcomes(failed=4)
    assert all(path.read_bytes() == content for path, content in before.items())

    tests = json.loads((project.path / "run.json").read_text())["runs"][0]["tests"]
    reports = {t["name"].split("::")[1]: t["mismatches"][0]["report"].splitlines() for t in tests}
    for name in ("test_close", "test_golden"):
        assert "first diverges from HEAD" in reports[name][1]
        assert reports[name][2].endswith("operand0=factor + 1)")
        # The largest element of X is -2.32503.
        assert "is -6.97509 here, and -4.65006 in the old kernel" in "".join(reports[name])
    assert "the old kernel fails this comparison too" in reports["test_always_wrong"][1]
    assert reports["test_new"][1].endswith("as fresh did not exist in kernels.py")

    capsys.readouterr()
    (folder,) = project.path.glob("nki-artifacts/*/test_close")
    assert main(["replay", str(folder), "--against=HEAD"]) == 1
    assert reports["test_close"][1] in capsys.readouterr().out
    assert main(["replay", str(folder), "--against=nowhere"]) == 2
    assert "has no revision 'nowhere'" in capsys.readouterr().err


def test_no_repository_is_one_message(project, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.path.parent))
    project.write(TESTS)
    result = project.run("--nki-against=HEAD")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: --nki-against: * is not in a git repository"])


@pytest.mark.parametrize(("miscompiled", "factor"), [(0, 3), (1, 2)])
def test_a_mismatch_on_hardware_is_traced_on_the_emulator(
    project, monkeypatch, miscompiled, factor
):
    monkeypatch.setenv("MISCOMPILED", str(miscompiled))
    project.write(f"def test_it(nki_run): assert_close(nki_run(scale, X, {factor}.0), X * 2)")
    output = project.run(backend="neuron").stdout
    output.fnmatch_lines(
        ["E*a trace on the emulator, not from the device", "E*stored: *kernels.py:*"]
    )
    assert ("cause: logic" in output.str()) == (not miscompiled)
