"""What a test's markers ask for, taken together."""

from dataclasses import dataclass, field, replace

import pytest

from pytest_nki.backends.runner import Runner
from pytest_nki.core import values
from pytest_nki.core.device import Device
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.settings import LaunchOptions
from pytest_nki.core.text import did_you_mean
from pytest_nki.plugin import options_marker
from pytest_nki.plugin.expectations import NAN, TIMEOUT, Expectation, parse_expectation
from pytest_nki.plugin.usage import MARKERS, is_misspelt

_RUNTIME_DEFAULT_TIMEOUT = 30.0


@dataclass
class AppliedMarkers:
    options: LaunchOptions
    expectations: list[Expectation] = field(default_factory=list)
    exclusion: str = ""  # why the test is not for this device or back end
    mistake: str = ""


class MarkerList:
    """A test's markers, the one that wins last."""

    def __init__(self, item: pytest.Item) -> None:
        self._nodes = item.listchain()
        # As in `get_closest_marker`, the closest node wins, and within a node its first marker.
        self.marks = [mark for node in self._nodes for mark in reversed(node.own_markers)]

    def has_grown(self) -> bool:
        """Append the markers that a fixture or the test has added. True if there were any."""
        if sum(len(node.own_markers) for node in self._nodes) <= len(self.marks):
            return False
        known = set(map(id, self.marks))
        self.marks += [m for node in self._nodes for m in node.own_markers if id(m) not in known]
        return True


def apply_markers(
    marks: list[pytest.Mark],
    item: pytest.Item,
    runner: Runner,
    device: Device,
    defaults: LaunchOptions,
) -> AppliedMarkers:
    applied = AppliedMarkers(defaults)
    for mark in marks:
        try:
            if mark.name == "nki_options":
                folders = [item.path.parent, item.config.rootpath]
                applied.options = options_marker.overlay(applied.options, mark, folders)
            elif mark.name in MARKERS:
                _apply(mark, applied, runner, device)
            elif is_misspelt(mark.name, item.config):
                raise setup_error(
                    "bad-setting", f"unknown marker{did_you_mean(mark.name, MARKERS)}"
                )
        except NkiSetupError as error:
            applied.mistake = f"@{mark.name}: {error.diagnostics[0].message}"
    expected = {each.code for each in applied.expectations}
    if NAN in expected:
        applied.options = replace(applied.options, fail_on_nan=True)
    if TIMEOUT in expected and applied.options.timeout is None:
        # With no limit at all, the emulator would never end the hang that the test expects.
        limit = runner.settings.timeout or _RUNTIME_DEFAULT_TIMEOUT
        applied.options = replace(applied.options, timeout=limit)
    return applied


def _apply(mark: pytest.Mark, applied: AppliedMarkers, runner: Runner, device: Device) -> None:
    if mark.name in ("nki_devices", "nki_backends"):
        values.check_keywords(mark.kwargs, ())
        if mark.name == "nki_devices":
            actual, wanted = device.name, values.devices(mark.args)
        else:
            actual = "neuron" if runner.settings.compile_only else device.backend
            wanted = runner.backend_names(mark.args)
        if actual not in wanted and not applied.exclusion:
            applied.exclusion = f"runs only on {', '.join(wanted)}, not on {actual}"
    else:
        expectation = parse_expectation(mark, runner)
        if expectation.applies_to(runner, device):
            applied.expectations.append(expectation)
