"""What ``nki.isa`` says about the target, and its classes."""

from pytest_nki.core.device import DEFAULT_DEVICE, DEVICES, Device
from pytest_nki.core.launcher import current_launcher
from pytest_nki.emulator.enums import nc_version
from pytest_nki.emulator.machine.handles import NkiInstruction
from pytest_nki.emulator.machine.loops import VirtualRegister
from pytest_nki.emulator.state.run import core_if_running

__all__ = [
    "NkiInstruction",
    "NkiValidationError",
    "VirtualRegister",
    "get_nc_sub_version",
    "get_nc_version",
]


class NkiValidationError(Exception):
    """For kernels to raise. The emulator reports its own rules as diagnostics."""


def target_device() -> Device:
    """Modules also ask as they are imported, when no kernel is running."""
    holder = core_if_running() or current_launcher()
    return DEVICES[DEFAULT_DEVICE] if holder is None else holder.device


def get_nc_version() -> nc_version:
    return nc_version(target_device().generation)


def get_nc_sub_version() -> int:
    return 0
