"""--nki-version, from the command line to a kept folder."""

import json
import sys

import pytest

from pytest_nki import NkiSetupError
from pytest_nki.backends.installed_release import with_default_release
from pytest_nki.cli.main import main
from pytest_nki.core.releases import Span, nearest_release, parse_release
from pytest_nki.core.settings import Settings


@pytest.mark.parametrize("text", ["0.7", " 0.7.0 ", "v0.7", '"0.7"', "0.7.0+g82fdb40", 0.7])
def test_a_release_is_read_as_users_write_it(text):
    assert parse_release(text) == "0.7"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.9", "'0.9'; choose from 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8"),
        ("0.70", "unknown NKI version"),
        ("latest", "unknown NKI version"),
        ("2.33.1", "Neuron SDK 2.33 has NKI 0.7"),
    ],
)
def test_any_other_version_is_refused(text, message):
    with pytest.raises(NkiSetupError, match=message):
        parse_release(text)


@pytest.mark.parametrize(
    ("version", "release"),
    [("0.4.0+2594.g1f", "0.4"), ("0.1.0", "0.2"), ("0.10.0", "0.8"), ("0.0.1", None), ("", None)],
)
def test_an_sdk_gets_the_nearest_release(version, release):
    assert nearest_release(version) == release


@pytest.mark.parametrize(
    ("span", "words", "unset"),
    [
        (Span(since="0.3"), "since NKI 0.3", True),
        (Span(since="0.8"), "since NKI 0.8", False),
        (Span(until="0.6"), "until NKI 0.6", False),
        (Span("0.3", "0.5"), "from NKI 0.3 until NKI 0.5", False),
    ],
)
def test_a_span_includes_its_ends(span, words, unset):
    assert span.covers(span.since)
    assert span.covers(span.until)
    assert (str(span), span.covers(None)) == (words, unset)


@pytest.mark.parametrize("with_metadata", [True, False])
def test_the_default_is_the_installed_sdk(tmp_path, monkeypatch, with_metadata):
    (tmp_path / "nki").mkdir()
    (tmp_path / "nki/__init__.py").write_text("" if with_metadata else "__version__ = '0.4.0'")
    if with_metadata:
        (tmp_path / "nki-0.4.0.dist-info").mkdir()
        (tmp_path / "nki-0.4.0.dist-info/METADATA").write_text("Name: nki\nVersion: 0.4.0+g1\n")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    elsewhere = {"backend": "emulator", "compiler_python": str(python)}
    assert with_default_release(Settings(**elsewhere)).nki_version == "0.4"
    assert with_default_release(Settings(**elsewhere, nki_version="0.7")).nki_version == "0.7"
    assert with_default_release(Settings(backend="emulator")).nki_version is None


def test_the_header_the_markers_and_the_kept_folder_follow_the_option(project, pytester):
    tests = """
        @nki_expect_oob(nki_version="<0.4")
        def test_expected(nki_run):
            nki_run(gather, TABLE, BAD)

        def test_fails(nki_run):
            nki_run(gather, TABLE, BAD)
    """
    result = project(tests, "--nki-version=0.3")
    result.assert_outcomes(xfailed=1, failed=1)
    result.stdout.fnmatch_lines(["nki: trn2 on the emulator (not hardware), NKI 0.3.0"])
    (kept,) = pytester.path.glob("nki-artifacts/run-1/test_fails/test.json")
    assert json.loads(kept.read_text())["settings"]["nki_version"] == "0.3"


LOOPS = """
    @nki.jit
    def loops(x):
        for _ in nl.dynamic_range(1):
            pass
        return scale(x)

    def test_it(nki_run):
        assert nki.__version__ == "0.7.0"
        nki_run(loops, TABLE)
"""


def test_replay_uses_the_release_of_the_run_unless_told_another(project, pytester):
    result = project(LOOPS, "--nki-version=0.7")
    result.stdout.fnmatch_lines(["*nl.dynamic_range is refused since*", "*LNC 1, NKI 0.7"])
    folder = str(pytester.path / "nki-artifacts/run-1/test_it")
    assert main(["replay", folder]) == 1
    assert main(["replay", folder, "--nki-version=0.6"]) == 0


def test_a_worker_is_held_to_the_installed_sdk(pytester, monkeypatch):
    """The SDK owns `nki` in the test's process, so the emulator runs in another."""
    pytester.makepyfile(
        **{"sdk/nki/__init__": "__version__ = '0.5.0'", "sdk/nki/language": ""},
        test_it="""
            import nki.language as nl

            def kernel():
                nl.fori_loop(0, 1, print)

            def test_it(nki_run):
                nki_run(kernel)
        """,
    )
    monkeypatch.setenv("PYTHONPATH", str(pytester.path / "sdk"))
    result = pytester.runpytest_subprocess("--nki-backend=emulator")
    result.stdout.fnmatch_lines(
        ["nki: *NKI 0.5.0", "*NKI 0.5 does not have nki.language.fori_loop*"]
    )
