"""Exact, pickle-free array files for every dtype.

A file is an ``.npz`` that ``numpy.load`` opens. NumPy's format loses bfloat16 and FP8, so those are
stored as unsigned integers with the same bits, and a JSON member records each true dtype.
"""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.dtypes import Array, DType, dtype_name, dtype_named
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.files import refuse_lfs_pointer, replacing
from pytest_nki.core.text import byte_size, other_version

FORMAT = "pytest-nki arrays"
VERSION = 1
MAX_BYTES = 16 * 1024**3

_INDEX = "index.json"
_MAX_INDEX_BYTES = 64 * 1024**2
_CHUNK_BYTES = 4 * 1024**2
_BEST_DEFLATE_RATIO = 1100
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class StoredArrays:
    arrays: dict[str, Array]
    metadata: Any


def save_arrays(
    path: Path, arrays: Mapping[str, Array], metadata: Any = None, *, compress: bool = False
) -> None:
    """Write ``path`` whole or not at all. Equal contents give equal bytes. Raises OSError."""
    members = {name: _member_name(name, number) for number, name in enumerate(arrays)}
    entries = [
        {"name": name, "member": members[name], "dtype": _stored_dtype_name(name, array.dtype)}
        for name, array in arrays.items()
    ]
    index = {"format": FORMAT, "version": VERSION, "arrays": entries, "metadata": metadata}
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_member(_INDEX, compress), json.dumps(index, indent=1))
        for name, array in arrays.items():
            native = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
            bits = np.asarray(native).view(_carrier(native.dtype))
            with archive.open(_member(members[name], compress), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, bits, version=(1, 0), allow_pickle=False)


def load_arrays(path: Path, *, max_bytes: int = MAX_BYTES) -> StoredArrays:
    """Read what ``save_arrays`` wrote. Anything else is a ``bad-stored-file`` error."""
    __tracebackhide__ = True
    try:
        with zipfile.ZipFile(path) as archive:
            _check_sizes(archive, path.stat().st_size, max_bytes)
            index = _read_index(archive)
            arrays = {entry["name"]: _read_array(archive, entry) for entry in index["arrays"]}
            return StoredArrays(arrays, index["metadata"])
    except _READ_ERRORS as error:
        raise _unreadable(path, error) from None


class _RefusedError(ValueError):
    """The file may be whole, but is not for us to read."""


def _member_name(name: str, number: int) -> str:
    readable = re.fullmatch(r"[A-Za-z_][\w.-]{0,99}", name, re.ASCII)
    return f"{name if readable else number}.npy"


def _member(name: str, compress: bool) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)  # its date is fixed, so that git sees no change
    info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    info.external_attr = 0o644 << 16
    return info


def _stored_dtype_name(array_name: str, dtype: DType) -> str:
    name = dtype_name(dtype)
    try:
        if _dtype_stored_as(name) == dtype.newbyteorder("="):
            return name
    except ValueError:
        pass
    raise setup_error("bad-argument", f"cannot store {array_name!r}: {dtype} is not a numeric type")


def _dtype_stored_as(name: str) -> DType:
    if void := re.fullmatch(r"void(8|16|32|64)", name):
        return np.dtype(f"V{int(void[1]) // 8}")
    return dtype_named(name)


def _carrier(dtype: DType) -> DType:
    is_numpys_own = dtype.kind in "biufc" and dtype.type.__module__ == "numpy"
    return dtype if is_numpys_own else np.dtype(f"u{dtype.itemsize}")


def _check_sizes(archive: zipfile.ZipFile, file_bytes: int, max_bytes: int) -> None:
    total = sum(info.file_size for info in archive.infolist())
    if total > max_bytes:
        raise _RefusedError(f"it holds {byte_size(total)}, and the limit is {byte_size(max_bytes)}")
    if total > file_bytes * _BEST_DEFLATE_RATIO:
        raise ValueError("it claims more data than it can hold")


def _read_index(archive: zipfile.ZipFile) -> Any:
    if _INDEX not in archive.namelist() or archive.getinfo(_INDEX).file_size > _MAX_INDEX_BYTES:
        raise _RefusedError("pytest-nki did not write it")
    index = json.loads(archive.read(_INDEX))
    if not isinstance(index, dict) or index.get("format") != FORMAT:
        raise _RefusedError("pytest-nki did not write it")
    if index["version"] != VERSION:
        raise _RefusedError(other_version(index["version"], VERSION))
    return index


def _read_array(archive: zipfile.ZipFile, entry: dict[str, Any]) -> Array:
    dtype = _dtype_stored_as(str(entry["dtype"]))
    with archive.open(entry["member"]) as member:
        np.lib.format.read_magic(member)
        shape, fortran_order, carrier = np.lib.format.read_array_header_1_0(member)
        data_bytes = archive.getinfo(entry["member"]).file_size - member.tell()
        if fortran_order or carrier.newbyteorder("=") != _carrier(dtype):
            raise ValueError(f"{entry['member']} does not hold {entry['dtype']}")
        if math.prod(shape) * dtype.itemsize != data_bytes:
            raise ValueError(f"{entry['member']} does not have the size of its shape")
        bits = _read_bytes(member, data_bytes).view(carrier)
    array: Array = bits.astype(_carrier(dtype), copy=False).view(dtype).reshape(shape)
    return array


def _read_bytes(member: IO[bytes], count: int) -> Array:
    data = np.empty(count, np.uint8)
    for start in range(0, count, _CHUNK_BYTES):
        chunk = member.read(_CHUNK_BYTES)
        if len(chunk) != min(_CHUNK_BYTES, count - start):
            raise EOFError("it is cut short")
        data[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
    member.read(1)  # zipfile checks the CRC on reaching the end
    return data


def _unreadable(path: Path, error: Exception) -> NkiSetupError:
    advice = ""
    if isinstance(error, _RefusedError):
        cause = str(error)
    elif isinstance(error, OSError) and error.filename:
        cause = (error.strerror or "it cannot be opened").lower()
    else:
        refuse_lfs_pointer(path)
        cause, advice = f"it is damaged ({str(error)[:200]})", "restore it, or write it again"
    return setup_error("bad-stored-file", f"cannot read {display_path(path)}: {cause}", advice)
