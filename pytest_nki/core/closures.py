"""Reads the variables that a function takes from the functions around it."""

from contextlib import suppress
from types import FunctionType
from typing import Any


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The values by name. A variable that has not been assigned yet is left out."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values
