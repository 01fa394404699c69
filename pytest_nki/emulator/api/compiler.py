"""``nki.compiler``: options for one kernel. They steer the compiler, and change no result.

Source: the reference pages of ``nki.compiler``.
"""

from enum import Enum
from typing import Any

__all__ = [
    "AddressRotation",
    "Allocation",
    "AllocationMode",
    "CompileConfig",
    "OptLevel",
    "SchedulingHeuristic",
    "SpecializationConfig",
]


class AddressRotation(Enum):
    AUTO = "auto"
    ENABLE = "enable"
    DISABLE = "disable"


# AWS documents the members of these, and not their values. A worker finds them by name.
Allocation = Enum("Allocation", "COLORING LINEAR")
AllocationMode = Enum("AllocationMode", "RING FAST MAX_REUSE")
OptLevel = Enum("OptLevel", "O0 O1 O2")
SchedulingHeuristic = Enum("SchedulingHeuristic", "ASAP CRITICAL_PATH DMA_PREFETCH TRIVIAL")


class _Options:
    """Holds just the options that were given, so that the SDK fills in its own defaults."""

    __nki_options__ = True  # `transport` rebuilds such an object from its attributes

    def __init__(self, **options: Any) -> None:
        vars(self).update(options)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"


class CompileConfig(_Options):
    address_rotation = AddressRotation.AUTO
    allocation = None
    dead_code_elim = True
    non_ssa_legalization = False


class SpecializationConfig(_Options):
    allow_nested_config_override = False
