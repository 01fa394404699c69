"""Decodes the SDK's errors when they escape a test that called it directly."""

import re
import subprocess
import traceback
from collections.abc import Iterator
from types import FrameType

from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.errors import NkiError
from pytest_nki.core.user_code import NKI_PACKAGES, SDK_PACKAGES, last_line_of_user, package_of

_SDK_ERROR_NAME = re.compile(r"Nrt|NCC|Spike|XlaRuntime|JaxRuntime")
# NKI Library kernels reject their arguments with a plain assertion or ValueError.
_OPENS_WITH_CODE = re.compile(r"(?:\[\w+\] )?\[NCC_[A-Z]{4}\d{3}\] ")
_XLA_FAILURE = re.compile(r"Bad StatusOr access|INTERNAL: ")
_LONGEST_CHAIN = 32

_Frames = list[tuple[FrameType, int]]


def decode_escaped(exception: BaseException, captured_output: str) -> Diagnostic | None:
    """None unless the exception, or one that led to it, comes from the Neuron SDK.

    The output only adds detail: by itself it may belong to an error that the test expected.
    """
    for error in reversed(list(_chain(exception))):
        if isinstance(error, NkiError):
            return error.diagnostics[0]
        if isinstance(error, Exception) and (diagnostic := _decode(error, captured_output)):
            return diagnostic
    return None


def mention_own_lease(diagnostic: Diagnostic) -> None:
    """A runtime that cannot start may be waiting for the core that one of our workers has."""
    if diagnostic.phase == "setup" and diagnostic.blames_host:
        from pytest_nki.backends.neuron.leases import is_holding_a_core

        if is_holding_a_core():
            diagnostic.notes.append("the worker of an earlier nki_run holds a core of this host")
            diagnostic.help.insert(
                0, "call this kernel through nki_run too, or in a pytest of its own"
            )


def is_exception_group(error: BaseException | None) -> bool:
    """Also the backport's, for Python 3.10."""
    return any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)


def _chain(outermost: BaseException) -> Iterator[BaseException]:
    pending = [outermost]
    seen: set[int] = set()
    while pending and len(seen) < _LONGEST_CHAIN:
        error = pending.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        yield error
        # A check that fails while an error is being handled is a failure of its own.
        is_verdict = isinstance(error, AssertionError) or not isinstance(error, Exception)
        if error.__cause__ is not None:
            pending.append(error.__cause__)
        elif error.__context__ is not None and not (is_verdict or error.__suppress_context__):
            pending.append(error.__context__)
        if is_exception_group(error):
            pending += getattr(error, "exceptions", ())


def _decode(error: Exception, output: str) -> Diagnostic | None:
    frames = list(traceback.walk_tb(error.__traceback__))
    words = _words_of(error)
    is_from_sdk = bool(_SDK_ERROR_NAME.match(type(error).__name__)) or any(
        package_of(frame) in SDK_PACKAGES for frame, _ in frames[-1:]
    )
    may_relay_sdk = type(error) is Exception or isinstance(
        error, RuntimeError | ImportError | OSError | subprocess.CalledProcessError
    )
    kernel_line = _kernel_line(frames)
    if not (is_from_sdk or kernel_line or may_relay_sdk or _OPENS_WITH_CODE.match(words)):
        return None

    # Imported late, since most failures in most suites never get this far.
    from pytest_nki.diagnostics.log_reader import diagnose_failure, shows_failure

    text = f"{type(error).__name__}: {words}"
    is_opaque = isinstance(error, RuntimeError) and (is_from_sdk or _XLA_FAILURE.search(words))
    if shows_failure(text) or (is_opaque and not kernel_line):
        diagnostic = diagnose_failure(text, output)
    elif kernel_line:
        diagnostic = Diagnostic.of("kernel-exception", text[:2000])
    else:
        return None
    if diagnostic:
        named = diagnostic.location and _with_source(diagnostic.location)
        diagnostic.location = kernel_line or named or last_line_of_user(frames)
    return diagnostic


def _words_of(error: Exception) -> str:
    try:
        parts = [str(error), *map(str, getattr(error, "__notes__", ()))]
    except Exception:
        return ""
    if isinstance(error, subprocess.CalledProcessError):
        for stream in filter(None, (error.stdout, error.stderr)):
            parts.append(
                stream.decode("utf-8", "replace") if type(stream) is bytes else str(stream)
            )
    return "\n".join(parts)


def _kernel_line(frames: _Frames) -> SourceLine | None:
    """Code of the user's that NKI called is the kernel, or one of its helpers."""
    for index, (frame, _) in enumerate(frames):
        if package_of(frame) in NKI_PACKAGES:
            is_import = frame.f_code.co_name == "<module>"
            return None if is_import else last_line_of_user(frames[index:])
    return None


def _with_source(where: SourceLine) -> SourceLine:
    return where if where.text else SourceLine.read(where.path, where.line, where.function)
