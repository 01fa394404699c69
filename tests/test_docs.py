import re
from pathlib import Path

import pytest

import pytest_nki
from pytest_nki.cli.main import COMMANDS
from pytest_nki.plugin.options import OPTIONS, flag_of
from pytest_nki.plugin.usage import FIXTURES, MARKERS

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
INDEX = ROOT / "docs" / "README.md"
TUTORIAL = ROOT / "docs" / "tutorial.md"  # test_tutorial.py follows it step by step
EXAMPLE = re.compile(r"^```\w*\n(# ([\w/.-]+\.(?:py|yaml))\n.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return page.read_text(encoding="utf-8")


def anchors_of(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and EXAMPLE.search(text_of(page))],
    ids=name_of,
)
def test_the_examples_pass(pytester, page):
    for source, name in EXAMPLE.findall(text_of(page)):
        (pytester.path / name).parent.mkdir(exist_ok=True)
        (pytester.path / name).write_text(source, encoding="utf-8")
    pytester.syspathinsert()
    result = pytester.runpytest("--nki-device=trn2", "--nki-backend=emulator", "--strict-markers")
    assert result.ret == pytest.ExitCode.OK
    assert {"passed", "xfailed"} & set(result.parseoutcomes())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_every_public_name_is_documented():
    manual = "".join(map(text_of, PAGES))
    names = [*pytest_nki.__all__, *FIXTURES, *MARKERS, *(f"`{name}" for name in COMMANDS)]
    assert [name for name in names if name not in manual] == []
    assert [x for x in OPTIONS if flag_of(x) not in manual and f"`nki_{x}`" not in manual] == []


def test_the_index_lists_every_page():
    linked = {(INDEX.parent / path).resolve() for path, _ in LINK.findall(text_of(INDEX))}
    assert [name_of(page) for page in PAGES[1:] if page not in {*linked, INDEX}] == []
