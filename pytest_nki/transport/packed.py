"""The travelling form of a call.

A value is a JSON primitive or a list ``[tag, ...]``. Whatever has an identity is a node, a dict
with a ``kind``, and is referred to as ``["node", index]``. File names and line numbers are kept
apart from the nodes, under ``files`` and ``places``, so that a fingerprint can leave them out.
"""

from dataclasses import dataclass
from typing import Any

from pytest_nki.core.dtypes import Array, DType, is_packed

VERSION = 1

Encoded = Any
Node = dict[str, Any]


@dataclass(frozen=True)
class PackedCall:
    manifest: dict[str, Any]
    arrays: dict[str, Array]
    mentions: frozenset[str] = frozenset()  # the attribute names in the code; not stored

    @property
    def tensors(self) -> list[str]:
        """The arrays that are arguments themselves, of which a compiler sees only the form."""
        return list(self.manifest["tensors"])

    @property
    def doubts(self) -> list[str]:
        """Why the manifest may not determine what the kernel compiles to."""
        return list(self.manifest["doubts"])


class CannotTravelError(Exception):
    """The text completes a sentence whose subject is the value: "is an open file"."""


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes" or is_packed(dtype)
