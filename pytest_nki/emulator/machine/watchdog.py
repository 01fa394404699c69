"""The time limit of a launch.

It raises an exception in the kernel's thread, which also ends a loop that issues no instructions.
An alarm signal would work in the main thread only, and pytest-timeout has a claim on it.
"""

import sys
import threading
from types import FrameType

_REPEAT_SECONDS = 0.2


class TimeUp(BaseException):
    """Raised in the kernel, at whatever line it has reached."""


class Watchdog:
    def __init__(self, seconds: float | None) -> None:
        self.expired = False
        self._seconds = seconds
        self._lock = threading.Lock()
        self._target: int | None = None
        self._closed = None if seconds is None else threading.Event()
        self._thread: threading.Thread | None = None

    def watch_this_thread(self) -> None:
        self._target = threading.get_ident()
        if self._closed is not None and self._thread is None:
            self._thread = threading.Thread(target=self._run, name="time limit", daemon=True)
            self._thread.start()

    def look_away(self) -> None:
        """Once this returns, nothing is raised in this thread."""
        with self._lock:
            if self._target == threading.get_ident():
                self._target = None
        _let_pending_exception_land()

    def interrupt(self) -> None:
        import ctypes

        with self._lock:
            if self._target is not None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._target), ctypes.py_object(TimeUp)
                )

    def close(self) -> None:
        self._target = None
        if self._closed is not None and self._thread is not None:
            self._closed.set()
            self._thread.join()

    def _run(self) -> None:
        assert self._closed is not None
        assert self._seconds is not None
        delay = min(self._seconds, threading.TIMEOUT_MAX)
        while not self._closed.wait(delay):
            if _in_debugger(sys._current_frames().get(self._target or 0)):
                return
            self.expired = True
            self.interrupt()
            delay = _REPEAT_SECONDS  # the kernel may have caught it


def _let_pending_exception_land() -> None:
    """Python looks for one on entering a function."""


def _in_debugger(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_globals.get("__name__") in ("bdb", "pdb"):
            return True
        frame = frame.f_back
    return False
