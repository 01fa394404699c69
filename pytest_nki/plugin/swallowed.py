"""Tells whether a launch error got as far as the test's own module."""

import dis
import sys
import traceback
from itertools import pairwise
from types import FrameType

from pytest_nki.core.errors import NkiError

_TEST_FRAMEWORKS = ("_pytest", "doctest", "hypothesis", "pluggy", "unittest")


class RaisedError:
    def __init__(self, error: NkiError, test_files: frozenset[str]) -> None:
        self.error = error
        self._test_files = test_files
        self._stack = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]

    def swallowed_in(self) -> FrameType | None:
        """The frame that caught the error, unless the test heard of the failure."""
        frames = [frame for frame, _ in traceback.walk_tb(self.error.__traceback__)]
        # assertRaises strips the traceback from what it catches.
        if not frames or self._is_tests(catcher := frames[0]):
            return None
        package = catcher.f_globals.get("__name__", "").partition(".")[0]
        if package in _TEST_FRAMEWORKS or "raises" in catcher.f_code.co_names:
            return None
        outward = self._stack[self._stack.index(catcher) :] if catcher in self._stack else []
        for callee, caller in pairwise(outward):
            if self._is_tests(caller):
                # A layer that turns the error into one of its own has not hidden it.
                return None if _ended_by_raising(callee) else catcher
        # The catcher wraps the whole test, as a retry does, or runs in another thread.
        return None if any(map(self._is_tests, frames)) else catcher

    def _is_tests(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename in self._test_files


def _ended_by_raising(frame: FrameType) -> bool:
    last_instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return not last_instruction.startswith(("RETURN", "YIELD", "RESUME"))
