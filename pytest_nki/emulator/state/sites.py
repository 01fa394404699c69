"""Places in the user's source."""

import os
from collections.abc import Sequence
from types import CodeType
from typing import Any

from pytest_nki.core.diagnostic import SourceLine

OWN_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


class Site:
    """A call in the user's source. Its line is looked up only when it is shown."""

    __slots__ = ("code", "offset", "request", "requested", "requests")

    def __init__(self, code: CodeType, offset: int) -> None:
        self.code = code
        self.offset = offset  # of the call, in the bytecode
        self.request: Any = None  # the last tile that was allocated here, already checked
        # The labels of the tiles that an `nl` function last made here, and their requests.
        self.requested: object = None
        self.requests: Sequence[Any] = ()

    @property
    def line(self) -> int:
        lines = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(lines, None) or self.code.co_firstlineno

    @property
    def source(self) -> SourceLine:
        return SourceLine.read(self.code.co_filename, self.line, self.code.co_name)

    def __str__(self) -> str:
        return str(self.source)
