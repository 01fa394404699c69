"""A CI log of a pytest-nki run is a log that people paste, too."""

import pytest

from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.errors import error_for
from pytest_nki.diagnostics.log_reader import explain_text

WHERE = SourceLine("my kernels/gather.py", 18, "gather", "nisa.dma_copy(dst=a, src=b)")


def report(code):
    diagnostic = Diagnostic.of(code, "it went wrong")
    diagnostic.location, diagnostic.ran_on = WHERE, "emulator, trn2, LNC 1"
    return error_for([diagnostic])


def from_pytest(error):
    text = f"pytest_nki.{type(error).__name__}: {error}"
    frame = "test_it.py:7: in test_it\n    nki_run(gather, table)\n"
    return frame + "".join(f"E   {row}\n" for row in text.splitlines())


def from_ci(error):
    return "".join(f"2026-03-01T10:00:00.1234567Z {row}\r\n" for row in str(error).splitlines())


@pytest.mark.parametrize("code", ["NRT_EXEC_OOB", "uninitialized-read", "tile-shape"])
@pytest.mark.parametrize("printed", [str, from_pytest, from_ci])
def test_a_report_keeps_its_code_and_kernel_line(code, printed):
    diagnostic = explain_text(printed(report(code))).diagnostic
    assert (diagnostic.code, diagnostic.location) == (code, WHERE)
    assert "also shows" not in str(diagnostic)


def test_a_warning_is_no_failure():
    assert explain_text(f"k.py:3: NkiWarning: {report('unwritten-output')}").diagnostic is None
