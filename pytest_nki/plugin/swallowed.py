"""Tells whether a launch error got as far as the test's own module."""

import dis
import sys
import traceback
from types import FrameType

from pytest_nki.core.errors import NkiError

_TEST_FRAMEWORKS = ("_pytest", "doctest", "hypothesis", "pluggy", "unittest")


class RaisedError:
    def __init__(self, error: NkiError, test_files: frozenset[str]) -> None:
        self.error = error
        self._test_files = test_files
        # The function that the test's module called, on the way to the launch.
        self._entry: FrameType | None = None
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename in test_files:
                break
            self._entry = frame
        else:
            self._entry = None

    def swallowed_in(self) -> FrameType | None:
        """The frame that caught the error, unless the test heard of the failure."""
        frames = [frame for frame, _ in traceback.walk_tb(self.error.__traceback__)]
        # assertRaises strips the traceback from what it catches.
        if not frames or any(frame.f_code.co_filename in self._test_files for frame in frames):
            return None
        catcher = frames[0]
        package = catcher.f_globals.get("__name__", "").partition(".")[0]
        if package in _TEST_FRAMEWORKS or "raises" in catcher.f_code.co_names:
            return None
        # A layer that turns the error into one of its own has not hidden it.
        return None if self._entry and _ended_by_raising(self._entry) else catcher


def _ended_by_raising(frame: FrameType) -> bool:
    last_instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return not last_instruction.startswith(("RETURN", "YIELD", "RESUME"))
