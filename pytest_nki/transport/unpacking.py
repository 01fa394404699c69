"""Rebuilds a packed call, or a value, in this interpreter."""

import contextlib
import linecache
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from pytest_nki.core.errors import NkiError, setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.missing import Missing
from pytest_nki.transport.packed import VERSION, PackedCall
from pytest_nki.transport.rebuilder import Rebuilder

_ABSENT = object()


@dataclass(frozen=True)
class UnpackedCall:
    kernel: Kernel | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@contextlib.contextmanager
def unpack_call(packed: PackedCall) -> Iterator[UnpackedCall]:
    """Inside the block, the kernel's modules can be imported and ``inspect`` finds their source."""
    __tracebackhide__ = True
    with contextlib.ExitStack() as stack:
        with rebuilding(packed):
            rebuilder = Rebuilder(packed)
            paths = (file["path"] for file in packed.manifest["files"])
            # With no time stamp, linecache never replaces an entry by the file on disk.
            texts = {
                path: (sum(map(len, lines)), None, lines, path)
                for path, lines in zip(paths, rebuilder.lines, strict=True)
            }
            stack.enter_context(_overlay(linecache.cache, texts))
            stack.enter_context(_overlay(sys.modules, rebuilder.modules_by_name()))
            call = build_call(rebuilder)
        yield call


def unpack_value(packed: PackedCall) -> Any:
    __tracebackhide__ = True
    with unpack_call(packed) as call:
        return call.args[0]


def build_call(rebuilder: Rebuilder) -> UnpackedCall:
    __tracebackhide__ = True
    manifest = rebuilder.manifest
    rebuilder.build_all()
    call = UnpackedCall(
        manifest["kernel"] and rebuilder.kernel(manifest["kernel"]),
        tuple(map(rebuilder.decode, manifest["args"])),
        {name: rebuilder.decode(value) for name, value in manifest["kwargs"]},
    )
    rebuilder.finish()
    for value in (call.kernel and call.kernel.function, *call.args, *call.kwargs.values()):
        if type(value) is Missing:
            value.refuse()
    return call


@contextlib.contextmanager
def rebuilding(packed: PackedCall) -> Iterator[None]:
    __tracebackhide__ = True
    if packed.manifest.get("version") != VERSION:
        raise setup_error(
            "bad-stored-file",
            f"the call was packed in format {packed.manifest.get('version')!r:.20}, and this "
            f"pytest-nki reads format {VERSION}",
            "upgrade pytest-nki",
        )
    try:
        yield
    except NkiError:
        raise
    except Exception as error:
        python = "Python {}.{}".format(*sys.version_info)
        raise setup_error(
            "bad-argument",
            f"the kernel cannot be rebuilt in {python}: {type(error).__name__}: {error}",
        ) from error


@contextlib.contextmanager
def _overlay(table: MutableMapping[str, Any], entries: Mapping[str, Any]) -> Iterator[None]:
    before = {name: table.get(name, _ABSENT) for name in entries}
    table.update(entries)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _ABSENT:
                table.pop(name, None)
            else:
                table[name] = value
