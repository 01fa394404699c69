"""The slot for whoever runs kernels now: a test, a run being collected, or the command.

Direct kernel calls and ``assert_close`` find their settings here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pytest_nki.core.device import Device
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiError
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.records import MismatchRecord
from pytest_nki.core.settings import Settings

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Mismatch:
    """One pair of arrays that ``assert_close`` found to differ."""

    actual: "np.ndarray[Any, Any]"
    expected: "np.ndarray[Any, Any]"
    rtol: float
    atol: float | None  # None: the default, which varies with the expected values
    equal_nan: bool
    record: MismatchRecord


class Launcher(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def device(self) -> Device: ...

    @property
    def last_lnc(self) -> int | None:
        """The LNC of the latest launch, if there has been one."""

    def call(
        self, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], *, on_cpu: bool = False
    ) -> Any:
        """Return the kernel's outputs, or raise NkiError. ``on_cpu`` is for ``nki.simulate``."""

    def warn(self, diagnostic: Diagnostic) -> None:
        """Issue an NkiWarning, unless its code is waived."""

    def note_mismatch(self, mismatch: Mismatch) -> Any:
        """Remember a mismatch for the artifacts and reports. Gives its ``Producer``, if known."""

    def note_failure(self, failure: NkiError | AssertionError) -> None:
        """Called just before a comparison fails or a call is refused, in case it is swallowed."""

    def emulated_twin(
        self, output: "np.ndarray[Any, Any]"
    ) -> "Callable[[], np.ndarray[Any, Any]] | None":
        """If ``output`` came from hardware, a function that computes it on the emulator."""


_Failure = TypeVar("_Failure", bound=NkiError | AssertionError)
_launchers: list[Launcher] = []


def current_launcher() -> Launcher | None:
    return _launchers[-1] if _launchers else None


def noted(failure: _Failure) -> _Failure:
    """Use as ``raise noted(failure)``, for a failure that is not the result of a launch."""
    if launcher := current_launcher():
        launcher.note_failure(failure)
    return failure


@contextmanager
def launching_with(launcher: Launcher) -> Iterator[None]:
    _launchers.append(launcher)
    try:
        yield
    finally:
        _launchers.remove(launcher)
