"""What the plugin asks of a back end."""

from typing import Protocol

from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.settings import Settings


class Backend(Protocol):
    """Runs kernels. Creating one must be cheap: start workers at the first launch. Provisional."""

    @property
    def name(self) -> str:
        """The value of ``--nki-backend`` that selects it."""

    def run(self, launch: Launch) -> LaunchResult:
        """Return outputs or diagnostics; raising NkiError counts as returning its diagnostics.

        On success, and only then, arguments that the kernel wrote are updated in place.
        """

    def looks_for(self, code: str) -> bool:
        """Whether a kernel with this fault could be reported under this code."""

    def nki_version(self, settings: Settings) -> str | None:
        """The version of NKI that runs the kernels, if it can be known."""

    def close(self) -> None:
        """Stop every worker and release every core."""
