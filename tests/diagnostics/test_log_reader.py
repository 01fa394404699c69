import io
import re
import tracemalloc

import pytest

from pytest_nki.core.errors import NkiSetupError
from pytest_nki.diagnostics.log_reader import diagnose_failure, explain_stream, explain_text
from pytest_nki.diagnostics.logs.decoding import PIECE
from pytest_nki.diagnostics.logs.scanner import CONTEXT
from tests.diagnostics import logs
from tests.diagnostics.logs import CASES, HARMLESS, ncc_error, nrt, raised


def reading(explanation):
    found = explanation.diagnostic
    return found and (found.phase, found.code, found.number, explanation.fault)


def expected(case):
    return case.phase, case.code, case.number, case.fault


def read_bytes(data):
    return explain_stream(io.BytesIO(data), "the log")


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(True)).encode()


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-8-bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be-no-bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-16-after-utf-8": lambda text: b"started\n" + text.encode("utf-16-le"),
    "invalid-bytes": lambda text: b"\xc3\x28\xff\n" + text.encode().replace(b"\n", b" \x80\n"),
    "one-space": lambda text: re.sub(" +", " ", text).encode(),
    "double-spaces": lambda text: text.replace(" ", "  ").encode(),
    "tabs": lambda text: re.sub(" +", "\t", text).encode(),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "no-break-spaces-cp1252": lambda text: text.replace(" ", "\xa0").encode("cp1252"),
    "blank-lines": lambda text: text.replace("\n", "\n\n").encode(),
    "coloured": lambda text: re.sub(r"(\w+)", "\x1b[1;31m\\1\x1b[0m", text).encode(),
    "ci": prefixed("2026-02-11T08:15:43.0000001Z "),
    "ranks": prefixed("[default3]:[rank3]: "),
    "ray": prefixed("(Worker pid=77, ip=10.0.0.1) "),
    "compose": prefixed("trainer-1  | "),
    "docker-build": prefixed("#12 3.41 "),
    "quoted": prefixed("> "),
}


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_each_kind_of_log_gives_its_cause_and_culprit(case):
    explanation = explain_text(logs.EFA + case.text)
    assert reading(explanation) == expected(case)
    assert case.says in str(explanation.diagnostic)
    assert "also shows" not in str(explanation.diagnostic)
    assert explanation.diagnostic.help


@pytest.mark.parametrize("save", SAVED.values(), ids=list(SAVED))
def test_a_log_reads_the_same_however_it_was_saved(save):
    assert {name: reading(read_bytes(save(case.text))) for name, case in CASES.items()} == {
        name: expected(case) for name, case in CASES.items()
    }
    assert [name for name, text in HARMLESS.items() if read_bytes(save(text)).diagnostic] == []


@pytest.mark.parametrize("text", HARMLESS.values(), ids=list(HARMLESS))
def test_warnings_and_mentions_are_not_failures(text):
    assert explain_text(text).diagnostic is None


def test_harmless_lines_do_not_hide_a_failure():
    noise = "".join(HARMLESS.values()) * 20
    for name in ("oob", "timeout", "memory", "documented"):
        assert reading(explain_text(noise + CASES[name].text)) == expected(CASES[name])


@pytest.mark.parametrize("save", SAVED.values(), ids=list(SAVED))
def test_core_neff_versions_and_line_are_extracted(save):
    explanation = read_bytes(save(CASES["oob"].text))
    assert (explanation.core, explanation.neff) == ("nd3:nc5", "/srv/app/embed.neff")
    assert explanation.versions == {"runtime": "2.31.7.0", "driver": "2.26.5.0"}
    where = explanation.diagnostic.location
    assert (where.path, where.line, where.function) == ("/srv/app/bench.py", 40, "main")
    assert where.text.startswith("out = embed(table, ids)")


@pytest.mark.parametrize(
    "spelling", ["nd4:nc1", "nd4 nc1", "[ND 4][NC 1]", "[MLA 4][NC 1]", "Neuron Device 4 NC 1"]
)
def test_every_spelling_of_a_core(spelling):
    assert explain_text(nrt(f"{spelling} engine 2 is in an abort state")).core == "nd4:nc1"


def test_the_front_ends_line_beats_the_call_site():
    found = explain_text(
        raised("RuntimeError: error: failed to compile NKI kernel:")
        + "  - [x3] error: assertion failed: memset partition dimension 130 exceeds maximum 128\n"
        + "    note: ops/fill.py:8: nisa.memset(dst=wide, value=0)\n"
    ).diagnostic
    assert found.message == "memset partition dimension 130 exceeds maximum 128"
    assert (str(found.location), found.location.text) == (
        "ops/fill.py:8",
        "nisa.memset(dst=wide, value=0)",
    )


def test_an_unrelated_traceback_gives_no_line():
    found = explain_text(
        raised("KeyError: 'lr'") + "NrtError: NRT Error NRT_RESOURCE(4): x\n"
    ).diagnostic
    assert (found.code, found.location) == ("NRT_RESOURCE", None)


def test_of_independent_failures_the_first_leads_and_the_rest_are_named():
    first, second = CASES["timeout"].text, CASES["documented"].text
    found = explain_text(first + second).diagnostic
    assert found.code == "NRT_TIMEOUT"
    assert any(note.startswith("the log also shows NCC_EARG001") for note in found.notes)
    assert explain_text(second + first).diagnostic.code == "NCC_EARG001"
    assert explain_text(CASES["nan-by-number"].text + CASES["oob"].text).diagnostic.number == 1003


def test_a_hardware_fault_leads_wherever_it_stands():
    explanation = explain_text(CASES["documented"].text + logs.OOB + logs.PARITY)
    assert (explanation.diagnostic.number, explanation.fault) == (1202, "hardware")


def test_output_adds_the_cause_of_an_error():
    found = diagnose_failure(
        "NRT Error NRT_FAILURE(1): Failed to initialize NRT runtime", logs.BUSY
    )
    assert (found.code, found.phase) == ("NRT_FAILURE", "setup")
    assert "another process holds" in found.message
    found = diagnose_failure(ncc_error(""), "[NCC_IBIR229] State buffer allocation failed")
    assert found.code == "NCC_IBIR229"


@pytest.mark.parametrize("error", ["timeout", "nan-by-number", "documented", "no-compiler", "oob"])
@pytest.mark.parametrize("earlier", ["oob", "busy", "psum", "memory", "verifier", "target"])
def test_output_cannot_replace_an_error_with_an_earlier_one(error, earlier):
    alone = explain_text(CASES[error].text).diagnostic
    assert diagnose_failure(CASES[error].text, CASES[earlier].text).headline == alone.headline


@pytest.mark.parametrize("boundary", [PIECE, PIECE - CONTEXT])
def test_a_message_is_found_across_the_edge_of_a_piece(boundary):
    message = b"\x1b[31mDMA engine \x1b[1mis in an\x1b[0m abort state\r\n"
    for shift in range(0, len(message), 3):
        found = read_bytes(b"\n" * (boundary - shift) + message + b"\n" * PIECE).diagnostic
        assert found.evidence == ["log: DMA engine is in an abort state"]


def test_a_phrase_is_found_at_every_alignment():
    for padding in range(16):
        assert explain_text("x" * padding + " Could not open the nd1").diagnostic.phase == "setup"


def test_an_endless_line_is_read_in_bounded_memory():
    stream = io.BytesIO(b"step ok " * 2_000_000 + b"NRT Error NRT_EXEC_OOB(1006) " + b"y" * 10**6)
    tracemalloc.start()
    try:
        found = explain_stream(stream, "the log").diagnostic
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.number == 1006
    assert len(str(found)) < 2000
    assert peak < 8 * 2**20


def test_a_flood_of_one_error_does_not_hide_its_cause():
    flood = (logs.TIMEOUT + nrt("Inference completed with err: 5")) * 5000
    assert explain_text(flood + logs.PARITY + flood).fault == "hardware"


def test_control_characters_are_escaped_in_every_field():
    hostile = "\x1b]0;title\x07\x9b2J\x08\u202e"
    frame = (f"a{hostile}.py", 1, f"f{hostile}", hostile)
    text = nrt(f"Out of bounds access on model m{hostile}.neff")
    explanation = explain_text(text + raised(f"NrtError: NRT_EXEC_OOB(1006) {hostile}", frame))
    found = explanation.diagnostic
    fields = [*found.evidence, *vars(found.location).values(), explanation.neff]
    assert all(str(value).isprintable() for value in fields)
    assert "\\x1b]0;title" in explanation.neff


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (" \r\n".encode("utf-16"), "is empty"),
        (b"\x1f\x8b\x08\x00", "gzip archive"),
        (b"\x89PNG\r\n", "an image"),
        (bytes(range(256)) * 9, "binary data"),
        (bytes(5000), "binary data"),
    ],
    ids=range(6),
)
def test_what_is_no_log_is_refused(data, message):
    with pytest.raises(NkiSetupError, match=message):
        read_bytes(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("padding", [0, 1, PIECE], ids=["short", "odd", "long"])
def test_a_path_keeps_its_accents(encoding, padding):
    text = raised("NrtError: NRT Error NRT_EXEC_OOB(1006): x", ("/home/José/a.py", 3, "f", "g()"))
    for lead in ("", " "):  # one of the two puts the end of the first piece inside a character
        found = read_bytes((lead + text + "é" * padding).encode(encoding)).diagnostic
        assert found.location.path == "/home/José/a.py"


@pytest.mark.parametrize(
    ("text", "code", "number", "words"),
    [
        ("UNKNOWN STATUS(101): Failed to execute model", "NRT_EXEC_UNIT_UNRECOVERABLE", 101, ""),
        ("UNKNOWN STATUS(1206)", "NRT_NETWORK_PROXY_FAILURE", 1206, ""),
        ("UNKNOWN STATUS(1300): Failed to execute model", None, 1300, "does not know"),
        ("NRT_FAILURE(1): Failed to start sys trace", "NRT_FAILURE", 1, "system trace"),
    ],
)
def test_what_only_nrtpy_says(text, code, number, words):
    found = diagnose_failure(f"NrtError: NRT Error {text}", "")
    assert (found.code, found.number) == (code, number)
    assert words in found.message
    assert "busy" not in str(found)
