"""Messages between processes: JSON, then the raw bytes of arrays. Never pickle or bytecode."""

import json
import socket
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, DType, dtype_name, dtype_named

_LENGTH = struct.Struct("<Q")


@dataclass
class Message:
    data: dict[str, Any]
    arrays: Mapping[str, Array] = field(default_factory=dict)


def _keep_waiting() -> None:
    """The default for a socket without a timeout."""


def send(
    channel: socket.socket, message: Message, stalled: Callable[[], None] = _keep_waiting
) -> None:
    """``stalled`` is called each time the socket's timeout passes, and may raise."""
    arrays = {name: _in_native_order(array) for name, array in message.arrays.items()}
    layout = [
        (name, array.shape, dtype_name(array.dtype), array.itemsize)
        for name, array in arrays.items()
    ]
    header = json.dumps([message.data, layout]).encode()
    for unsent in (
        memoryview(_LENGTH.pack(len(header)) + header),
        *map(_bytes_of, arrays.values()),
    ):
        while unsent:
            try:
                unsent = unsent[channel.send(unsent) :]
            except TimeoutError:
                stalled()


def receive(channel: socket.socket, stalled: Callable[[], None] = _keep_waiting) -> Message:
    """Raises EOFError if the other side has gone."""

    def fill(unfilled: memoryview) -> None:
        while unfilled:
            try:
                count = channel.recv_into(unfilled)
            except TimeoutError:
                stalled()
                continue
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            unfilled = unfilled[count:]

    length = bytearray(_LENGTH.size)
    fill(memoryview(length))
    header = bytearray(_LENGTH.unpack(length)[0])
    fill(memoryview(header))
    data, layout = json.loads(header)
    arrays = {}
    for name, shape, type_name, item_size in layout:
        arrays[name] = np.empty(shape, dtype_or_bits(type_name, item_size))
        fill(_bytes_of(arrays[name]))
    return Message(data, arrays)


def dtype_or_bits(name: str, item_size: int) -> DType:
    """The named dtype, or a void of its size where this interpreter lacks it."""
    try:
        return dtype_named(name)
    except (ValueError, ImportError):
        return np.dtype(f"V{item_size}")


def _in_native_order(array: Array) -> Array:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.asarray(array, dtype=dtype, order="C")


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
