import io
import json
import sys

import pytest

from pytest_nki.cli.main import main
from tests.diagnostics.logs import CASES, EFA, OOB, nrt
from tests.diagnostics.neff_builder import build_neff


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def text_of(capsys):
    def run(*words, status=0):
        assert main(words) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def verdict(text_of):
    def run(*words):
        result = json.loads(text_of("explain", "--json", *words))
        return result["phase"], result["code"], result["number"]

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("1006", ("runtime", "NRT_EXEC_OOB", 1006)),
        ("exec_oob", ("runtime", "NRT_EXEC_OOB", 1006)),
        ("0", ("none", "NRT_SUCCESS", 0)),
        ("evrf059", ("compile", "NCC_EVRF059", None)),
        ("not-emulated", ("setup", "not-emulated", None)),
        ("1299", ("runtime", None, 1299)),
        ("NRT_NEW_THING", ("runtime", "NRT_NEW_THING", None)),
        ("NRT_NEW_THING(1299)", ("runtime", "NRT_NEW_THING", 1299)),
        ("NCC_IXYZ123", ("compile", "NCC_IXYZ123", None)),
        ("NRT Error NRT_TIMEOUT(5): Failed to execute model", ("runtime", "NRT_TIMEOUT", 5)),
    ],
)
def test_explain_a_code(verdict, words, expected):
    assert verdict(words) == expected


def test_a_code_comes_with_culprit_advice_and_page(text_of):
    lines = text_of("explain", "1201").splitlines()
    assert lines[0].startswith("NRT_EXEC_HW_ERR_HBM_UE (1201): device memory")
    assert lines[1] == "   note: likely at fault: the hardware"
    assert lines[3].startswith("   help: see https://awsdocs-neuron.")


def test_mistakes_are_named(text_of, tmp_path):
    assert "did you mean 'static-oob'" in text_of("explain", "statc-oob", status=2)
    assert "'run.log' is not a file" in text_of("explain", "run.log", status=2)
    assert "not a core dump: the folder is empty" in text_of("explain", ".", status=2)
    assert "is a device" in text_of("explain", "/dev/zero", status=2)
    (tmp_path / "k.neff").write_bytes(build_neff())
    assert "pytest-nki inspect" in text_of("explain", "k.neff", status=2)
    (tmp_path / "gone").symlink_to("nowhere")
    assert "gone cannot be read" in text_of("explain", "gone", status=2)


def test_explain_a_file(text_of, tmp_path):
    (tmp_path / "run.log").write_text(CASES["oob"].text, encoding="utf-16")
    result = json.loads(text_of("explain", "run.log", "--json"))
    assert (result["fault"], result["core"], result["location"]["line"]) == (
        "kernel",
        "nd3:nc5",
        40,
    )
    assert text_of("explain", "run.log").startswith("NRT_EXEC_OOB (1006): an indirect DMA")


@pytest.mark.parametrize("words", [["-"], []])
def test_explain_standard_input(verdict, monkeypatch, words):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CASES["busy"].text.encode())))
    assert verdict(*words) == ("setup", "NRT_FAILURE", 1)


def test_a_clean_log_says_why_its_warnings_are_harmless(text_of, verdict, tmp_path):
    (tmp_path / "run.log").write_text(EFA)
    assert verdict("run.log") == ("none", None, None)
    assert "EFA warnings matter only across instances" in text_of("explain", "run.log")


def test_explain_a_dump(text_of, verdict, tmp_path):
    (tmp_path / "i-1-nd3-nc5-pid-2-tid-2-lid-0").touch()
    assert verdict(".") == ("runtime", None, None)
    assert "core dump: 1 file; 1 empty; no log" in text_of("explain", ".")
    (tmp_path / "nrt-i-1-pid-2.log").write_text(OOB)
    assert verdict(".") == ("runtime", "NRT_EXEC_OOB", 1006)


def test_a_dump_of_only_links_says_that_they_were_not_followed(text_of, tmp_path):
    (tmp_path / "dump").mkdir()
    (tmp_path / "run.log").write_text(OOB)
    (tmp_path / "dump" / "nrt.log").symlink_to(tmp_path / "run.log")
    text = text_of("explain", "dump")
    assert "nrt.log: a link, not followed" in text
    assert "NRT_EXEC_OOB" not in text


def test_inspect(text_of, tmp_path):
    neff = build_neff({"x": ((8, 4), "int8")}, {"y": ((8,), "float32")}, target="inf2")
    (tmp_path / "k.neff").write_bytes(neff)
    result = json.loads(text_of("inspect", "k.neff", "--json"))
    assert (result["target"], result["lnc"]) == ("trn1", 1)
    assert result["inputs"] == [{"name": "x", "shape": [8, 4], "dtype": "int8"}]
    assert result["outputs"] == [{"name": "y", "shape": [8], "dtype": "float32"}]
    assert "input    x: int8[8, 4]\n" in text_of("inspect", "k.neff")
    (tmp_path / "k.neff").write_bytes(neff[:-5])
    assert "cut short" in text_of("inspect", "k.neff", status=2)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_control_characters_never_reach_the_terminal(text_of, tmp_path, flags):
    hostile = "\x1b]52;c;eA==\x07\x9b\x7f\u202e"
    (tmp_path / f"{hostile}.log").write_text(nrt(f"odd {hostile}"), encoding="utf-8")
    (tmp_path / "k.neff").write_bytes(build_neff({hostile: ((1,), hostile)}, name=hostile))
    for text in (
        text_of("explain", f"{hostile}.log", *flags),
        text_of("explain", ".", *flags),
        text_of("explain", hostile, *flags, status=2),
        text_of("inspect", "k.neff", *flags),
        text_of("inspect", hostile, *flags, status=2),
    ):
        assert "]52;c;" in text
        assert text.replace("\n", "").isprintable()
