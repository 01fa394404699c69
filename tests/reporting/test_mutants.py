from pathlib import Path

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.mutants import MutantRecord
from pytest_nki.reporting.annotations import annotation_lines
from pytest_nki.reporting.html_page import render_html
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.mutants import mutant_lines, mutants_in, score
from pytest_nki.reporting.step_summary import render_step_summary
from tests.reporting.builders import MARKUP, Page, result, run_of


def mutant(line, change, gap="", caught_by=None):
    where = SourceLine("k.py", line, "scale", f"    statement_{line}()")
    outcome = "caught" if caught_by else "survived"
    return MutantRecord(where, change, outcome, gap=gap, caught_by=caught_by)


MUTANTS = [
    mutant(9, "drop it", "no test runs this line"),
    mutant(3, "shift it", "one tile"),
    mutant(3, "freeze it", "one tile"),
    mutant(3, "drop it", caught_by="sanitizer"),
    mutant(4, "swap them", caught_by="comparison"),
    mutant(5, "swap them", caught_by="rule"),
]


def test_the_terminal_lists_survivors_by_line_and_ends_with_the_score():
    assert [line[0].text for line in mutant_lines(MUTANTS, 1, "-v prints them")] == [
        "k.py:3 in scale",
        "   3 | statement_3()",
        "   survived: shift it",
        "   survived: freeze it",
        "     likely gap: one tile",
        "... and survivors on 1 more line; -v prints them",
        "6 mutants on the emulator: 3 survived, "
        "3 caught (1 by a comparison, 1 only by a sanitizer, 1 as not a valid kernel)",
    ]


def test_each_line_with_survivors_gets_one_warning():
    matrix = Matrix([run_of(result(), mutants=MUTANTS)])
    assert not matrix.failed
    first, second = annotation_lines(matrix, Path("/w"), Path("/w"), {})
    assert first.startswith("::warning file=k.py,line=3,")
    assert first.endswith("::survived: shift it%0Asurvived: freeze it%0A  likely gap: one tile")
    assert second.startswith("::warning file=k.py,line=9,")


def test_the_page_and_the_step_summary_show_survivors_as_text():
    matrix = Matrix([run_of(result(), mutants=[*MUTANTS, mutant(7, MARKUP, MARKUP)])])
    for source in (render_html(matrix), render_step_summary(matrix)):
        page = Page(source)
        assert "7 mutants on the emulator: 4 survived" in page.text
        assert page.text.replace("`", "").count(MARKUP.replace("`", "")) == 2
        assert "swap them" not in page.text
        assert page.all("img") == []


def test_a_merge_counts_a_mutant_once_and_as_caught_if_any_run_caught_it():
    other = [mutant(3, "shift it", caught_by="comparison"), mutant(4, "swap them", "wide")]
    merged = mutants_in([run_of(mutants=MUTANTS), run_of(mutants=other)])
    assert score(merged).startswith("6 mutants on the emulator: 2 survived, 4 caught (2 by a")
