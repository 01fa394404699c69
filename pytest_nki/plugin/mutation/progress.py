"""Shows progress as pytest does for tests: a letter for each mutant, or a line with -v."""

import threading

import pytest

from pytest_nki.core.mutants import MutantRecord
from pytest_nki.reporting.terminal import one_line

_LETTERS_TO_A_LINE = 72


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        self._terminal: pytest.TerminalReporter | None
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")
        self._verbose = config.get_verbosity() > 0
        self._lock = threading.Lock()  # under xdist, each worker has a thread that reports here
        self._total = self._done = self._letters = 0
        self._separator = "\n"  # pytest has yet to end its own last line

    def begin(self, title: str, total: int) -> None:
        self._total, self._done = total, 0
        self._write(f"{self._separator}nki: {title}\n")
        self._separator = ""

    def step(self, mutant: MutantRecord | None = None) -> None:
        with self._lock:
            self._done += 1
            share = f"[{100 * self._done // self._total:3}%]\n"
            survived = mutant is not None and mutant.outcome == "survived"
            if self._verbose and mutant is not None:
                self._write(one_line(f"{mutant.location}: {mutant.change} "))
                self._write(mutant.outcome.upper(), yellow=survived)
                self._write(f" {share}")
                return
            self._write("S" if survived else ".", yellow=survived)
            self._letters += 1
            if self._letters == _LETTERS_TO_A_LINE or self._done == self._total:
                self._write(" " * (_LETTERS_TO_A_LINE - self._letters + 1) + share)
                self._letters = 0

    def end(self) -> None:
        """Nothing is written after this."""
        with self._lock:
            if self._letters:
                self._write("\n")
            self._terminal = None

    def _write(self, text: str, *, yellow: bool = False) -> None:
        if self._terminal is not None:
            self._terminal.write(text, flush=True, yellow=yellow)
