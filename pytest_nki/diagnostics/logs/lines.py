"""One line of a log: its message without what loggers put around it, and whether it is news."""

import re
from dataclasses import dataclass
from functools import cached_property

from pytest_nki.core.text import printable

_REACH = 2000
_LONGEST_QUOTE = 400

_STAMP = r"20\d\d-[A-Z][a-z]{2}-\d\d \d\d:\d\d:\d\d\.\d{1,6}"
_NEXT_RECORD = re.compile(_STAMP)
_RUNTIME_HEADER = re.compile(
    r"(?P<level>ERROR|WARN|WARNING|INFO|DEBUG|TRACE) [A-Z]{2,8}:(?P<function>[A-Za-z]\w{2,80}) ?"
)
_TORN_HEADERS = re.compile(rf"^(?:\d+:\d+ {_RUNTIME_HEADER.pattern})+")
_PREFIX = re.compile(
    r"""(?:
        \d{4}-\d\d-\d\d[T ][\d:.,]{8,20}(?:Z|[+-]\d\d:?\d\d)?:?  # CI and logger timestamps
      | \[(?:rank|default)?\ ?\d[\w,:.\ -]{0,30}\](?:<std\w{3}>)?:?  # ranks, dmesg, Jenkins
      | \([\w.\ -]{0,40}pid=[^()]{1,60}\)  # Ray and vLLM workers
      | [\w.-]{1,40}\ \|(?!\|)  # Compose services
      | std(?:out|err)\ [FP]  # Kubernetes
      | \#\d{1,4}\ [\d.]{1,9} | \#\#\[\w{1,12}\] | \d{1,5}:(?=\ ) | E(?=\ ) | >
    )\ ?""",
    re.VERBOSE,
)
# Colour codes as they look once a viewer, a repr or JSON has spelled them out.
_SPELLED_COLOUR = re.compile(r"(?:\u241b|\ufffd|\^\[|\\x1b|\\u001b|\\033|#033)\[[\d;]{0,20}[mK]")
_LEVEL = re.compile(
    r"(ERROR|FATAL|CRITICAL|\berror:|NRT Error|Error:)|\bWARN(?:ING)?\b|[Ww]arning:"
)
_SOURCE_CODE = re.compile(
    r"""(?:AssertionError:\ )?assert\b
      | (?:raise|with|if|elif|except|return|def|for)\ .*[(:"']
      | [@\#] | [\w.\[\]]{1,80}\ [+]?=\  | (?!loc\(|nrt_)[a-z_][\w.]{0,80}(?<!Error)\(
      | \+\ (?:where|and)\  | (?:Expected\ )?[Rr]egex:
    """,
    re.VERBOSE,
)
# An indented string, unless it is a JSON key or a line of a notebook's traceback.
_STRING_LITERAL = re.compile(r"""f?["'](?![\w.]*Error:|[^"']{0,80}["']:)""")
_PYTEST_DIFF = re.compile(r"(?:^| )E [-+] (?!\[x)")
_PYTEST_VERDICT = re.compile(r"\b(?:PASSED|XFAIL|XPASS|SKIPPED)\b")
_IN_TEST_ID = re.compile(r"(?:::|\b)test\w{0,200}\[[^\]]{0,200}$")
_BOILERPLATE = re.compile(r"(?: -)? Please (?:open a support ticket|check the validation).*")
_COMMAND_LINE = re.compile(r"\['neuronx-cc', [^\]]*\]")


def tidy(text: str) -> str:
    return re.sub(r"[^\S\n]+", " ", _SPELLED_COLOUR.sub("", text))


def without_prefix(line: str) -> str:
    line = line.lstrip()
    for _ in range(8):
        if not (found := _PREFIX.match(line)):
            break
        line = line[found.end() :]
    return line


def quotable(text: str) -> str:
    text = _COMMAND_LINE.sub("[neuronx-cc ...]", _BOILERPLATE.sub("", text)).strip()
    return printable(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


@dataclass(frozen=True)
class Line:
    """The text around a match, split where the match starts."""

    before: str
    matched: str
    after: str

    @cached_property
    def head(self) -> str:
        """The line up to the match."""
        return tidy(self.before[-_REACH:].rpartition("\n")[2]).rpartition("\\n")[2]

    @cached_property
    def tail(self) -> str:
        """The match and the rest of its line, up to where another thread's record tears in."""
        rest = tidy(self.after[:_REACH].partition("\n")[0]).partition("\\n")[0]
        return " ".join(self.matched.split()) + (
            " " * self.matched[-1:].isspace() + _NEXT_RECORD.split(rest, maxsplit=1)[0]
        )

    @cached_property
    def _header(self) -> re.Match[str] | None:
        headers = _RUNTIME_HEADER.finditer(self.head + self.tail)
        return max(
            (found for found in headers if found.start() <= len(self.head)),
            key=lambda found: found.start(),
            default=None,
        )

    @property
    def runtime_function(self) -> str | None:
        return self._header["function"] if self._header else None

    @cached_property
    def message(self) -> str:
        line = self.head + self.tail
        if self._header:
            return quotable(_TORN_HEADERS.sub("", line[self._header.end() :]))
        line = _COMMAND_LINE.sub("[neuronx-cc ...]", without_prefix(line))
        start = line.rfind(self.tail[:20])
        return quotable(line if start < 160 else "..." + line[start - 60 :])

    @cached_property
    def following(self) -> list[str]:
        return [without_prefix(line) for line in tidy(self.after).split("\n")[1:40]]

    @cached_property
    def preceding(self) -> list[str]:
        return list(filter(None, map(without_prefix, tidy(self.before).split("\n")[:-1])))

    @property
    def reports_failure(self) -> bool:
        """False for warnings, and for source code and test names that only mention a failure."""
        if "NON-FATAL" in self.head:
            return False
        if self._header:
            return self._header["level"] == "ERROR"
        levels = _LEVEL.findall(self.head + self.matched)
        line = self.head + self.tail
        return not (
            (levels and not levels[-1])
            or _SOURCE_CODE.match(without_prefix(line))
            or (line.startswith(" ") and _STRING_LITERAL.match(without_prefix(line)))
            or _PYTEST_DIFF.search(self.head)
            or _PYTEST_VERDICT.search(line)
            or _IN_TEST_ID.search(self.head)
            or " - assert " in self.head
        )
