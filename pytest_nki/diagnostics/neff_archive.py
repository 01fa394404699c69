"""Picks small members out of a NEFF's tar archive, in one pass and in bounded memory."""

import gzip
import tarfile
import zlib
from collections.abc import Collection
from typing import BinaryIO

from pytest_nki.core.text import byte_size

LARGEST_ARCHIVE = 512 * 2**20
LARGEST_MEMBER_READ = 8 * 2**20
MOST_MEMBERS = 20_000

_GZIP_MAGIC = b"\x1f\x8b"


class ArchiveError(Exception):
    """The text completes a sentence that starts with the file's name."""


def _too_large() -> ArchiveError:
    return ArchiveError(f"inflates to more than the limit of {byte_size(LARGEST_ARCHIVE)}")


def read_members(file: BinaryIO, wanted: Collection[str]) -> dict[str, bytes]:
    start = file.tell()
    is_compressed = file.read(2) == _GZIP_MAGIC
    file.seek(start)
    archive = gzip.GzipFile(fileobj=file) if is_compressed else file
    try:
        members = _walk(archive, wanted)
        # gzip compares its checksum only at the end of the stream.
        if is_compressed and archive.seek(LARGEST_ARCHIVE + 1) > LARGEST_ARCHIVE:
            raise _too_large()
    except EOFError:
        kind = "compressed archive" if is_compressed else "archive"
        raise ArchiveError(f"is cut short: its {kind} ends early") from None
    except (gzip.BadGzipFile, zlib.error, tarfile.TarError, ValueError) as error:
        raise ArchiveError(f"has a damaged archive ({error})") from None
    return members


def _walk(archive: BinaryIO | gzip.GzipFile, wanted: Collection[str]) -> dict[str, bytes]:
    # tarfile's own walk loads extended headers whole, whatever size they claim.
    members: dict[str, bytes] = {}
    start = archive.tell()
    for _ in range(MOST_MEMBERS + 1):
        block = archive.read(tarfile.BLOCKSIZE)
        if len(block) < tarfile.BLOCKSIZE:
            raise EOFError
        if not any(block):
            return members
        member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        if member.size < 0:
            raise ValueError("a member has a negative size")
        end = archive.tell() + member.size + -member.size % tarfile.BLOCKSIZE
        if end - start > LARGEST_ARCHIVE:
            raise _too_large()
        name = member.name.removeprefix("./")
        if name in wanted and member.isreg():
            if member.size > LARGEST_MEMBER_READ:
                limit = byte_size(LARGEST_MEMBER_READ)
                raise ArchiveError(f"has a {name} that inflates to more than the limit of {limit}")
            members[name] = archive.read(member.size)
        archive.seek(end)
    raise ArchiveError(f"holds more than the limit of {MOST_MEMBERS:,} files")
