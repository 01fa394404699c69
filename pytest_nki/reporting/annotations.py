"""GitHub Actions annotations: workflow commands that pin a failure to a line of the diff."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.records import TestRecord
from pytest_nki.core.text import plural, printable
from pytest_nki.core.user_code import is_installed
from pytest_nki.reporting.markup import clipped
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.mutants import mutants_in, survivor_texts, survivors_by_line
from pytest_nki.reporting.run_record import FAILING, cause_of

_PER_LEVEL = 10  # GitHub drops the rest of a step's annotations without a word
_LONGEST_MESSAGE = 3000
_LONGEST_TITLE = 200
_TESTS_NAMED = 3


@dataclass(frozen=True)
class _Finding:
    level: str
    title: str
    message: str
    location: SourceLine | None


def annotation_lines(
    matrix: Matrix, root: Path, workspace: Path, test_lines: Mapping[str, SourceLine]
) -> list[str]:
    """``test_lines``, by node id, stand in where no kernel line lies in the workspace."""
    groups: dict[tuple[str, str, str], tuple[str, list[str]]] = {}
    for column, test in matrix.results():
        for finding in _findings(test):
            place = _place(finding.location, root, workspace)
            place = place or _place(test_lines.get(test.nodeid), root, workspace)
            # One bug fails many tests on many devices; it should not use up the annotations.
            _, tests = groups.setdefault(
                (finding.level, place, finding.title), (finding.message, [])
            )
            tests.append(f"{test.name} on {column}")
    for where, changes in survivors_by_line(mutants_in(matrix.runs)).items():
        key = "warning", _place(where, root, workspace), f"mutants survived at {where}"
        groups[key] = "\n".join(survivor_texts(changes)), []
    lines = []
    left_out = 0
    for wanted in ("error", "warning"):
        of_level = [(key, group) for key, group in groups.items() if key[0] == wanted]
        left_out += len(of_level[_PER_LEVEL:])
        for (level, place, title), (message, tests) in of_level[:_PER_LEVEL]:
            body = f"{clipped(message, _LONGEST_MESSAGE)}\n\n{_name_tests(tests)}".rstrip()
            title = _property(clipped(title, _LONGEST_TITLE))
            lines.append(f"::{level} {place}title={title}::{_data(body)}")
    if left_out:
        rest = plural(left_out, "more finding")
        lines.append(f"::notice title=pytest-nki::{rest} did not fit; see the log or the reports")
    return lines


def _findings(test: TestRecord) -> Iterator[_Finding]:
    if test.outcome in FAILING:
        if cause := cause_of(test):
            yield _Finding(
                "error", cause.code or f"{cause.phase} error", str(cause), cause.location
            )
        elif test.mismatches:
            yield _Finding("error", "output mismatch", test.mismatches[-1].report, None)
        else:
            yield _Finding("error", f"kernel test {test.outcome}", test.reason, None)
    if test.outcome != "xfailed":
        for each in test.diagnostics:
            if each.severity == "warning":
                yield _Finding("warning", each.code or "warning", str(each), each.location)


def _place(location: SourceLine | None, root: Path, workspace: Path) -> str:
    if location is None or location.path.startswith("<"):  # <string>, <stdin>
        return ""
    path, top = Path(os.path.realpath(root / location.path)), os.path.realpath(workspace)
    if not path.is_relative_to(top) or is_installed(path):
        return ""
    return f"file={_property(path.relative_to(top).as_posix())},line={max(location.line, 1)},"


def _name_tests(tests: list[str]) -> str:
    distinct = list(dict.fromkeys(tests))
    lines = [f"in {clipped(test, _LONGEST_TITLE)}" for test in distinct[:_TESTS_NAMED]]
    if rest := distinct[_TESTS_NAMED:]:
        lines.append(f"and {len(rest):,} more")
    return "\n".join(lines)


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
