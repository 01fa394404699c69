"""Cheap tests for whether a test or an error concerns us at all."""

import functools
import re
import traceback
from collections.abc import Iterable

import pytest

_CONDITIONS = "match=None, devices=None, backends=None, nki_version=None, reason=None"
MARKERS = {
    "nki_expect_oob": f"({_CONDITIONS}): expect NRT_EXEC_OOB",
    "nki_expect_nan": f"({_CONDITIONS}): expect NRT_EXEC_COMPLETED_WITH_NUM_ERR",
    "nki_expect_timeout": f"({_CONDITIONS}): expect NRT_TIMEOUT",
    "nki_expect_compile_error": f"(code=None, {_CONDITIONS}): expect a compile error",
    "nki_expect_error": f"(code, {_CONDITIONS}): expect this code, by name or number",
    "nki_devices": "(*names): skip on other devices",
    "nki_backends": "(*names): skip on other back ends",
    "nki_options": "(lnc, timeout, fail_on_nan, allow, cc_flags, env, repeat): for one test",
}
DEVICE = "nki_device"
DEVICE_NAME: "pytest.StashKey[str]" = pytest.StashKey()  # of an item that has no parameters
FIXTURES = frozenset(
    {
        "nki_run",
        "nki_run_ranks",
        "nki_trace",
        "nki_compile",
        "nki_load",
        "nki_device",
        "nki_golden",
        "nki_benchmark",
    }
)
_NEURON_WORDS = r"NRT|[Nn]rt[A-Z_p.]|NCC|TDRV|NMGR|[Nn]euron|NKI|\bnki[. ]|partition dimension"


def uses_plugin(fixture_names: Iterable[str], marks: Iterable[pytest.Mark]) -> bool:
    return not FIXTURES.isdisjoint(fixture_names) or any(mark.name in MARKERS for mark in marks)


def concerns_us(item: pytest.Item, opted_in: bool) -> bool:
    """Whether the test uses this plugin. A misspelt marker counts, or it would pass unchecked."""
    if DEVICE_NAME in item.stash or not FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
        return True
    return any(
        name in MARKERS or ((opted_in or "nki_expect" in name) and is_misspelt(name, item.config))
        for name in (mark.name for mark in item.iter_markers())
    )


def is_misspelt(name: str, config: pytest.Config) -> bool:
    """Whether a marker that is not ours was meant to be. A registered one is the project's own."""
    return _resembles_ours(name.lower()) and all(
        re.split(r"[(:\s]", line)[0] != name for line in config.getini("markers")
    )


@functools.cache
def _resembles_ours(name: str) -> bool:
    import difflib

    if name.startswith("nki_"):  # the prefix alone must not make two names alike
        endings = [each.removeprefix("nki_") for each in MARKERS]
        return "expect" in name or bool(difflib.get_close_matches(name[4:], endings, cutoff=0.7))
    return bool(difflib.get_close_matches(name, MARKERS, cutoff=0.9))


def parametrizes_device(metafunc: pytest.Metafunc) -> bool:
    for grid in metafunc.definition.iter_markers("parametrize"):
        names = grid.args[0] if grid.args else grid.kwargs.get("argnames", ())
        if DEVICE in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


def accept_device_parameter(metafunc: pytest.Metafunc) -> None:
    """Let a test be parametrized by device without taking it as an argument."""
    if DEVICE not in metafunc.fixturenames:
        metafunc.fixturenames.append(DEVICE)


def is_neuron_error(item: pytest.Item, call: pytest.CallInfo[None]) -> bool:
    """In steps, so that ordinary failures load none of our readers, and never NumPy."""
    if call.excinfo is None or not isinstance(call.excinfo.value, Exception):
        return False
    texts = [captured_output(item)]
    for error in exception_chain(call.excinfo.value):
        texts += traceback.format_exception_only(error)
    if not any(re.search(_NEURON_WORDS, text) for text in texts):
        return False
    from pytest_nki.plugin.escaped_errors import decode_escaped

    return decode_escaped(call.excinfo.value, texts[0]) is not None


def captured_output(item: pytest.Item) -> str:
    # pytest offers no public way to read these before it has made the report.
    return "\n".join(text for _, _, text in item._report_sections)


def exception_chain(error: BaseException | None) -> list[BaseException]:
    """The exception, then its causes."""
    chain: list[BaseException] = []
    while error is not None and all(error is not seen for seen in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain
