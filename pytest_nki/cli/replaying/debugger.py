"""Opens pdb in a replayed kernel."""

import pdb
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.transport.origins import travels_as_source


def run_stopping_at(line: SourceLine | None, launch: Callable[[], object]) -> None:
    """Stop when ``line`` is first about to run, or with None, at the kernel's first line."""
    first_to_arrive = threading.Lock()

    def watch(frame: FrameType, event: str, argument: object) -> Any:
        if not _is_candidate(frame, line):
            return None
        is_there = event == "line" and (line is None or frame.f_lineno == line.line)
        if is_there and first_to_arrive.acquire(blocking=False):
            debugger = pdb.Pdb()
            debugger.set_trace(frame)
            return debugger.trace_dispatch(frame, event, argument)
        return watch

    tracers = sys.gettrace(), threading.gettrace()
    sys.settrace(watch)
    threading.settrace(watch)  # at LNC 2, each core is a thread
    try:
        launch()
    finally:
        sys.settrace(tracers[0])
        threading.settrace(tracers[1])


def _is_candidate(frame: FrameType, line: SourceLine | None) -> bool:
    if line is not None:
        return frame.f_code.co_filename == line.path
    caller = frame.f_back.f_globals.get("__name__", "") if frame.f_back else ""
    return (
        caller.startswith("pytest_nki.emulator")
        and not frame.f_code.co_filename.startswith("<")
        and travels_as_source(frame.f_globals)
    )
