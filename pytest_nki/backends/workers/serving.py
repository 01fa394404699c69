"""The worker's side of the channel: answers requests, and turns exceptions into replies."""

import contextlib
import faulthandler
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType

from pytest_nki.backends.workers import wire
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.errors import NkiError
from pytest_nki.core.plain_data import to_plain

Handler = Callable[[Message], Message]

_NOT_THE_USERS = {"nki", "neuronxcc", "nrtpy", "numpy", *sys.stdlib_module_names}


@dataclass
class Raised:
    """An exception in a worker."""

    kind: str
    text: str
    traceback: str = ""
    frames: list[SourceLine] = field(default_factory=list)  # outermost first, without ours
    own_frames: list[SourceLine] = field(default_factory=list)  # those outside the SDK
    diagnostics: list[Diagnostic] = field(default_factory=list)  # of an NkiError

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" if self.text else self.kind


class _Terminated(BaseException):
    """Unwinds the worker, so that it closes the runtime before it goes."""


def describe(error: BaseException) -> Raised:
    frames, own_frames = [], []
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "pytest_nki":
            continue
        frames.append(SourceLine.read(frame.f_code.co_filename, line, frame.f_code.co_name))
        if package not in _NOT_THE_USERS and frames[-1].text:
            own_frames.append(frames[-1])
    return Raised(
        type(error).__name__,
        str(error),
        "".join(traceback.format_exception(error)),
        frames,
        own_frames,
        error.diagnostics if isinstance(error, NkiError) else [],
    )


def answer(handle: Handler, request: Message) -> Message:
    try:
        return handle(request)
    except (Exception, SystemExit) as error:
        return Message({"raised": to_plain(describe(error))})
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()


def serve(
    descriptor: int, handle: Handler, stays: Callable[[socket.socket], bool] = lambda _: True
) -> None:
    """Answer until the channel closes. ``stays`` is asked after each reply."""

    def terminate(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    faulthandler.enable()
    signal.signal(signal.SIGTERM, terminate)
    channel = socket.socket(fileno=descriptor)
    with contextlib.suppress(EOFError, ConnectionError, _Terminated):
        while True:
            wire.send(channel, answer(handle, wire.receive(channel)))
            if not stays(channel):
                wire.send(channel, Message({"left": True}))
                break
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    channel.close()
