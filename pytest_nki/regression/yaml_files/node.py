"""A YAML value that knows its line, and is read as the type that its place calls for.

YAML's own typing misreads what people write: ``1e-3`` is text, ``no`` is false and ``010`` is 8.
"""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.text import did_you_mean

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?(?:{_DIGITS}|0x[0-9a-f]+|0o[0-7]+|0b[01]+)")
_FLOAT = re.compile(rf"[-+]?(?:(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:e[-+]?[0-9]+)?)")
_NOT_FINITE = re.compile(r"([-+]?)\.?(inf|infinity|nan)")
_LONGEST_NUMBER = 100
_TRUTH = {"true": True, "false": False}
_LOOSE_TRUTH = {"yes": True, "on": True, "no": False, "off": False}
_NOTHING = ("null", "Null", "NULL", "~", "None")


@dataclass(frozen=True)
class Source:
    path: str
    lines: list[str]

    def error(self, line: int, message: str, help: str = "") -> NkiSetupError:
        text = self.lines[line - 1][:200] if 0 < line <= len(self.lines) else ""
        location = SourceLine(self.path, line, text=text.rstrip())
        return NkiSetupError(
            Diagnostic.of("bad-stored-file", message, location=location, help=help)
        )


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    source: Source
    line: int
    value: "str | list[Node] | dict[str, Node]"
    quoted: bool = False
    key: str = ""  # under which it stands, or its list does
    key_line: int = 0
    size: int = 1  # values in it, with aliases expanded
    depth: int = 0
    declared_text: bool = False  # by the tag !!str

    def error(self, message: str, help: str = "") -> NkiSetupError:
        return self.source.error(self.line, message, help)

    def key_error(self, message: str, help: str = "") -> NkiSetupError:
        return self.source.error(self.key_line or self.line, message, help)

    def misfit(self, wanted: str, help: str = "") -> NkiSetupError:
        if isinstance(self.value, str):
            found = f"{self.value!r:.60}" if self.value else "empty"
        else:
            found = "a list" if isinstance(self.value, list) else "a mapping"
        subject = f"`{self.key}`" if self.key else "this"
        return self.error(f"{subject} must be {wanted}, but it is {found}", help)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this node's line to an error from a parser that knows nothing of files."""
        try:
            yield
        except NkiSetupError as error:
            if error.diagnostics[0].location:
                raise
            cause = error.diagnostics[0]
            raise self.error(cause.message, "; ".join(cause.help)) from None

    def mapping(
        self, known: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, "Node"]:
        if not isinstance(self.value, dict):
            spaceless = isinstance(self.value, str) and ":" in self.value
            raise self.misfit("a mapping", "put a space after the colon" if spaceless else "")
        for key, node in self.value.items():
            if known is not None and key not in known:
                advice = f"the keys here are {', '.join(known)}"
                if ":" in key:
                    advice = "put a space after the colon"
                elif key[:1].isdigit() and node.value == "":
                    advice = "between braces a comma ends a value, so write a list as [128, 512]"
                raise node.key_error(f"unknown key {key!r:.60}{did_you_mean(key, known)}", advice)
        for key in required:
            if key not in self.value:
                raise self.error(f"`{key}` is missing")
        return self.value

    def items(self) -> list["Node"]:
        if not isinstance(self.value, list):
            raise self.misfit("a list")
        return self.value

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value.strip():
            raise self.misfit("text")
        return self.value.strip()

    def words(self) -> list[str]:
        """One text, or a list of them."""
        nodes = self.value if isinstance(self.value, list) and self.value else [self]
        return [node.text() for node in nodes]

    def boolean(self) -> bool:
        truth = (
            (_TRUTH | _LOOSE_TRUTH).get(self.value.lower()) if isinstance(self.value, str) else None
        )
        if truth is None:
            raise self.misfit("true or false")
        return truth

    def as_number(self) -> int | float | None:
        """None if it is not spelled as a number."""
        if not isinstance(self.value, str) or len(self.value) > _LONGEST_NUMBER:
            return None
        text = self.value.strip().lower().replace("\N{MINUS SIGN}", "-")
        if _INTEGER.fullmatch(text):
            if re.fullmatch(r"[-+]?0[0-9_]+", text):
                raise self.error(
                    f"{text} has a leading zero, so it may be octal, or the end of a number "
                    "like 1,024",
                    "write the number without separators or leading zeros",
                )
            return int(text, 0)
        if _FLOAT.fullmatch(text):
            if math.isinf(float(text)):
                raise self.error(f"{text} is too large for a number")
            return float(text)
        special = _NOT_FINITE.fullmatch(text)
        return float(special[1] + special[2]) if special else None

    def number(self, least: float = -math.inf) -> float:
        """A finite one."""
        number = self.as_number()
        if number is None or not math.isfinite(number) or number < least:
            bound = "" if math.isinf(least) else f" of at least {least:g}"
            raise self.misfit(f"a number{bound}, such as 0.001 or 1e-3")
        return number

    def integer(self, least: float = -math.inf) -> int:
        number = self.as_number()
        if number is None or not math.isfinite(number) or number != int(number) or number < least:
            raise self.misfit(
                "a whole number" + ("" if math.isinf(least) else f", {least} or more")
            )
        return int(number)

    def scalar(self) -> object:
        """The value where any type is allowed, so that whatever is ambiguous must be refused."""
        if not isinstance(self.value, str):
            raise self.misfit("a single value")
        text = self.value
        if self.quoted:
            word = text.strip().lower()
            if not self.declared_text and (word in _TRUTH or _FLOAT.fullmatch(word)):
                raise self.error(
                    f"the quotes make {text!r:.60} text",
                    "remove them, or put !!str before it if you mean text",
                )
            return text
        if text in _NOTHING:
            return None
        if text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        if (number := self.as_number()) is not None:
            return number
        if not text:
            raise self.error(f"`{self.key}` has no value", "write null if you mean None")
        if text.lower() in _LOOSE_TRUTH or text.lower() == "none":
            raise self.error(
                f"{text!r} may or may not be text", "write true, false or null, or put it in quotes"
            )
        if not re.fullmatch(r"[^\W\d][\w. /-]*", text):
            raise self.error(
                f"{text!r:.60} is neither a number nor a plain word",
                "write numbers like 0.125 and lists like [1, 2]; put text in straight quotes",
            )
        return text
