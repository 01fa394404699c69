"""``torch_xla.core.xla_model``: the older spellings of the names in ``torch_xla``."""

from typing import Any

from pytest_nki.backends.companions.torch_xla import device
from pytest_nki.backends.companions.torch_xla import sync as mark_step

__all__ = ["mark_step", "wait_device_ops", "xla_device"]


def xla_device(n: int | None = None, devkind: str | None = None) -> Any:
    return device(n)


def wait_device_ops(devices: object = ()) -> None:
    pass
