"""Asks an interpreter what it has of the SDK, and names the fix for what it lacks."""

import contextlib
import copy
from typing import Literal

from pytest_nki.backends.neuron.environment import process_environment
from pytest_nki.backends.workers.probe_main import SdkFacts
from pytest_nki.backends.workers.process import Worker, WorkerError, last_lines
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.plain_data import from_plain

Role = Literal["compiler", "runtime"]

_PROBE_TIMEOUT_S = 300
_INDEX = "--extra-index-url=https://pip.repos.neuron.amazonaws.com"
_NKI_PYTHONS = "nki 0.7 needs Python 3.12"
_NRTPY_PYTHONS = "Python 3.11 to 3.14"


class Sdk:
    """Each interpreter is asked once, so every test gets the same words for the same problem."""

    def __init__(self) -> None:
        self._known: dict[tuple[Role, str], SdkFacts | NkiSetupError] = {}

    def facts(self, role: Role, python: str) -> SdkFacts:
        if (role, python) not in self._known:
            try:
                self._known[role, python] = _probe(role, python)
            except NkiSetupError as error:
                self._known[role, python] = error
        known = self._known[role, python]
        if isinstance(known, NkiSetupError):
            raise again(known)
        return known

    def learn(self, role: Role, python: str, facts: SdkFacts) -> None:
        self._known[role, python] = facts

    def nki_version(self, python: str) -> str | None:
        try:
            return self.facts("compiler", python).versions.get("nki")
        except NkiSetupError:
            return None

    def require_nki(self, python: str, *, legacy: bool = False) -> SdkFacts:
        facts = self.facts("compiler", python)
        if facts.import_error and not (legacy and facts.legacy_api):
            raise setup_error(
                "backend-unavailable",
                f"{python} cannot use AWS's nki: {_why_not(facts)}",
                f"under a Python that AWS builds for ({_NKI_PYTHONS}), "
                f"install it with `pip install nki neuronx-cc {_INDEX}`, "
                "or name an interpreter that has it with --nki-compiler-python",
            )
        return facts

    def require_compiler(self, python: str, *, legacy: bool = False) -> SdkFacts:
        facts = self.require_nki(python, legacy=legacy)
        if not facts.compiler:
            raise no_compiler(python)
        return facts

    def require_runtime(self, python: str) -> SdkFacts:
        facts = self.facts("runtime", python)
        if facts.lacks_libnrt:
            raise setup_error(
                "backend-unavailable",
                f"nrtpy cannot load the Neuron runtime library: {facts.import_error}",
                "install aws-neuronx-runtime-lib; if it is not in /opt/aws/neuron/lib, "
                "add its folder to LD_LIBRARY_PATH",
            )
        if facts.import_error:
            raise setup_error(
                "backend-unavailable",
                f"{python} cannot use AWS's nrtpy: {_why_not(facts)}",
                f"in an environment with {_NRTPY_PYTHONS} and without nki, "
                f"run `pip install nrtpy {_INDEX}`, "
                "and name its interpreter with --nki-runtime-python",
            )
        return facts


def _why_not(facts: SdkFacts) -> str:
    if not facts.is_placeholder:
        return facts.import_error
    return (
        "it has PyPI's empty placeholder, which pip takes if it is not given AWS's index, or if "
        f"that has no wheel for Python {facts.versions['python']}; uninstall it"
    )


def no_compiler(python: str) -> NkiSetupError:
    return setup_error(
        "backend-unavailable",
        f"the compiler, neuronx-cc, is neither beside {python} nor on PATH",
        f"install it with `pip install neuronx-cc {_INDEX}`",
    )


def again(error: NkiSetupError) -> NkiSetupError:
    """A copy of a remembered error, since each test adds to the one that it gets."""
    return NkiSetupError(*copy.deepcopy(error.diagnostics))


def _probe(role: Role, python: str) -> SdkFacts:
    environment = process_environment(python, {})
    worker = Worker(python, "pytest_nki.backends.workers.probe_main", lambda _: environment)
    with contextlib.closing(worker):
        try:
            return from_plain(SdkFacts, worker.ask(Message({"role": role}), _PROBE_TIMEOUT_S).data)
        except WorkerError as error:
            worker.stop(patience=0)
            said = "".join(f": {line}" for line in last_lines(worker.new_output(), 1))
            raise setup_error(
                "backend-unavailable",
                f"the {role}'s interpreter, {python}, {error}{said}",
                f"--nki-{role}-python needs NumPy and the SDK, whose wheels suit Python 3.12",
            ) from None
