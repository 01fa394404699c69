"""Which back end runs a device's kernels, and why."""

from pytest_nki.backends.neuron.hardware import host_hardware
from pytest_nki.core.errors import setup_error
from pytest_nki.core.settings import Settings


def host_family() -> str | None:
    """The family of this host's Neuron devices, usable or not."""
    return host_hardware().family


def choose_backend(device_name: str, settings: Settings) -> tuple[str, str]:
    """The back end's name and the reason for it. Hardware that is broken is never passed over."""
    if settings.backend != "auto":
        return settings.backend, f"--nki-backend={settings.backend}"
    if settings.compile_only:
        return "neuron", "--nki-compile-only needs only the compiler"
    hardware = host_hardware()
    if hardware.problem and hardware.family in (None, device_name):
        raise setup_error("backend-unavailable", hardware.problem, hardware.fix)
    if hardware.family == device_name:
        return "neuron", f"{hardware.found_by} shows a {device_name} device"
    if hardware.family:
        return "emulator", f"this host's devices are {hardware.family}, not {device_name}"
    return "emulator", "this host has no Neuron device"
