"""The recording of a traced launch stays in the emulator's worker, and is asked from outside."""

import functools
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from pytest_nki.backends.workers.remote_call import RemoteCaller
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.errors import setup_error
from pytest_nki.transport.packed import PackedCall
from pytest_nki.transport.packing import pack_value
from pytest_nki.transport.unpacking import unpack_value


class Remote:
    """Makes proxies for the recordings that a worker holds, and notes which are finished with."""

    def __init__(self, caller: RemoteCaller) -> None:
        self._caller = caller
        self._unused: list[str] = []

    def named(self, name: str) -> "_Proxy | None":
        if not name:
            return None
        proxy = _Proxy(self, name)
        weakref.finalize(proxy, self._unused.append, name)
        return proxy

    def unused(self) -> list[str]:
        """The names of the recordings whose proxies are gone, which the worker can now drop."""
        return [self._unused.pop() for _ in range(len(self._unused))]

    def ask(self, name: str, question: str, *arguments: Any) -> Any:
        others = [each.name if isinstance(each, _Proxy) else "" for each in arguments]
        plain = [None if other else each for other, each in zip(others, arguments, strict=True)]
        request = _message(plain, question=question, recordings=[name, *others])
        return _value(self._caller.ask_again(request))


class _Proxy:
    """Has the methods of ``emulator.analysis.tracing.recording.Recording``."""

    def __init__(self, remote: Remote, name: str) -> None:
        self._remote = remote
        self.name = name

    def __getattr__(self, question: str) -> Callable[..., Any]:
        if question.startswith("_"):
            raise AttributeError(question)
        return functools.partial(self._remote.ask, self.name, question)


_kept: dict[str, Any] = {}  # in the worker


def keep(recording: Any) -> str:
    if recording is None:
        return ""
    name = uuid.uuid4().hex
    _kept[name] = recording
    return name


def drop(names: list[str]) -> None:
    for name in names:
        _kept.pop(name, None)


def answer(request: Message) -> Message:
    name, *others = names = request.data["recordings"]
    if not all(each in _kept for each in names if each):
        raise setup_error(
            "bad-argument",
            "this trace is gone, since the emulator's process was started again",
            "where AWS's SDK is installed, a change of the environment does that: trace again",
        )
    arguments = [
        _kept.get(other, each) for other, each in zip(others, _value(request), strict=True)
    ]
    return _message(getattr(_kept[name], request.data["question"])(*arguments))


def _message(value: Any, **data: Any) -> Message:
    packed = pack_value(value)
    return Message(data | {"manifest": packed.manifest}, packed.arrays)


def _value(message: Message) -> Any:
    return unpack_value(PackedCall(message.data["manifest"], dict(message.arrays)))
