"""Follows the tutorial and the README's demo, and checks what their commands print."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from pytest_nki.cli.main import main

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```(python|diff|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
GIT = [
    "git",
    "-c",
    "user.name=Test",
    "-c",
    "user.email=test@example.com",
    "-c",
    "commit.gpgsign=no",
]


def apply_diff(block):
    header, *lines = block.splitlines(keepends=True)
    file = Path(header.split()[1])
    before, after = ("".join(each[1:] for each in lines if each[0] != sign) for sign in "+-")
    assert before in file.read_text()
    file.write_text(file.read_text().replace(before, after))


def run_command(pytester, command, expected):
    program, *arguments = shlex.split(command)
    if program == "git":
        subprocess.run([*GIT, *arguments], check=True, capture_output=True)
    elif program == "pytest-nki":
        assert main(arguments) == 0
    else:
        result = pytester.runpytest("--nki-backend=emulator", *arguments)
        patterns = [
            ".*".join(map(re.escape, ["", *each.strip().split("...")])) for each in expected
        ]
        result.stdout.re_match_lines(patterns)
        assert result.ret == expected[-1].endswith("failed")


def test_the_tutorial_does_what_it_says(pytester, monkeypatch):
    # Python would not notice an edit that keeps a file's size and falls in the same second.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for kind, block in BLOCK.findall(TUTORIAL.read_text(encoding="utf-8")):
        if kind == "python":
            Path(block.split()[1]).write_text(block)
        elif kind == "diff":
            apply_diff(block)
        else:
            for session in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, *expected = session.splitlines()
                run_command(pytester, command, expected)
    assert Path("matrix.html").exists()


def test_the_demo_prints_what_the_readme_shows(pytester):
    shutil.copytree(ROOT / "example_kernels", pytester.path / "example_kernels")
    result = pytester.runpytest_subprocess(
        "example_kernels/failing_on_purpose.py", "--nki-device=trn2", "--nki-backend=emulator"
    )
    result.assert_outcomes(failed=3)
    excerpts = (ROOT / "README.md").read_text(encoding="utf-8").split("from the emulator:")[1]
    lines = [line.strip() for line in excerpts.split("```")[1].splitlines()]
    assert len(lines) > 9
    assert [line for line in lines if line not in result.stdout.str()] == []
