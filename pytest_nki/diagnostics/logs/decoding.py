"""Turns a log, however it was saved, into pieces of plain text."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from pytest_nki.core.errors import setup_error
from pytest_nki.diagnostics.neff import starts_like_neff

PIECE = 2**19

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_UNPACK = "unpack it first, or pipe it in: `zcat LOG.gz | pytest-nki explain -`"
_OTHER_FORMATS = (
    (b"\x1f\x8b\x08", "a gzip archive", _UNPACK),
    (b"PK\x03\x04", "a zip archive", _UNPACK),
    (b"\xfd7zXZ\x00", "an xz archive", _UNPACK),
    (b"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (b"\x7fELF", "a program or a process's core file", ""),
    (b"\x89PNG", "an image", "paste the text itself"),
    (b"\xff\xd8\xff", "an image", "paste the text itself"),
    (b"%PDF-", "a PDF", "paste the text itself"),
    (b"\x93NUMPY", "a NumPy array", ""),
)
_COLOUR = re.compile(r"\x1b\[[0-?]{0,40}[@-~]")
_LONGEST_COLOUR = 44
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
# The surrogate is a no-break space that was saved in a Windows code page.
_USUAL = {"\xa0": " ", "\udca0": " ", "\u202f": " ", "\ufeff": "", "\u200b": ""}
_USUAL |= {"\u2013": "-", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}


class LogStream:
    """Iterates over the decoded text, and afterwards knows whether there was any."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream = stream
        self._name = name
        self.is_blank = True
        self.looks_binary = False

    def __iter__(self) -> Iterator[str]:
        data = self._stream.read(PIECE)
        self._refuse_other_formats(data)
        encoding = _encoding_of(data)
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        decoder = codecs.getincrementaldecoder(encoding)(errors)
        sample = decoder.decode(data[:4096]).replace("\0", "")
        self.looks_binary = len(_NOT_TEXT.findall(sample)) >= len(sample) / 25
        decoder.reset()
        while data:
            text = decoder.decode(data)
            self.is_blank = self.is_blank and not text.strip("\ufeff \t\r\n")
            yield text
            data = self._stream.read(PIECE)

    def _refuse_other_formats(self, start: bytes) -> None:
        formats = [(kind, fix) for magic, kind, fix in _OTHER_FORMATS if start.startswith(magic)]
        if starts_like_neff(start):
            formats.append(("a NEFF", "use `pytest-nki inspect`"))
        for kind, fix in formats:
            raise setup_error("bad-stored-file", f"{self._name} is {kind}, not a log", fix)


def _encoding_of(start: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        # A file can start in UTF-16 and go on in UTF-8, as after a shell's `>>`.
        if start.startswith(mark) and not _has_narrow_text(start):
            return encoding
    if 0 in start[:2] and not _has_narrow_text(start):
        sample = start[:4096]
        even, odd = sample[::2].count(0), sample[1::2].count(0)
        if max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 16:
            return "utf-16-be" if even > odd else "utf-16-le"
    # Without its NULs, ASCII in any wider encoding reads as UTF-8 too.
    return "utf-8"


def _has_narrow_text(start: bytes) -> bool:
    return re.search(rb"[ -~]{24}", start[: 2**16]) is not None


def in_pieces(text: str) -> Iterator[str]:
    return (text[start : start + PIECE] for start in range(0, len(text), PIECE))


def plain(pieces: Iterable[str]) -> Iterator[str]:
    """Without colours, NULs and odd spaces or quotes, and with newlines only."""
    held = ""
    for piece in pieces:
        text = held + piece.replace("\0", "")
        # A colour code or a CRLF may straddle two pieces.
        cut = text.rfind("\x1b", max(0, len(text) - _LONGEST_COLOUR))
        if cut < 0:
            cut = len(text) - text.endswith("\r")
        held = text[cut:]
        yield _plain_piece(text[:cut])
    yield _plain_piece(held)


def _plain_piece(text: str) -> str:
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        for odd, usual in _USUAL.items():
            text = text.replace(odd, usual)
    return text
