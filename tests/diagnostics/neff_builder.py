"""Builds files with a NEFF's layout and no code in them. Needs only the standard library."""

import gzip
import io
import json
import struct
import tarfile

ARCHITECTURES = {"inf2": "sunda", "trn1": "sunda", "trn2": "cayman", "trn3": "mariana"}


def build_neff(
    inputs=None, outputs=None, *, target="trn2", lnc=1, members=None, compressed=True, name="k.neff"
):
    """``inputs`` and ``outputs`` map names to (shape, dtype).

    ``members`` adds to or replaces the archive's files: bytes, JSON data, or None to drop one.
    """
    inputs, outputs = inputs or {}, outputs or {}
    tensor_map = {"a_constant": {"dtype": "int8", "is_const": True, "tf_shape": [1, 16]}}
    for kind, tensors in (("input", inputs), ("output", outputs)):
        for tensor, (shape, dtype) in tensors.items():
            tensor_map[tensor] = {"kind": kind, "dtype": str(dtype), "tf_shape": list(shape)}
    rows = [*inputs.values(), *list(outputs.values()) * lnc]
    nodes = [{"op": "null", "name": tensor, "output_names": [tensor]} for tensor in inputs]
    if outputs:
        nodes.append({"op": "tvm_op", "name": "sg_core", "output_names": list(outputs) * lnc})
    files = {
        "info.json": {"tool_version": "2.27.0.0+test", "nki_version": "0.6.0"},
        "kelf-0.json": {
            "target": ARCHITECTURES.get(target, target),
            "graphs": [{"name": f"sg{core:02}"} for core in range(lnc)],
        },
        "sg00/tensor_map.json": tensor_map,
        "neff.json": {
            "nodes": nodes,
            "attrs": {
                "shape": ["list_shape", [list(shape) for shape, _ in rows]],
                "dltype": ["list_str", [str(dtype) for _, dtype in rows]],
            },
        },
        **(members or {}),
    }
    archive = build_tar(files)
    payload = gzip.compress(archive, mtime=0) if compressed else archive
    return with_header(payload, lnc=lnc, name=name, package_version=2 if compressed else 1)


def build_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files.items():
            if content is not None:
                data = content if isinstance(content, bytes) else json.dumps(content).encode()
                member = tarfile.TarInfo(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def with_header(payload, *, lnc=1, name="k.neff", package_version=2):
    header = bytearray(1024)
    struct.pack_into("<5Q", header, 0, package_version, 1024, len(payload), 2, 0)
    struct.pack_into("<I", header, 168, 1)
    struct.pack_into("16s256s", header, 204, bytes(range(16)), name.encode())
    struct.pack_into("<QI", header, 544, 0x20, lnc)
    return bytes(header) + payload


def read_member(neff, path):
    """The bytes of one file in the archive."""
    with tarfile.open(fileobj=io.BytesIO(neff[1024:])) as archive:
        return archive.extractfile(path).read()
