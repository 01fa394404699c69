"""The exceptions and the warning that carry diagnostics to users."""

from collections.abc import Sequence
from typing import ClassVar

from pytest_nki.core.codes import SANITIZER_CODES
from pytest_nki.core.diagnostic import Diagnostic, Phase


class NkiError(Exception):
    """A launch failed. The first diagnostic is the cause, and ``str()`` is the whole report."""

    phase: ClassVar[Phase] = "runtime"

    def __init__(self, *diagnostics: Diagnostic | str) -> None:
        self.diagnostics = [
            Diagnostic(None, each, self.phase) if isinstance(each, str) else each
            for each in diagnostics or ("the launch failed",)
        ]
        super().__init__(*self.diagnostics)

    @property
    def code(self) -> str | None:
        return self.diagnostics[0].code

    @property
    def number(self) -> int | None:
        return self.diagnostics[0].number

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.diagnostics[0].headline!r})"


class NkiSetupError(NkiError):
    """The kernel could not be tried: the cause lies in the host, the settings or the call."""

    phase = "setup"


class NkiCompileError(NkiError):
    """The compiler, or the emulator's model of its rules, refused the kernel."""

    phase = "compile"


class NkiRuntimeError(NkiError):
    """The kernel failed while it ran."""


class NkiSanitizerError(NkiError):
    """The emulator found behaviour that is undefined on hardware."""


class NkiWarning(UserWarning):
    """A finding that does not fail the test."""

    def __init__(self, diagnostic: Diagnostic | str) -> None:
        super().__init__(str(diagnostic))
        self.code = None if isinstance(diagnostic, str) else diagnostic.code


def error_for(diagnostics: Sequence[Diagnostic]) -> NkiError:
    """The exception whose class fits the first diagnostic."""
    cause = diagnostics[0]
    if cause.phase == "setup":
        return NkiSetupError(*diagnostics)
    if cause.code in SANITIZER_CODES:
        return NkiSanitizerError(*diagnostics)
    return (NkiCompileError if cause.phase == "compile" else NkiRuntimeError)(*diagnostics)


def setup_error(code: str, message: str, help: str = "") -> NkiSetupError:
    return NkiSetupError(Diagnostic.of(code, message, help=help))


# Tracebacks then show the names that users import.
for _public in (NkiError, *NkiError.__subclasses__(), NkiWarning):
    _public.__module__ = "pytest_nki"
