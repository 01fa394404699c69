"""Turns a log, however it was saved, into pieces of plain text."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from pytest_nki.core.encoding import encoding_of
from pytest_nki.core.errors import setup_error
from pytest_nki.diagnostics.neff import starts_like_neff

PIECE = 2**19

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
_NOT_ASCII = bytes(range(128, 256))
_COLOUR = re.compile(r"\x1b\[[0-?]{0,40}[@-~]")
_LONGEST_COLOUR = 44
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_USUAL = {"\xa0": " ", "\u202f": " ", "\ufeff": "", "\u200b": ""}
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
        # A full piece may end inside a character, which would rule out its true encoding.
        whole = data.rstrip(_NOT_ASCII) if len(data) == PIECE else data
        decoder = codecs.getincrementaldecoder(encoding_of(whole))("replace")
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
