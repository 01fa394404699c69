"""Which of the two NKI APIs an undecorated function is written in."""

import inspect
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from pytest_nki.core.closures import closure_of

_LEGACY_HOMES = ("neuronxcc.", "pytest_nki.emulator.api.legacy.")
_CURRENT_HOMES = ("nki.", "pytest_nki.emulator.isa.", "pytest_nki.emulator.api.language.")
_MOST_FUNCTIONS = 64


def uses_legacy_api(function: object) -> bool:
    """Decided by the names in the function, or else by the nearest helper that names either API."""
    if inspect.ismethod(function):
        function = function.__func__
    waiting = deque([function] if isinstance(function, FunctionType) else [])
    seen = set(waiting)
    while waiting:
        homes = set()
        for value in _referenced(waiting.popleft()):
            homes.add(home := _home(value))
            is_users = isinstance(value, FunctionType) and not home.startswith("pytest_nki.")
            if is_users and value not in seen and len(seen) < _MOST_FUNCTIONS:
                assert isinstance(value, FunctionType)
                seen.add(value)
                waiting.append(value)
        # Kernels of the current API import these annotations too.
        homes.discard("neuronxcc.nki.typing.")
        if any(home.startswith(_CURRENT_HOMES) for home in homes):
            return False
        if any(home.startswith(_LEGACY_HOMES) for home in homes):
            return True
    return False


def _home(value: object) -> str:
    """The module that an object comes from, and a dot."""
    if isinstance(value, ModuleType):
        return f"{value.__name__}."
    if isinstance(value, _Import):
        return f"{value}."
    owner = value if isinstance(value, FunctionType) else type(value)
    home = f"{owner.__module__}."
    return "nki." if home == "pytest_nki.emulator.api.jit." else home


class _Import(str):
    """A module that a function imports for itself."""


def _referenced(function: FunctionType) -> Iterator[object]:
    for name in _names(function.__code__):
        if "." in name:
            yield _Import(name)
        elif name in function.__globals__:
            yield function.__globals__[name]
    yield from closure_of(function).values()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
