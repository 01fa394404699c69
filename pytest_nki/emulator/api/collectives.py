"""``nki.collectives``."""

from pytest_nki.emulator.api import replica_groups
from pytest_nki.emulator.isa.collectives import fixed, identity, variable

_NAMES = {
    name: getattr(module, name)
    for module in (fixed, identity, replica_groups, variable)
    for name in module.__all__
}

__all__ = list(_NAMES)
globals().update(_NAMES)
