"""Whose code is it? The user's travels as source; NKI and libraries are named."""

import functools
import os
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, ModuleType
from typing import Any

from pytest_nki.core.user_code import NKI_PACKAGES, is_installed

OWN_PACKAGE = "pytest_nki"
REBUILT_MARK = "__rebuilt_by_pytest_nki__"

_IMPLEMENTATIONS = frozenset({*NKI_PACKAGES, OWN_PACKAGE})
_NAMED_PACKAGES = _IMPLEMENTATIONS | {"numpy", "ml_dtypes", "pytest", "_pytest"}


def package_of(module_name: object) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


def implements_nki(module_name: object) -> bool:
    """True in the SDK, and in the emulator that stands in for it."""
    return package_of(module_name) in _IMPLEMENTATIONS


def travels_as_source(namespace: Mapping[str, Any]) -> bool:
    """Judge a module by its globals."""
    if REBUILT_MARK in namespace:
        return True
    location = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), "")
    return is_users_module(str(namespace.get("__name__")), str(location))


@functools.lru_cache(maxsize=4096)
def is_users_module(name: str, location: str) -> bool:
    package = package_of(name)
    if package in _NAMED_PACKAGES or location.endswith(tuple(EXTENSION_SUFFIXES)):
        return False
    if is_installed(location):
        return _is_kernel_library(package)
    if package in sys.stdlib_module_names:
        standard = os.path.realpath(sysconfig.get_path("stdlib"))
        return os.path.isabs(location) and not os.path.realpath(location).startswith(standard)
    return True


def _is_kernel_library(package: str) -> bool:
    """An installed package that uses NKI is part of the kernel, and may be absent over there."""
    return any(
        implements_nki(_home_of(value))
        for name, module in list(sys.modules.items())
        if package_of(name) == package
        for value in list(getattr(module, "__dict__", {}).values())
    )


def _home_of(value: object) -> object:
    if issubclass(type(value), ModuleType):
        return vars(value).get("__name__")
    return value.__module__ if type(value) in (type, FunctionType) else type(value).__module__
