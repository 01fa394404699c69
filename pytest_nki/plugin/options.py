"""The command-line options and their ini twins."""

import argparse
from typing import Any, Literal

import pytest

_IniType = Literal["string", "bool", "float", "args"]

# name: (ini type, what stands for the value, help)
OPTIONS: dict[str, tuple[_IniType, str, str]] = {
    "device": ("string", "NAME", "inf2, trn1, trn2 or trn3; a comma list; or all"),
    "backend": ("string", "NAME", "auto (default), neuron, simulator or emulator"),
    "version": ("string", "RELEASE", "hold the emulator to one NKI release, from 0.2 to 0.8"),
    "require": ("string", "BACKEND", "fail unless kernels were launched, all on this back end"),
    "compile": ("bool", "", "also run the Neuron compiler on a CPU back end"),
    "compile_only": ("bool", "", "compile, keep the NEFF and skip at each test's first launch"),
    "keep_artifacts": ("bool", "", "keep every test's folder, not only those of failures"),
    "artifacts_dir": ("string", "DIR", "where folders are kept (default: nki-artifacts)"),
    "compiler_python": ("string", "EXE", "the interpreter that has nki"),
    "runtime_python": ("string", "EXE", "the interpreter that has nrtpy"),
    "cache_dir": ("string", "DIR", "where compiled NEFFs are cached"),
    "no_cache": ("bool", "", "neither read nor write the NEFF cache"),
    "timeout": ("float", "SECONDS", "limit for running one launch"),
    "compile_timeout": ("float", "SECONDS", "limit for compiling one launch"),
    "profile": ("string", "KIND", "capture a profile per test: system, device, session or full"),
    "cost": ("bool", "", "show each launch's estimated time, and keep its timeline"),
    "xla_on_cpu": ("bool", "", "make torch_xla's device the CPU, except on a Neuron host"),
    "mutate": ("bool", "", "after a green run, break the kernels and list what no test notices"),
    "json": ("string", "FILE", "write a JSON report"),
    "html": ("string", "FILE", "write an HTML report"),
    "against": ("string", "REV", "on a mismatch, name the first line that diverges from then"),
    "update": ("bool", "", "write goldens and baselines"),
    "allow": ("args", "CODE[:PATH[:LINE]]", "waive a code, everywhere or at one place"),
    "provide_modules": ("bool", "", "provide nki and neuronxcc.nki where no SDK is installed"),
}
_COMMAND_LINE_ONLY = ("update",)
_INI_ONLY = ("provide_modules",)


def flag_of(name: str) -> str:
    return "--nki-" + name.replace("_", "-")


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("nki", "NKI kernel testing")
    for name, (kind, metavar, purpose) in OPTIONS.items():
        # None stands for "unset", since setting anything opts the run in.
        if name not in _INI_ONLY:
            how = {"action": "store_true"} if kind == "bool" else {"metavar": metavar}
            how |= {"action": "append"} if kind == "args" else {}
            group.addoption(flag_of(name), default=None, help=purpose, **how)
        if name not in _COMMAND_LINE_ONLY:
            parser.addini(f"nki_{name}", purpose, type=kind, default=None)


def given_options(config: pytest.Config, flags: argparse.Namespace) -> dict[str, tuple[Any, bool]]:
    """Each option that is set: its value, and whether it came from the command line."""
    given = {}
    for name in OPTIONS:
        if (value := getattr(flags, f"nki_{name}", None)) is not None:
            given[name] = (value, True)
        elif name not in _COMMAND_LINE_ONLY and (value := ini_value(config, name)) is not None:
            given[name] = (value, False)
    return given


def ini_value(config: pytest.Config, name: str) -> Any:
    try:
        return config.getini(f"nki_{name}")
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"nki_{name}: {error}") from None
