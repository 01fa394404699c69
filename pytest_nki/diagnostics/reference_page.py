"""Prints the page of codes, for docs/reference/codes.md. Run it with ``python -m``."""

from collections.abc import Iterable, Iterator

from pytest_nki.diagnostics.catalogue import COMPILER_ENTRIES
from pytest_nki.diagnostics.cause import Cause, Rank
from pytest_nki.diagnostics.entries.compiler_causes import COMPILER_CAUSES
from pytest_nki.diagnostics.entries.own import OWN_ENTRIES
from pytest_nki.diagnostics.entries.runtime import RUNTIME_ENTRIES
from pytest_nki.diagnostics.entries.runtime_causes import RUNTIME_CAUSES
from pytest_nki.diagnostics.entry import Entry

_INTRODUCTION = """\
# Codes

<!-- Generated: python -m pytest_nki.diagnostics.reference_page > docs/reference/codes.md -->

`pytest-nki explain CODE` prints any entry below. Markers and `explain` take a name in any case,
with or without `NRT_` or `NCC_`, or a status number. "Fault" is this project's reading of where to
look first. A linked code has a page in AWS's documentation; the other compiler codes are known from
release notes and users' reports. Codes that are not listed are reported as they came. An older
compiler's code, such as `GCA035`, means the same as the one that ends in it, `NCC_IGCA035`.
"""


def _sentence(clause: str) -> str:
    first_word = clause.split()[0]
    is_plain_word = first_word.isalpha() and first_word != "nrtpy"
    return (clause[0].upper() + clause[1:] if is_plain_word else clause) + "."


def _table(columns: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    for cells in (columns, ["---"] * len(columns), *rows):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def _cells(facts: Entry | Cause) -> list[str]:
    rule = f" The emulator reports it as [`{facts.rule}`](#{facts.rule})." if facts.rule else ""
    return [facts.fault, _sentence(facts.meaning), _sentence(facts.advice) + rule]


def _linked(entry: Entry) -> str:
    return f"[`{entry.code}`]({entry.url})" if entry.url else f"`{entry.code}`"


def _wording(cause: Cause) -> str:
    return "<br>".join(f"`{phrase.partition('…')[0]}`" for phrase in cause.phrases)


def _lines() -> Iterator[str]:
    yield _INTRODUCTION
    yield "## pytest-nki's codes\n"
    for entry in OWN_ENTRIES:
        yield f"### {entry.code}\n"
        yield f"Cause: {entry.meaning}.\n"
        yield f"Fix: {entry.advice}.\n"
    columns = ["Fault", "Meaning", "What to try"]
    yield "## Runtime statuses\n"
    yield from _table(
        ["Status", "Number", *columns],
        ([_linked(entry), str(entry.number), *_cells(entry)] for entry in RUNTIME_ENTRIES),
    )
    yield "## Compiler codes\n"
    yield from _table(
        ["Code", *columns], ([_linked(entry), *_cells(entry)] for entry in COMPILER_ENTRIES)
    )
    yield "## Messages\n"
    yield "Wording that says more than the code that comes with it, or that comes with none.\n"
    causes = [cause for cause in (*COMPILER_CAUSES, *RUNTIME_CAUSES) if cause.rank < Rank.WRAPPER]
    yield from _table(["Log says", *columns], ([_wording(each), *_cells(each)] for each in causes))


def reference_page() -> str:
    return "\n".join(_lines())


if __name__ == "__main__":
    print(reference_page(), end="")
