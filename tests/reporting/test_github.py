from pathlib import Path
from urllib.parse import unquote

import pytest

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.reporting.annotations import annotation_lines
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.step_summary import append_step_summary, render_step_summary
from tests.reporting.builders import MARKUP, Page, fault, marked_up_run, mismatch, result, run_of

MIB = 1024 * 1024


def annotations(*tests):
    """Each command's level, properties and message, split as the Actions runner splits them."""
    test_lines = {test.nodeid: SourceLine("test_a.py", 7) for test in tests}
    parsed = []
    for line in annotation_lines(Matrix([run_of(*tests)]), Path("/w/sub"), Path("/w"), test_lines):
        assert len(line.splitlines()) == 1
        _, head, message = line.split("::", 2)
        level, _, properties = head.partition(" ")
        pairs = (pair.split("=", 1) for pair in properties.split(","))
        parsed.append((level, {key: unquote(value) for key, value in pairs}, unquote(message)))
    return parsed


def failure(diagnostic, name="test_a.py::test_a", **fields):
    return result(name, "failed", reason=diagnostic.headline, diagnostics=[diagnostic], **fields)


def test_the_kernel_line_is_annotated_relative_to_the_workspace():
    ((level, properties, message),) = annotations(failure(fault()))
    assert level == "error"
    assert properties == {"file": "sub/kernels/gather.py", "line": "21", "title": "NRT_EXEC_OOB"}
    assert message.startswith("NRT_EXEC_OOB (1006): read outside\n")
    assert message.endswith("in test_a.py::test_a on trn2 emulated")


@pytest.mark.parametrize("outcome", ["xfailed", "passed", "skipped"])
def test_expected_and_caught_errors_are_not_annotated(outcome):
    assert annotations(result(outcome=outcome, diagnostics=[fault()])) == []


def test_a_warning_is_annotated_as_one():
    warning = fault(code="sbuf-pressure", severity="warning")
    assert [level for level, _, _ in annotations(result(diagnostics=[warning]))] == ["warning"]


@pytest.mark.parametrize(
    "test",
    [
        failure(fault("/elsewhere/kernel.py")),
        failure(fault("/w/venv/lib/site-packages/kernel.py")),
        result(outcome="failed", mismatches=[mismatch()]),
        result(outcome="failed", reason="assert 1 == 2", diagnostics=[fault()], cause=None),
    ],
    ids=["outside", "installed", "mismatch", "caught-then-failed"],
)
def test_the_test_is_annotated_where_no_kernel_line_applies(test):
    ((_, properties, _),) = annotations(test)
    assert (properties["file"], properties["line"]) == ("sub/test_a.py", "7")


def test_of_several_errors_the_one_that_failed_the_test_is_annotated():
    caught, fatal = fault(line=1), fault(line=2, code="tile-shape")
    test = result(outcome="failed", reason=fatal.headline, diagnostics=[caught, fatal], cause=1)
    assert [properties["line"] for _, properties, _ in annotations(test)] == ["2"]


def test_one_bug_is_one_annotation_and_the_limit_is_announced():
    same = [failure(fault(), f"a{n}") for n in range(30)]
    others = [failure(fault(line=100 + n), f"b{n}") for n in range(12)]
    found = annotations(*same, *others)
    assert [level for level, _, _ in found] == ["error"] * 10 + ["notice"]
    assert found[0][2].endswith("and 27 more")
    assert found[-1][2].startswith("3 more findings")


def test_text_cannot_add_a_property_or_a_command():
    text = "a,line=9::b 100%0A\n::error::c"
    ((_, properties, message),) = annotations(
        failure(fault(text, code=text, message=MARKUP + "\r"))
    )
    assert properties == {"file": f"sub/{text}", "line": "21", "title": text}
    assert MARKUP + "\\r" in message


def test_markup_in_the_step_summary_stays_text():
    summary = render_step_summary(Matrix([marked_up_run()]))
    page = Page(summary)
    assert f"   3 | {MARKUP}" in page.text
    assert page.all("img") == []
    # Markdown is off from a line that opens one of these blocks until the next blank line.
    quoting = [line for line in summary.splitlines() if "bold" in line]
    assert len(quoting) == 6
    assert all(line.startswith(("<ul>", "<table>", "<details>")) for line in quoting)


def test_the_step_summary_is_appended_within_the_size_limit(tmp_path, monkeypatch):
    path = tmp_path / "summary.md"
    path.write_text("earlier\n" * 20_000)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    tests = [failure(fault(message='"' * 5000), f"é{n}" * 100) for n in range(300)]
    append_step_summary(Matrix([run_of(*tests)]))
    text = path.read_text("utf-8")
    assert MIB * 0.9 < path.stat().st_size <= MIB
    assert text.startswith("earlier\n" * 20_000 + "\n### ❌ NKI kernels: 300 of 300 kernel tests")
    assert text.endswith("does not fit in a step summary; see the JSON or HTML report.\n")
    assert text.count("<details>") == text.count("</details>")
