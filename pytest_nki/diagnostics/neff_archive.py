"""Picks small members out of a NEFF's tar archive, in one pass and in bounded memory."""

import tarfile
import zlib
from collections.abc import Collection
from typing import BinaryIO

from pytest_nki.core.text import byte_size

LARGEST_ARCHIVE = 512 * 2**20
LARGEST_MEMBER_READ = 8 * 2**20
MOST_MEMBERS = 20_000

_GZIP_MAGIC = b"\x1f\x8b"
_PIECE = 2**20


class ArchiveError(Exception):
    """The text completes a sentence that starts with the file's name."""


def _too_large() -> ArchiveError:
    return ArchiveError(f"inflates to more than the limit of {byte_size(LARGEST_ARCHIVE)}")


class _Payload:
    """The archive's bytes, inflated if they are compressed."""

    def __init__(self, file: BinaryIO) -> None:
        start = file.tell()
        compressed = file.read(2) == _GZIP_MAGIC
        file.seek(start)
        self._file = file
        self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS) if compressed else None
        self.position = 0

    def _read_some(self, most: int) -> bytes:
        if self._inflater is None:
            return self._file.read(most)
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(2**14)
            if piece := self._inflater.decompress(packed, most):
                return piece
            if not packed:
                raise ArchiveError("is cut short: its compressed archive ends early")
        return b""

    def take(self, size: int, *, keep: bool = True) -> bytes:
        if self.position + size > LARGEST_ARCHIVE:
            raise _too_large()
        self.position += size
        pieces = []
        while size:
            piece = self._read_some(min(size, _PIECE))
            if not piece:
                raise ArchiveError("is cut short: its archive ends early")
            size -= len(piece)
            if keep:
                pieces.append(piece)
        return b"".join(pieces)

    def verify_checksum(self) -> None:
        """zlib compares gzip's checksum only at the end of the stream."""
        while self._inflater and (piece := self._read_some(_PIECE)):
            self.position += len(piece)
            if self.position > LARGEST_ARCHIVE:
                raise _too_large()


def read_members(file: BinaryIO, wanted: Collection[str]) -> dict[str, bytes]:
    try:
        return _walk(_Payload(file), wanted)
    except (zlib.error, tarfile.TarError, ValueError) as error:
        raise ArchiveError(f"has a damaged archive ({error})") from None


def _walk(payload: _Payload, wanted: Collection[str]) -> dict[str, bytes]:
    # tarfile's own walk loads extended headers whole, whatever size they claim.
    members: dict[str, bytes] = {}
    for _ in range(MOST_MEMBERS + 1):
        block = payload.take(tarfile.BLOCKSIZE)
        if not any(block):
            payload.verify_checksum()
            return members
        member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        name = member.name.removeprefix("./")
        if member.size < 0:
            raise ValueError("a member has a negative size")
        keep = name in wanted and member.isreg()
        if keep and member.size > LARGEST_MEMBER_READ:
            limit = byte_size(LARGEST_MEMBER_READ)
            raise ArchiveError(f"has a {name} that inflates to more than the limit of {limit}")
        content = payload.take(member.size + -member.size % tarfile.BLOCKSIZE, keep=keep)
        if keep:
            members[name] = content[: member.size]
    raise ArchiveError(f"holds more than the limit of {MOST_MEMBERS:,} files")
