"""Records for the tests of reports, and a reader for the HTML that they become."""

from html.parser import HTMLParser

from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.records import BaselineChange, LaunchRecord, MismatchRecord, TestRecord
from pytest_nki.reporting.run_record import FAILING, RunRecord

MARKUP = '</pre></code></script><img src=x onerror="alert(1)"> &amp; **bold** [a](b) | `c` @octocat'


def launch(device="trn2", backend="emulator", executed=True, **fields):
    return LaunchRecord("gather", device, backend, 1, executed, **fields)


def result(name="test_a.py::test_a", outcome="passed", device="trn2", backend="emulator", **fields):
    fields.setdefault("launches", [launch(device, backend)])
    fields.setdefault("cause", 0 if fields.get("diagnostics") else None)
    return TestRecord(f"{name}[{device}]", name, device, backend, outcome, **fields)


def run_of(*tests, **fields):
    fields.setdefault("exit_status", int(any(test.outcome in FAILING for test in tests)))
    return RunRecord(tests=list(tests), **fields)


def fault(path="kernels/gather.py", line=21, code="NRT_EXEC_OOB", message="read outside", **fields):
    where = SourceLine(path, line, "gather", "nisa.dma_copy(dst=tile, src=table)")
    return Diagnostic.of(code, message, location=where, **fields)


def mismatch(heat_map=((0.0, 0.001), (1.0, 0.0))):
    shares = [list(row) for row in heat_map]
    return MismatchRecord(
        "output", "3 differ", "3 differ\nworst at [9, 1]", [256, 4], shares, [128, 2]
    )


def marked_up_run():
    """Markup in every field that holds text from users."""
    text = f"{MARKUP}\n\n# {MARKUP}"
    diagnostic = Diagnostic(
        MARKUP, text, location=SourceLine(MARKUP, 3, MARKUP, MARKUP), evidence=[text], kept=text
    )
    test = result(
        text,
        "failed",
        device=MARKUP,
        backend=MARKUP,
        reason=text,
        launches=[LaunchRecord(text, MARKUP, MARKUP, 1, True, core=text, versions={text: text})],
        diagnostics=[diagnostic],
        mismatches=[MismatchRecord(text, text, text, [1], [[1.0]], [1, 1], text)],
        baseline_changes=[BaselineChange(text, text, text, 1.0, 2.0, True)],
        notices=[text],
        artifacts=text,
    )
    return run_of(test, host=text, started=text, plugin_version=text, problems=[text])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements = []
        self.text = ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]
