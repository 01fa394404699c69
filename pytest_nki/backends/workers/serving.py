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
from pytest_nki.core.user_code import NKI_PACKAGES, package_of

Handler = Callable[[Message], Message]

_SDK_PACKAGES = (*NKI_PACKAGES, "nrtpy")
_BYSTANDERS = {"numpy", "pytest_nki", *sys.stdlib_module_names}


@dataclass
class Raised:
    """An exception in a worker."""

    kind: str
    text: str
    traceback: str = ""
    by_sdk: bool = False
    own_frames: list[SourceLine] = field(default_factory=list)  # the user's, outermost first
    diagnostics: list[Diagnostic] = field(default_factory=list)  # of an NkiError
    from_system: bool = False  # a file, a library or memory was lacking

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" if self.text else self.kind


class _Terminated(BaseException):
    """Unwinds the worker, so that it closes the runtime before it goes."""


def _describe(error: BaseException, kernel_file: str | None) -> Raised:
    raised = Raised(type(error).__name__, str(error), "".join(traceback.format_exception(error)))
    raised.diagnostics = error.diagnostics if isinstance(error, NkiError) else []
    raised.from_system = isinstance(error, OSError | ImportError | MemoryError)
    own_files = {kernel_file}
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = package_of(frame)
        path = frame.f_code.co_filename
        # Whatever the SDK calls is the SDK's, until it calls the kernel; and the reverse.
        if package in _SDK_PACKAGES:
            raised.by_sdk = True
        elif path in own_files or not (raised.by_sdk or package in _BYSTANDERS):
            raised.by_sdk = False
            raised.own_frames.append(SourceLine.read(path, line, frame.f_code.co_name))
            own_files.add(path)
    return raised


def answer(handle: Handler, request: Message) -> Message:
    try:
        return handle(request)
    except (Exception, SystemExit) as error:
        return Message({"raised": to_plain(_describe(error, request.data.get("kernel_file")))})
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
