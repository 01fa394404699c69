"""Reads what a NEFF was built for and which tensors it takes. Nothing is extracted to disk."""

import json
import os
import re
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from pytest_nki.core.errors import setup_error
from pytest_nki.diagnostics.neff_archive import ArchiveError, read_members

# Sizes and versions, UUID, name, feature bits and LNC; the fields between them are skipped.
_HEADER = struct.Struct("<5Q164x16s256s68xQI468x")
_MEMBERS = ("kelf-0.json", "info.json", "neff.json", "sg00/tensor_map.json")

TARGETS = {
    "sunda": "trn1",
    "v2": "trn1",
    "cayman": "trn2",
    "v3": "trn2",
    "mariana": "trn3",
    "v4": "trn3",
}


@dataclass(frozen=True)
class NeffTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    parameter: str | None = None


@dataclass(frozen=True)
class NeffInfo:
    """``target`` is trn1 (also for Inf2), trn2 or trn3; any other is kept as the file has it."""

    target: str
    lnc: int
    inputs: tuple[NeffTensor, ...]
    outputs: tuple[NeffTensor, ...]
    versions: dict[str, str]
    name: str
    uuid: str
    feature_bits: int

    def runs_on(self, device: str) -> bool:
        """False only if the target is known to be another; the runtime judges unknown ones."""
        family = "trn1" if device == "inf2" else device
        return self.target == family or self.target not in TARGETS.values()


def read_neff(path: str | os.PathLike[str]) -> NeffInfo:
    """Raises NkiSetupError (``bad-stored-file``) for anything but a whole NEFF."""
    __tracebackhide__ = True
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ArchiveError("is not a NEFF: it is not a regular file")
        with open(path, "rb") as file:
            return _read(file, status.st_size)
    except OSError as error:
        problem = f"cannot be read: {error.strerror or error}"
    except ArchiveError as error:
        problem = str(error)
    raise setup_error("bad-stored-file", f"{os.fspath(path)} {problem}")


def starts_like_neff(start: bytes) -> bool:
    """A NEFF has no magic number, but opens with a small version and its header's size."""
    version, header_size = struct.unpack("<2Q", start[:16].ljust(16, b"\xff"))
    return bool(0 < version < 256 and header_size == _HEADER.size)


def _read(file: BinaryIO, size: int) -> NeffInfo:
    header = file.read(_HEADER.size)
    if not header:
        raise ArchiveError("is empty")
    if not starts_like_neff(header):
        raise ArchiveError("is not a NEFF: it does not start with a NEFF header")
    if len(header) < _HEADER.size:
        raise ArchiveError(f"is cut short: it ends inside its header, after {len(header)} bytes")
    _, _, data_size, major, minor, uuid, name, feature_bits, lnc = _HEADER.unpack(header)
    if size < (whole := _HEADER.size + data_size):
        raise ArchiveError(f"is cut short: it has {size:,} of its {whole:,} bytes")

    members = read_members(file, _MEMBERS)
    if "kelf-0.json" not in members:
        raise ArchiveError("is incomplete: its archive has no kelf-0.json")
    kelf, info, graph, tensor_map = (_parse(members, member) for member in _MEMBERS)
    target = str(kelf.get("target", "*"))
    try:
        # The tensor map has the true shapes; the graph may flatten them.
        tensors = dict(_mapped_tensors(tensor_map)) or dict(_graph_tensors(graph))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ArchiveError(f"has a damaged tensor list ({error!r:.80})") from None

    def of_kind(wanted: str) -> tuple[NeffTensor, ...]:
        chosen = (tensor for (kind, _), tensor in tensors.items() if kind == wanted)
        return tuple(sorted(chosen, key=_natural_order))

    tools = {"neuronx-cc": info.get("tool_version"), "nki": info.get("nki_version")}
    return NeffInfo(
        target=TARGETS.get(target.lower(), target),
        lnc=lnc or 1,  # NEFFs from before LNC have padding there.
        inputs=of_kind("input"),
        outputs=of_kind("output"),
        versions={"neff": f"{major}.{minor}"} | {k: str(v) for k, v in tools.items() if v},
        name=name.partition(b"\0")[0].decode("utf-8", "replace"),
        uuid=uuid.hex(),
        feature_bits=feature_bits,
    )


def _parse(members: dict[str, bytes], name: str) -> dict[str, Any]:
    try:
        content = json.loads(members.get(name, b"{}"))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise ArchiveError(f"has a damaged {name}: it is not a JSON object")
    return content


def _tensor(name: object, shape: Any, dtype: object, parameter: object = None) -> NeffTensor:
    sizes_are_valid = all(type(size) is int and size >= 0 for size in shape)
    if not (isinstance(name, str) and isinstance(dtype, str) and sizes_are_valid):
        raise ValueError(f"bad name, shape or dtype for {name!r:.40}")
    return NeffTensor(name, tuple(shape), dtype, parameter if isinstance(parameter, str) else None)


_Tensors = Iterator[tuple[tuple[str, str], NeffTensor]]


def _mapped_tensors(tensor_map: dict[str, Any]) -> _Tensors:
    for name, entry in tensor_map.items():
        if isinstance(entry, dict) and entry.get("kind") in ("input", "output"):
            parameter = entry.get("kernel_param_name")
            yield (entry["kind"], name), _tensor(name, entry["tf_shape"], entry["dtype"], parameter)


def _graph_tensors(graph: dict[str, Any]) -> _Tensors:
    """At LNC 2 each output comes twice."""
    row = 0
    for node in graph.get("nodes", ()):
        kind = "input" if node["op"] == "null" else "output"
        for name in node.get("output_names") or [node["name"]]:
            shape, dtype = (graph["attrs"][column][1][row] for column in ("shape", "dltype"))
            row += 1
            if str(node.get("is_param")) != "1":
                yield (kind, name), _tensor(name, shape, dtype)


def _natural_order(tensor: NeffTensor) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(8), tensor.name[:200])
