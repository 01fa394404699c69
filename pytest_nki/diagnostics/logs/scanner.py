"""Searches a log of any size for many phrases at once, in linear time and constant memory."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Generic, TypeVar

from pytest_nki.diagnostics.logs.lines import Line

T = TypeVar("T", covariant=True)

CONTEXT = 8192
_KEPT_PER_KEY = 3
_NEARBY = 200
_MOST_REJECTIONS_REMEMBERED = 10_000
_SPACING = b" \t\n\x0b\x0c"
_GAP = rb"\s{1,80}"
_LONG_TEXT = 2**16  # For a shorter one, importing NumPy takes longer than the sieve saves.


@dataclass(frozen=True, eq=False)
class Probe(Generic[T]):
    """Looks for ``phrase`` in any case and spacing, then for the lower-case pattern after ``…``.

    ``read`` gets the line and its offset, and returns None to reject it. If the pattern has a
    group, the first few matches for each of ``most_keys`` values of that group are read.
    A ``companion`` must be in the same stretch of the log, which spares a search for common text.
    """

    phrase: str
    read: Callable[[Line, int], T | None]
    most_keys: int = 1
    companion: str = ""

    @cached_property
    def squeezed(self) -> bytes:
        required = self.companion or self.phrase.partition("…")[0]
        return required.lower().encode().translate(None, _SPACING)

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        literal, _, rest = self.phrase.partition("…")
        return re.compile(
            _GAP.join(map(re.escape, literal.lower().encode().split())) + rest.encode()
        )


@dataclass(frozen=True)
class _Window:
    """Matches that start in ``[start, stop)`` belong to it; the rest of the text is context."""

    text: str
    offset: int
    start: int
    stop: int

    @cached_property
    def lowered(self) -> bytes:
        return self.text.encode("ascii", "replace").lower()

    def line_at(self, start: int, end: int) -> Line:
        text = self.text
        return Line(
            text[max(0, start - CONTEXT) : start], text[start:end], text[end : end + CONTEXT]
        )


def _windows(pieces: Iterable[str]) -> Iterator[_Window]:
    text, offset, start = "", 0, 0
    for piece in pieces:
        text += piece
        if len(text) > 4 * CONTEXT:
            stop = len(text) - CONTEXT
            yield _Window(text, offset, start, stop)
            text, offset, start = text[stop - CONTEXT :], offset + stop - CONTEXT, CONTEXT
    yield _Window(text, offset, start, len(text))


class _Search(Generic[T]):
    """One probe's progress. It stops reading what it has seen, so repeats cost next to nothing."""

    def __init__(self, probe: Probe[T]) -> None:
        self.probe = probe
        self._kept: Counter[bytes] = Counter()
        self._full: set[bytes] = set()
        self._rejected: set[bytes] = set()

    @property
    def is_done(self) -> bool:
        return len(self._full) >= self.probe.most_keys or len(self._kept) > self.probe.most_keys

    def run(self, window: _Window) -> Iterator[T]:
        pattern, lowered, position = self.probe.pattern, window.lowered, window.start
        if pattern.groups and self._full.issuperset(pattern.findall(lowered, position)):
            return
        while (found := pattern.search(lowered, position)) and found.start() < window.stop:
            start, position = found.span()
            key = found[1] if pattern.groups else b""
            if key in self._full:
                continue
            head = lowered[max(0, start - _NEARBY) : start].rpartition(b"\n")[2]
            rest = lowered[position : position + _NEARBY].partition(b"\n")[0]
            shape = found[0] + (head + b"\n" + rest).translate(None, b"0123456789abcdef")
            if shape in self._rejected:
                position += len(rest)
            elif result := self.probe.read(window.line_at(start, position), window.offset + start):
                yield result
                self._kept[key] += 1
                if self._kept[key] == _KEPT_PER_KEY:
                    self._full.add(key)
                if self.is_done:
                    return
            elif len(self._rejected) < _MOST_REJECTIONS_REMEMBERED:
                self._rejected.add(shape)


def scan(pieces: Iterable[str], probes: Sequence[Probe[T]]) -> Iterator[T]:
    searches, sieve = [_Search(probe) for probe in probes], None
    for window in _windows(pieces):
        squeezed = window.lowered.translate(None, _SPACING)
        if sieve is None and len(squeezed) > _LONG_TEXT:
            from pytest_nki.diagnostics.logs.sieve import Sieve

            sieve = Sieve([probe.squeezed for probe in probes])
        for search in compress(searches, sieve.may_be_in(squeezed)) if sieve else searches:
            if not search.is_done and search.probe.squeezed in squeezed:
                yield from search.run(window)
