"""Finds a test's patch of NKI or of a library, which another interpreter would not have."""

import functools
import sys
from types import FunctionType, MethodType

from pytest_nki.core.user_code import NKI_PACKAGES
from pytest_nki.transport.origins import package_of, travels_as_source
from pytest_nki.transport.reach import Chain

PATCH_ADVICE = "patch a function of your own that the kernel calls, or pass it an argument"

_ABSENT = object()


def patched_name(module_name: str, chain: Chain) -> str | None:
    """The dotted name of the first attribute on the way that is not the library's own."""
    holder, name = sys.modules.get(module_name), module_name
    for depth, attribute in enumerate(chain):
        value = getattr(holder, "__dict__", {}).get(attribute, _ABSENT)
        if value is _ABSENT:
            return None
        name += f".{attribute}"
        if _is_foreign(value) or (
            _replaces_ours(module_name, attribute, value)
            if depth == 0
            else _hides(holder, attribute)
        ):
            return name
        holder = value
    return None


def _is_foreign(value: object) -> bool:
    if isinstance(value, functools.partial):
        return _is_foreign(value.func)
    if isinstance(value, MethodType):
        return _is_foreign(value.__func__)
    if type(value) is FunctionType:
        return travels_as_source(value.__globals__)
    return type(value).__module__ in ("unittest.mock", "mock.mock")


def _replaces_ours(module_name: str, attribute: str, value: object) -> bool:
    """Whether the value differs from the original in a module that the emulator provides."""
    spec = getattr(sys.modules[module_name], "__spec__", None)
    if package_of(module_name) not in NKI_PACKAGES or getattr(spec, "origin", "") != "pytest-nki":
        return False
    from pytest_nki.emulator.api.modules import names_of

    original = names_of(module_name).get(attribute, value)
    return original is not value and not isinstance(value, type(sys))


def _hides(holder: object, attribute: str) -> bool:
    """Whether an object of ours, such as ``nl.tile_size``, was given a value over its class's."""
    kind = type(holder)
    constant = vars(kind).get(attribute)
    return (
        package_of(kind.__module__) == "pytest_nki"
        and type(constant) is int
        and not hasattr(kind, "__dataclass_fields__")
        and constant != vars(holder)[attribute]
    )
