"""``--nki-xla-on-cpu``: lets code that moves its tensors to the XLA device reach the emulator."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from pytest_nki.backends.companions import OF_TORCH_XLA, serving
from pytest_nki.backends.neuron.hardware import host_hardware

_MISSING = re.compile(r"(No module named|cannot import name '\w+' from|: module) 'torch_xla[.']")


class XlaOnCpu:
    """Without the option, it only tells a run that misses ``torch_xla`` about the option."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self._header: list[str] = []
        self._has_stand_in = False
        self._hint = ""

    @contextmanager
    def applied(self) -> Iterator[None]:
        if not self._wanted:
            yield
        elif _is_neuron_host():
            self._header = ["nki: --nki-xla-on-cpu is ignored, since this host has Neuron devices"]
            yield
        elif find_spec("torch_xla") is None:
            self._header = ["nki: torch_xla is a stand-in, and its device is the CPU"]
            self._has_stand_in = True
            with serving(OF_TORCH_XLA):
                yield
        else:
            self._header = ["nki: the installed torch_xla runs on the CPU (PJRT_DEVICE=CPU)"]
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("PJRT_DEVICE", "CPU")
                yield

    def hint_for(self, error: str) -> str:
        if not _MISSING.search(error) or _is_neuron_host():
            return ""
        if self._has_stand_in:
            return "pytest-nki: the stand-in for torch_xla has only a few names; install torch_xla"
        if find_spec("torch_xla") is not None:
            return ""
        return "pytest-nki: torch_xla is missing; pass --nki-xla-on-cpu to make its device the CPU"

    def pytest_report_header(self) -> list[str]:
        return self._header

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if not (report.passed or self._hint):
            self._hint = self.hint_for(report.longreprtext)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.pytest_collectreport(report)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._hint:
            terminalreporter.write_line(self._hint, yellow=True)


def _is_neuron_host() -> bool:
    hardware = host_hardware()
    return bool(hardware.family or hardware.problem)
