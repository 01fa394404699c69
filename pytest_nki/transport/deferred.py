"""Packing that is put off until it is needed, for evidence that will most likely be thrown away.

Fingerprints never come this way.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.packed import PackedCall, is_numeric
from pytest_nki.transport.packing import argument_names, pack_call
from pytest_nki.transport.snapshot import UNCHANGING, Snapshot


@dataclass(frozen=True)
class DeferredCall:
    arrays: dict[str, Array]  # not copies
    # Takes copies of the arrays, and adds any that only packing finds. Raises as `pack_call` does.
    manifest: Callable[[dict[str, Array]], dict[str, Any]]


class _Input(NamedTuple):
    """Stands for an argument that nothing else reaches, so that the test can let go of it."""

    name: str


def defer_call(
    kernel: Kernel | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> DeferredCall:
    """Like ``pack_call``: later changes to globals and arguments do not reach the manifest."""
    names = argument_names(kernel.function if kernel else None, len(args))
    given = [*zip(names, args, strict=True), *kwargs.items()]
    snapshot = Snapshot()
    if kernel is not None:
        snapshot.add(kernel, kernel.name)
    for name, value in given:
        if type(value) is not np.ndarray and type(value) not in UNCHANGING:
            snapshot.add(value, name)
    tensors = [each for each in given if type(each[1]) is np.ndarray and is_numeric(each[1].dtype)]
    arrays: dict[str, Array] = {}
    name_of: dict[int, str] = {}
    for name, array in (*tensors, *snapshot.arrays.values()):
        if id(array) not in name_of:
            name_of[id(array)] = name = name if name not in arrays else f"{name}#{len(arrays)}"
            arrays[name] = array
    values = [
        _Input(name_of[id(value)])
        if id(value) in name_of and id(value) not in snapshot.arrays
        else value
        for _, value in given
    ]
    reached = {key: name_of[key] for key in snapshot.arrays}
    finish = functools.partial(_manifest, kernel, values, list(kwargs), snapshot, reached)
    return DeferredCall(arrays, finish)


def _manifest(
    kernel: Kernel | None,
    values: list[Any],
    keywords: list[str],
    snapshot: Snapshot,
    reached: dict[int, str],
    copies: dict[str, Array],
) -> dict[str, Any]:
    values = [copies[each.name] if type(each) is _Input else each for each in values]
    positional = len(values) - len(keywords)
    kwargs = dict(zip(keywords, values[positional:], strict=True))
    with snapshot.restored():
        packed = pack_call(kernel, values[:positional], kwargs)
    return _renamed(packed, reached | {id(copy): name for name, copy in copies.items()}, copies)


def _renamed(
    packed: PackedCall, name_of: dict[int, str], copies: dict[str, Array]
) -> dict[str, Any]:
    """The manifest, with each array under the name of its copy."""
    names = {}
    for name, array in packed.arrays.items():
        # Of a subclass of ndarray, packing holds a plain view.
        known = name_of.get(id(array)) or (
            name if name in copies and array.base is not None else ""
        )
        names[name] = known or (f"{name}#late" if name in copies else name)
        copies.setdefault(names[name], array)
    for node in packed.manifest["nodes"]:
        if node["kind"] == "array":
            node["name"] = names[node["name"]]
    return packed.manifest | {"tensors": [names[name] for name in packed.tensors]}
