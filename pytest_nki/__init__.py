"""Regression testing for NKI kernels.

Names load on first use, so that a run without kernels pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from pytest_nki.core.device import Device as Device
    from pytest_nki.core.diagnostic import Diagnostic as Diagnostic
    from pytest_nki.core.errors import NkiCompileError as NkiCompileError
    from pytest_nki.core.errors import NkiError as NkiError
    from pytest_nki.core.errors import NkiRuntimeError as NkiRuntimeError
    from pytest_nki.core.errors import NkiSanitizerError as NkiSanitizerError
    from pytest_nki.core.errors import NkiSetupError as NkiSetupError
    from pytest_nki.core.errors import NkiWarning as NkiWarning
    from pytest_nki.core.status import NrtStatus as NrtStatus

_HOME_OF = {
    "Backend": "backends.protocol",
    "CompiledKernel": "backends.compiled_kernel",
    "Device": "core.device",
    "Diagnostic": "core.diagnostic",
    "Estimate": "core.estimate",
    "LaunchResult": "core.launch",
    "NkiCompileError": "core.errors",
    "NkiError": "core.errors",
    "NkiRuntimeError": "core.errors",
    "NkiSanitizerError": "core.errors",
    "NkiSetupError": "core.errors",
    "NkiWarning": "core.errors",
    "NrtStatus": "core.status",
    "Step": "backends.trace",
    "Trace": "backends.trace",
    "assert_close": "regression.assertion",
    "enable": "backends.enabling",
    "nki_backends": "plugin.markers",
    "nki_devices": "plugin.markers",
    "nki_expect_compile_error": "plugin.markers",
    "nki_expect_error": "plugin.markers",
    "nki_expect_nan": "plugin.markers",
    "nki_expect_oob": "plugin.markers",
    "nki_expect_timeout": "plugin.markers",
    "nki_options": "plugin.markers",
}

__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOME_OF})
