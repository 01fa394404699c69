"""The hooks that pytest-nki offers to conftest files and other plugins. Provisional."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Iterable

    from pytest_nki.backends.protocol import Backend
    from pytest_nki.core.diagnostic import Diagnostic
    from pytest_nki.core.launch import Launch, LaunchResult


@pytest.hookspec
def pytest_nki_backends() -> "Backend | Iterable[Backend] | None":
    """Return back ends that ``--nki-backend`` may name. They are closed when the run ends."""


@pytest.hookspec
def pytest_nki_diagnose(
    diagnostic: "Diagnostic", launch: "Launch | None"
) -> "str | Iterable[str] | None":
    """Return advice to show as ``help:`` lines, or change ``diagnostic`` in place.

    Called for each error and warning before anyone sees it. ``launch`` is None for an error that
    escaped code which drives the SDK itself.
    """


@pytest.hookspec
def pytest_nki_launch_finished(launch: "Launch", result: "LaunchResult") -> None:
    """Called after every launch, failed or not."""
