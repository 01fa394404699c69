import re
from pathlib import Path

import pytest

import pytest_nki
from pytest_nki.cli.main import COMMANDS
from pytest_nki.plugin.options import OPTIONS, flag_of
from pytest_nki.plugin.usage import FIXTURES, MARKERS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"  # test_tutorial.py follows it step by step
EXAMPLE = re.compile(r"^```\w*\n(# ([\w/.-]+\.(?:py|yaml))\n.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and EXAMPLE.search(text_of(page))],
    ids=lambda page: page.name,
)
def test_the_examples_pass(pytester, page):
    for source, name in EXAMPLE.findall(text_of(page)):
        (pytester.path / name).parent.mkdir(exist_ok=True)
        (pytester.path / name).write_text(source, encoding="utf-8")
    pytester.syspathinsert()
    result = pytester.runpytest("--nki-device=trn2", "--nki-backend=emulator", "--strict-markers")
    assert result.ret == pytest.ExitCode.OK
    assert {"passed", "xfailed"} & set(result.parseoutcomes())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_documented():
    manual = "".join(map(text_of, PAGES))
    names = [*pytest_nki.__all__, *FIXTURES, *MARKERS, *(f"`{name}" for name in COMMANDS)]
    assert [name for name in names if name not in manual] == []
    assert [x for x in OPTIONS if flag_of(x) not in manual and f"`nki_{x}`" not in manual] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text_of(PAGES[0])] == []
