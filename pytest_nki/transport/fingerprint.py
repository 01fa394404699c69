"""A hash of everything that decides what a call compiles to."""

import hashlib
import json
from collections.abc import Collection

import numpy as np

import pytest_nki
from pytest_nki.transport.packed import PackedCall

_POSITIONAL = ("files", "places")


def fingerprint(packed: PackedCall, context: object, *, positions: bool = False) -> str | None:
    """None if the kernel may depend on more than the call: ``packed.doubts`` says why.

    ``context`` is JSON data: the target, flags and versions. With ``positions``, file names and
    line numbers count too, as they must for a NEFF that carries them.
    """
    return None if packed.doubts else digest_of(packed, context, packed.tensors, positions)


def digest_of(
    packed: PackedCall, context: object, blanks: Collection[str], positions: bool = False
) -> str:
    """A hash of the call, leaving out the values of the arrays named in ``blanks``."""
    manifest = packed.manifest
    call = {key: value for key, value in manifest.items() if key not in _POSITIONAL}
    if positions:
        call |= {"places": manifest["places"], "files": [f["path"] for f in manifest["files"]]}
    # The order of the manifest's keys is part of the call: fields and attributes have an order.
    parts = [pytest_nki.__version__, json.dumps(context, sort_keys=True), call]
    digest = hashlib.sha256(json.dumps(parts, check_circular=False).encode())
    for name, array in packed.arrays.items():
        if name not in blanks:
            native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
            digest.update(native.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
