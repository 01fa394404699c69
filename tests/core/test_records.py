import json
from pathlib import Path

import numpy as np
import pytest

from pytest_nki import Diagnostic, NkiError, NkiSanitizerError
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.errors import error_for
from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.core.records import LaunchRecord, TestRecord
from pytest_nki.core.settings import Settings


def test_records_survive_json_even_with_numpy_scalars_inside():
    launch = LaunchRecord("k", "trn2", "neuron", np.int64(2), True, latency_ms=np.float64(0.5))
    fault = Diagnostic.of("NRT_EXEC_OOB", "outside", location=SourceLine("k.py", 3))
    record = TestRecord("a::b", "a::b", "trn2", "neuron", launches=[launch], diagnostics=[fault])
    settings = Settings(root=Path("/r"), devices=("trn1",), allow=frozenset({"deadlock"}))
    for value in (record, settings):
        assert from_plain(type(value), json.loads(json.dumps(to_plain(value)))) == value


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"code": None}, "Diagnostic is incomplete"),
        ({"code": 3, "message": ""}, "Diagnostic.code cannot be 3"),
        ({"code": None, "message": "", "phase": "later"}, "Diagnostic.phase cannot be 'later'"),
        ({"code": None, "message": "", "notes": [None]}, r"Diagnostic.notes\[\] cannot be None"),
        ([], "Diagnostic cannot be"),
    ],
)
def test_data_that_does_not_fit_names_the_field(data, message):
    with pytest.raises(ValueError, match=message):
        from_plain(Diagnostic, data)


def test_a_report_holds_nothing_that_a_terminal_would_obey():
    line = SourceLine("k.py", 3, "k", "x = '\x1b]0;title\x07'")
    text = str(Diagnostic.of("core-race", "a\x1b[2Jb\u202e", location=line))
    assert text.splitlines() == [
        r"core-race: a\x1b[2Jb\u202e",
        "  --> k.py:3 in k",
        r"   3 | x = '\x1b]0;title\x07'",
    ]


@pytest.mark.parametrize(
    ("code", "kind", "phase", "number"),
    [
        ("not-emulated", "NkiSetupError", "setup", None),
        ("static-oob", "NkiCompileError", "compile", None),
        ("NCC_EVRF059", "NkiCompileError", "compile", None),
        ("NRT_TIMEOUT", "NkiRuntimeError", "runtime", 5),
        ("deadlock", NkiSanitizerError.__name__, "runtime", None),
    ],
)
def test_the_code_decides_the_class(code, kind, phase, number):
    error = error_for([Diagnostic.of(code, "message")])
    assert isinstance(error, NkiError)
    assert (type(error).__name__, error.phase, error.number) == (kind, phase, number)
