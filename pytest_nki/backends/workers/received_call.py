"""The worker's end of a remote call. It imports only what an SDK's interpreter has."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.dtypes import Array
from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.packed import PackedCall
from pytest_nki.transport.packing import pack_value
from pytest_nki.transport.unpacking import unpack_call


@dataclass
class ReceivedCall:
    kernel: Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arrays: Mapping[str, Array]
    bytes_before: dict[str, bytes]

    def reply(self, value: Any, *, update_arguments: bool = True) -> Message:
        packed = pack_value(value)
        name_of = {id(array): name for name, array in self.arrays.items()}
        arguments = {
            name: name_of[id(array)]
            for name, array in packed.arrays.items()
            if id(array) in name_of
        }
        changed = [
            name
            for name, array in self.arrays.items()
            if update_arguments and array.tobytes() != self.bytes_before[name]
        ]
        arrays = {name: array for name, array in packed.arrays.items() if name not in arguments}
        arrays |= {f"argument {name}": self.arrays[name] for name in changed}
        return Message(
            {"manifest": packed.manifest, "arguments": arguments, "changed": changed}, arrays
        )


@contextlib.contextmanager
def received_call(request: Message) -> Iterator[ReceivedCall]:
    os.chdir(request.data["cwd"])
    arrays = dict(request.arrays)
    for name in request.data["read_only"]:
        arrays[name].flags.writeable = False
    before = {name: array.tobytes() for name, array in arrays.items()}
    with unpack_call(PackedCall(request.data["manifest"], arrays)) as call:
        assert call.kernel is not None
        yield ReceivedCall(call.kernel, call.args, call.kwargs, arrays, before)
