"""The settings of a YAML case that are the same markers that a Python test would carry."""

from collections.abc import Callable
from pathlib import Path

import pytest

from pytest_nki.backends.runner import Runner
from pytest_nki.core import values
from pytest_nki.core.settings import LaunchOptions
from pytest_nki.plugin.expectations import NAN, TIMEOUT, parse_expectation
from pytest_nki.plugin.options_marker import overlay
from pytest_nki.regression.yaml_files.node import Node

_OPTIONS: dict[str, Callable[[Node], object]] = {
    "lnc": Node.integer,
    "timeout": Node.number,
    "fail_on_nan": Node.boolean,
    "allow": Node.words,
    "repeat": Node.integer,
}
_SHORT_CODES = {"oob": "NRT_EXEC_OOB", "nan": NAN, "timeout": TIMEOUT}

MARK_KEYS = (*_OPTIONS, "devices", "backends", "expect", "match")


def marks_of(
    settings: dict[str, Node], runner: Runner, folders: list[Path]
) -> list[pytest.MarkDecorator]:
    """Each is tried here, where a mistake in it can still be given a line."""
    marks = []
    for key, read in _OPTIONS.items():
        if node := settings.get(key):
            marks.append(pytest.mark.nki_options(**{key: read(node)}))
            with node.blamed():
                overlay(LaunchOptions(), marks[-1].mark, folders)
    if node := settings.get("devices"):
        with node.blamed():
            marks.append(pytest.mark.nki_devices(*values.devices(node.words())))
    if node := settings.get("backends"):
        with node.blamed():
            marks.append(pytest.mark.nki_backends(*runner.backend_names(node.words())))
    if "expect" in settings:
        marks.append(_expectation(settings["expect"], settings.get("match"), runner))
    elif "match" in settings:
        raise settings["match"].key_error("`match` needs an `expect` to narrow")
    return marks


def _expectation(expect: Node, match: Node | None, runner: Runner) -> pytest.MarkDecorator:
    word = expect.text()
    mark: pytest.MarkDecorator
    if word.lower().replace("_", "-") == "compile-error":
        mark = pytest.mark.nki_expect_compile_error
    else:
        code = (
            int(word)
            if word.isdecimal() and len(word) < 10
            else _SHORT_CODES.get(word.lower(), word)
        )
        mark = pytest.mark.nki_expect_error(code)
    with expect.blamed():
        parse_expectation(mark.mark, runner)
    if match is not None:
        mark = mark(match=match.text())
        with match.blamed():
            parse_expectation(mark.mark, runner)
    return mark
