"""Prints what commands quote from users' files, whatever the terminal's encoding."""

import sys

from pytest_nki.core.text import printable


def print_safely(text: str) -> None:
    """Escape what a terminal would obey, and what standard output cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))
