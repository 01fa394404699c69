"""Picks the command. Each lives in its own module, which loads only when chosen."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from pytest_nki import __version__
from pytest_nki.core.errors import NkiError
from pytest_nki.core.text import printable

COMMANDS = {
    "run": "run a plain NKI script on the emulator",
    "replay": "reproduce a kept fault or mismatch",
    "explain": "explain a code, a log or a core dump",
    "inspect": "show a NEFF's target and tensors",
    "doctor": "check this host's Neuron set-up",
    "matrix": "merge JSON reports into one table or page",
    "stubs": "write type stubs of nki, for mypy, pyright and editors",
    "cache": "show, prune or clear the NEFF cache",
}
_CANNOT_RUN = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="pytest-nki", description="Test and debug NKI kernels.")
    parser.add_argument("--version", action="version", version=f"pytest-nki {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if words[:1] == [name]:
            import_module(f"pytest_nki.cli.{name}").add_arguments(command)
    arguments = parser.parse_args(words)
    try:
        return int(import_module(f"pytest_nki.cli.{words[0]}").run(arguments))
    except NkiError as error:
        print(error, file=sys.stderr)
        return _CANNOT_RUN
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        # A traceback would exit with 1, which means "reproduced" or "a test failed".
        place = f"{error.filename}: " if error.filename else ""
        print(printable(f"pytest-nki: {place}{error.strerror or error}"), file=sys.stderr)
        return _CANNOT_RUN
